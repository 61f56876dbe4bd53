const FIRST_ROWS = 60;

const callAt = async (place) => ({ ...(await detailsAt(place)), place });
const callsOf = ({ first, calls }) => Promise.all(Array.from({ length: +calls }, (_, index) => callAt(+first + index)));

// One line per attempt, with times counted from the run's first call.
function linesOf(calls) {
  return calls.flatMap((details, index) => {
    const { call, kinds } = details, began = call.time - calls[0].call.time;
    const attempts = call.attempts.length ? call.attempts : [{ start: 0, duration: call.duration }];
    return attempts.map(({ start, duration, chars = 0, faults = [], damaged }, nth) => ({
      details, chars, faults, damaged, duration, from: began + start, kind: kinds[nth] ?? details.kind, label: nth ? "retry" : index + 1,
    }));
  });
}

function timeline(title, lines, scale) {
  const row = ({ details, chars, faults, damaged, duration, from, kind, label }) => {
    const node = el(
      "tr",
      { title: faults.length ? `Injected: ${faults.join(", ")}` : "No fault injected" },
      el("td", el("button.plain", label)),
      el("td.verdict", kindLabel(kind), damaged && kind === "ok" && [" ", el("span.tag.alarm", "damaged")]),
      el("td.n", el("span.size", number(chars), meter(kind, 0, chars / scale.chars))),
      el("td.n", el("span.size", seconds(duration), meter(kind, from / scale.time, (from + duration) / scale.time))),
    );
    node.onclick = () => openCall(String(details.place));
    return node;
  };
  const body = el("tbody", lines.slice(0, FIRST_ROWS).map(row));
  const more = lines.length > FIRST_ROWS && el("button", `Show all ${number(lines.length)}`);
  if (more) {
    more.onclick = () => {
      for (const line of lines.slice(FIRST_ROWS)) body.append(row(line));
      body.rows[FIRST_ROWS].querySelector("button").focus();
      more.remove();
    };
  }
  const head = el("thead", el("tr", el("th", "Call"), el("th", "Verdict"), el("th.n", "Output"), el("th.n", "Time")));
  return el("div.card", el("h3", title), lines.length ? el("table.list", head, body) : el("p.soft", "No calls."), more);
}

async function drawTimelines(run) {
  if (!run.querySelector(".timelines:empty")) return;
  const [usual, lines] = (await Promise.all([callsOf($("runs").dataset), callsOf(run.dataset)])).map(linesOf);
  const all = [...usual, ...lines];
  const scale = { chars: most(all, (line) => line.chars) || 1, time: most(all, (line) => line.from + line.duration) || 1 };
  run.querySelector(".timelines:empty")?.append(timeline("Healthy run", usual, scale), timeline("This run", lines, scale));
}

// After Back, the browser itself returns to where the user was.
async function reveal(byLink) {
  const run = $(`run-${addressed("run")}`);
  if (!run) return;
  run.open = true;
  if (!byLink) return;
  // Without them, the page may be too short to scroll as far as the run.
  await drawTimelines(run);
  run.scrollIntoView();
  run.querySelector("summary").focus({ preventScroll: true });
}

async function copy(button) {
  const command = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  } catch {
    // A page that came over plain HTTP, as CI artifacts may, has no clipboard.
    getSelection().selectAllChildren(command);
    button.textContent = "Selected: copy it";
  }
}

for (const button of document.querySelectorAll(".copy")) {
  button.onclick = () => copy(button);
  button.onblur = () => (button.textContent = "Copy");
}
for (const run of document.querySelectorAll(".run")) {
  run.ontoggle = () => run.open && drawTimelines(run);
  run.ontoggle();
}
// So that Back can give the focus to the link that was followed.
document.querySelectorAll("main a").forEach((link, index) => (link.dataset.key = `link:${index}`));
watchAddress(reveal);
reveal(true);
bindCall(async (place) => {
  const details = await detailsAt(Number(place)).catch(() => null);
  if (!details) throw new Error("this page has no such call");
  return [details];
});
