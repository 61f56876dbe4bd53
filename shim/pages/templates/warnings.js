const LANE = 34;

// One lane for each warning, with a mark for each call that had it. `along` places a call on the axis.
function plotWarnings(calls, along, range) {
  const marks = calls.flatMap((call) => call.warnings.map((warning) => ({ x: along(call), warning, call })));
  const lanes = [...groups(marks, (mark) => mark.warning)].sort(([a], [b]) => a.localeCompare(b));
  const label = ([name, some]) => `${visible(name)}: ${counted(some.length, "call")}`;
  const canvas = $("warnings");
  $("warned").hidden = !marks.length;
  canvas.style.height = `${lanes.length * LANE}px`;
  canvas.ariaLabel = `Warnings over time. ${lanes.map(label).join(". ")}`;
  const { pen, room, colour, x, valueAt } = sheet(canvas, range);
  lanes.forEach((lane, index) => {
    const middle = index * LANE + 24;
    pen.fillStyle = colour("soft");
    pen.fillText(label(lane), LEFT, middle - 15);
    pen.fillStyle = colour("line");
    pen.fillRect(LEFT, middle, room, 1);
    pen.fillStyle = colour("warn");
    for (const mark of lane[1]) {
      mark.y = middle;
      pen.fillRect(x(mark.x) - 1, middle - 5, 2, 11);
    }
  });
  return { valueAt, nearest: finder(marks, x, (up) => up) };
}
