const LEFT = 46, RIGHT = 10, TOP = 10;
const TIME_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];
const short = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 }).format;

function roundStep(rough) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(1, rough)));
  return unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough);
}

// [value, label] pairs along the bottom, at round times or round call numbers.
function ticks([from, to], timed, room) {
  const rough = (to - from) / Math.max(2, room / 110);
  const step = timed ? (TIME_STEPS.find((size) => size >= rough) ?? 86400 * roundStep(rough / 86400)) : roundStep(rough);
  const first = Math.ceil(from / step) * step;
  return Array.from({ length: Math.max(0, Math.floor((to - first) / step) + 1) }, (_, index) => {
    const at = first + index * step;
    if (!timed) return [at, number(at)];
    return [at, at % 86400 === 0 ? day(at) : `${clock(at).slice(0, step < 60 ? 8 : 5)}Z`];
  });
}

// A cleared canvas, with the horizontal scale that all the charts share.
function sheet(canvas, range) {
  const { width, height } = canvas.getBoundingClientRect();
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const style = getComputedStyle(canvas), colours = {}, room = width - LEFT - RIGHT;
  pen.font = `11px ${style.fontFamily}`;
  pen.textBaseline = "middle";
  return {
    pen, width, height, room,
    colour: (name) => (colours[name] ??= style.getPropertyValue(`--${name}`)),
    x: (value) => LEFT + (room * (value - range[0])) / (range[1] - range[0]),
    valueAt: (left) => range[0] + ((left - LEFT) / room) * (range[1] - range[0]),
  };
}

// Finds the point near a position. `x` and `y` place a point's values on the canvas.
const finder = (points, x, y) => (left, up) => {
  let best = null, distance = 14 ** 2;
  for (const point of points) {
    const away = (x(point.x) - left) ** 2 + (y(point.y) - up) ** 2;
    if (away < distance) [best, distance] = [point, away];
  }
  return best;
};

// Draws points {x, y, kind, discarded, compacted, call}, given in order of x.
function plot(canvas, points, { range, timed, calls }, labelled) {
  const { pen, width, height, room, colour, x, valueAt } = sheet(canvas, range);

  // One runaway reply must not flatten all the others, so the scale stops short of outliers.
  const sizes = Float64Array.from(points, (point) => point.y).sort();
  const usual = sizes[Math.floor((sizes.length - 1) * 0.98)] ?? 0, largest = sizes.at(-1) ?? 0;
  const highest = Math.max(4, usual > 0 && largest > 2 * usual ? usual * 1.25 : largest);
  const step = roundStep(highest / (height > 150 ? 5 : 3)), top = Math.ceil(highest / step) * step;
  const floor = height - (labelled ? 26 : 10);
  const y = (value) => floor - (floor - TOP) * Math.min(1, value / top);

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

  const compactions = points.filter((point) => point.compacted);
  pen.fillStyle = colour("focus");
  for (const point of compactions) pen.fill(new Path2D(`M${x(point.x)} ${TOP - 2} l-4 -7 h8 z`));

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
    hasCompactions: compactions.length > 0,
    valueAt,
    nearest: finder(points, x, y),
  };
}
