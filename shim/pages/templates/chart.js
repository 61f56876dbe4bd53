const LEFT = 46, RIGHT = 10, TOP = 10;
const TIME_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];
const short = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 }).format;

function roundStep(rough) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(1, rough)));
  return unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough);
}

// [value, label] pairs along the bottom, at round local times or round call numbers.
function ticks([from, to], timed, room) {
  const rough = (to - from) / Math.max(2, room / 110);
  const step = timed ? (TIME_STEPS.find((size) => size >= rough) ?? 86400 * roundStep(rough / 86400)) : roundStep(rough);
  const shift = timed ? new Date(from * 1000).getTimezoneOffset() * 60 || 0 : 0;
  const first = Math.ceil((from - shift) / step) * step + shift;
  return Array.from({ length: Math.max(0, Math.floor((to - first) / step) + 1) }, (_, index) => {
    const at = first + index * step;
    if (!timed) return [at, number(at)];
    return [at, (at - shift) % 86400 === 0 ? day(at) : clock(at).slice(0, step < 60 ? 8 : 5)];
  });
}

// Draws points {x, y, kind, discarded, call}, given in order of x. Returns a way to find one by position.
function plot(canvas, points, { range, timed, calls }, labelled) {
  const { width, height } = canvas.getBoundingClientRect();
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const style = getComputedStyle(canvas), colours = {};
  const colour = (name) => (colours[name] ??= style.getPropertyValue(`--${name}`));

  // One runaway reply must not flatten all the others, so the scale stops short of outliers.
  const sizes = Float64Array.from(points, (point) => point.y).sort();
  const usual = sizes[Math.floor((sizes.length - 1) * 0.98)] ?? 0, largest = sizes.at(-1) ?? 0;
  const highest = Math.max(4, usual > 0 && largest > 2 * usual ? usual * 1.25 : largest);
  const step = roundStep(highest / (height > 150 ? 5 : 3)), top = Math.ceil(highest / step) * step;
  const floor = height - (labelled ? 26 : 10), room = width - LEFT - RIGHT;
  const x = (value) => LEFT + (room * (value - range[0])) / (range[1] - range[0]);
  const y = (value) => floor - (floor - TOP) * Math.min(1, value / top);

  pen.font = `11px ${style.fontFamily}`;
  pen.textBaseline = "middle";
  pen.textAlign = "right";
  for (let value = 0; value <= top; value += step) {
    pen.fillStyle = colour("line");
    pen.fillRect(LEFT, Math.round(y(value)), room, 1);
    pen.fillStyle = colour("soft");
    pen.fillText(short(value) + (value === top && largest > top ? "+" : ""), LEFT - 8, y(value));
  }
  pen.textAlign = "center";
  for (const [at, label] of labelled ? ticks(range, timed, room) : []) {
    pen.fillText(label, Math.min(x(at), width - pen.measureText(label).width / 2), height - 8);
  }

  const sparse = calls < room / 2.5, crowded = calls > 5000;
  const radius = crowded ? 1.1 : calls < room / 8 ? 3.5 : sparse ? 2.5 : 1.8;
  for (const sound of [true, false]) {
    for (const point of points) {
      if ((point.kind === "ok") !== sound) continue;
      const left = x(point.x), up = y(point.y);
      pen.fillStyle = pen.strokeStyle = colour(point.kind);
      if (sparse) {
        pen.globalAlpha = sound ? 0.25 : 0.5;
        pen.fillRect(left - 0.5, up, 1, floor - up);
      }
      pen.globalAlpha = crowded ? (sound ? 0.2 : 0.5) : sound ? 0.85 : 1;
      if (crowded) pen.fillRect(left - radius, up - radius, 2 * radius, 2 * radius);
      else {
        pen.beginPath();
        pen.arc(left, up, radius, 0, 2 * Math.PI);
        if (point.discarded) pen.fillStyle = colour("card");
        pen.fill();
        pen.lineWidth = 1.3;
        if (point.discarded) pen.stroke();
      }
    }
  }

  pen.globalAlpha = 0.8;
  pen.globalCompositeOperation = crowded ? "source-over" : "destination-over";
  pen.strokeStyle = colour("ink");
  pen.lineWidth = 1.5;
  pen.lineJoin = "round";
  pen.beginPath();
  const batch = Math.max(15, Math.ceil(points.length / 120));
  for (let start = 0; !sparse && start + batch <= points.length; start += batch) {
    const some = Float64Array.from(points.slice(start, start + batch), (point) => point.y).sort();
    pen.lineTo(x(points[start + (batch >> 1)].x), y(some[batch >> 1]));
  }
  pen.stroke();

  return {
    hasMedian: !sparse,
    hasRings: !crowded && points.some((point) => point.discarded),
    valueAt: (left) => range[0] + ((left - LEFT) / room) * (range[1] - range[0]),
    nearest(left, up) {
      let best = null, distance = 14 ** 2;
      for (const point of points) {
        const away = (x(point.x) - left) ** 2 + (y(point.y) - up) ** 2;
        if (away < distance) [best, distance] = [point, away];
      }
      return best;
    },
  };
}
