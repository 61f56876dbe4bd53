const BATCH = 100; // rows that are listed at a time
const RESERVE = 200; // further rows, which sound single calls may not fill
const SPARK = { width: 120, height: 20, points: 60 };
const byTrouble = (a, b) => b.failed - a.failed || b.warned - a.warned;
const ORDERS = {
  worst: (a, b) => byTrouble(a, b) || b.stopped - a.stopped || b.tokens - a.tokens,
  tokens: (a, b) => b.tokens - a.tokens,
  calls: (a, b) => b.calls.length - a.calls.length,
};

// `flight` is its call under way, if it has one.
function conversationOf(name, rows = [], paused = false, flight = null) {
  const calls = rows.filter((row) => !row.refused), sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
  const refused = sum(rows, (row) => row.refused);
  return {
    name, calls, refused, paused, flight,
    stopped: paused || refused > 0,
    failed: sum(calls, (call) => call.silent || !["ok", "cancelled", "unjudged"].includes(call.kind)),
    warned: sum(calls, SHOW.warned),
    tokens: sum(calls, (call) => call.tokens),
    estimated: calls.some((call) => call.estimated),
    compactions: sum(calls, (call) => call.compacted),
  };
}

function conversationsOf(calls, paused = [], flights = []) {
  const rows = groups(calls, (call) => call.conversation), flying = groups(flights, (call) => call.conversation);
  const held = new Set(paused.filter((name) => name !== "*"));
  const names = [...new Set([...rows.keys(), ...flying.keys(), ...held])].filter(Boolean);
  return names.map((name) => conversationOf(name, rows.get(name), held.has(name), flying.get(name)?.[0]));
}

// The context's size, call by call, with a line at each compaction.
function sparkline({ calls, compactions }) {
  const { width, height, points } = SPARK, top = most(calls, (call) => call.context) || 1;
  const steps = [...groups(calls.keys(), (index) => Math.floor((index * points) / calls.length)).values()].map((step) => step.map((index) => calls[index]));
  const wide = Math.min(8, width / steps.length);
  let area = `M0 ${height}`, marks = "";
  steps.forEach((step, index) => {
    area += `V${height - Math.max(1, (height * most(step, (call) => call.context)) / top)}h${wide}`;
    if (step.some((call) => call.compacted)) marks += `M${index * wide} 0V${height}`;
  });
  const svg = $("sparkline").content.firstElementChild.cloneNode(true);
  svg.querySelector(".area").setAttribute("d", `${area}V${height}z`);
  svg.querySelector(".compactions").setAttribute("d", marks);
  svg.ariaLabel = `At most ${counted(top, "character")}, and ${counted(compactions, "compaction")}`;
  return svg;
}

function contextOf(talk) {
  if (!talk.calls.length) return [];
  const compactions = talk.compactions > 0 && el("span.compacted", { title: counted(talk.compactions, "compaction") }, `▼ ${number(talk.compactions)}`);
  return el("span.size", sparkline(talk), short(talk.calls.at(-1).context), compactions);
}

function latestOf({ calls, refused, paused, flight }) {
  if (flight?.late) return el("span.caution", `no output for ${seconds(flight.quiet)}`);
  if (refused && (paused || !calls.length)) return el("span.soft", `${number(refused)} refused`);
  if (!calls.length) return el("span.soft", flight ? "in flight" : "no recent call");
  return [kindLabel(calls.at(-1).kind), refused > 0 && el("span.soft", `, ${number(refused)} refused`)];
}

// A row keeps its place and its buttons until the user sorts or filters, so that a click lands where it was aimed.
// `follow` is given the name that was clicked, and `control` makes the content of a row's last cell.
function conversationsView(follow, control) {
  const body = $("conversation-list"), rows = new Map();
  let all = new Map(), room = BATCH;

  function newRow(name) {
    const button = el("button.plain", { title: name }, el("bdi", name));
    button.onclick = () => follow(name);
    const cells = ["td.n", "td.n", "td.n.wide", "td.n.wide.tokens", "td.wide", "td.wide"].map((cell) => el(cell));
    const head = el("th", { scope: "row" }, el("span.name", button, el("span.tag", "paused")));
    return el("tr", head, cells, control && el("td.n.action", control(name)));
  }

  function fill(row, talk) {
    const state = JSON.stringify([talk.calls.length, talk.calls.at(-1)?.id, talk.refused, talk.paused, talk.flight?.late && talk.flight.quiet]);
    if (row.state === state) return;
    row.state = state;
    const count = (value, tone) => el(`span.${value ? tone : "soft"}`, number(value));
    const tokens = (talk.estimated ? "≈" : "") + number(talk.tokens);
    const cells = [number(talk.calls.length), count(talk.failed, "alarm"), count(talk.warned, "caution"), tokens, contextOf(talk), latestOf(talk)];
    cells.forEach((content, index) => row.cells[index + 1].replaceChildren(el("span", content)));
    row.querySelector(".name .tag").hidden = !talk.paused;
  }

  function hasRoom({ paused, calls, failed, warned, flight }) {
    const matters = calls.length > 1 || failed || warned || flight?.late;
    return paused || rows.size < room + (matters ? RESERVE : 0);
  }

  function draw() {
    const matches = matcher($("conversation-search"));
    const text = (talk) => `${talk.name} ${talk.paused ? "paused" : ""}`.toLowerCase();
    const found = [...all.values()].filter((talk) => matches(text(talk))).sort(ORDERS[$("conversation-order").value]);
    for (const talk of found) {
      if (!rows.has(talk.name) && hasRoom(talk)) rows.set(talk.name, body.appendChild(newRow(talk.name)));
    }
    for (const [name, row] of rows) fill(row, all.get(name) ?? conversationOf(name));
    const unlisted = found.filter((talk) => !rows.has(talk.name)).length;
    $("conversations").hidden = !all.size && !rows.size && !$("conversation-search").value;
    $("no-conversation").hidden = rows.size > 0;
    $("more-conversations").hidden = !unlisted;
    setText($("more-conversations"), `Show more (${number(unlisted)} left)`);
    const listed = found.length - unlisted;
    setText($("conversation-count"), listed === all.size ? number(all.size) : `${number(listed)} of ${number(all.size)}`);
    if ($("sort")) tellOf(misplaced(found));
  }

  // Those in trouble that stand below one in less trouble, or are not listed yet.
  function misplaced(found) {
    if ($("conversation-order").value !== "worst") return [];
    const settled = new Set();
    let mildest = null;
    for (const name of rows.keys()) {
      const talk = all.get(name) ?? conversationOf(name);
      if (mildest && byTrouble(mildest, talk) > 0) continue;
      mildest = talk;
      settled.add(name);
    }
    return found.filter((talk) => !settled.has(talk.name) && byTrouble(mildest, talk) > 0);
  }

  function tellOf([worst, ...others]) {
    $("sort").parentElement.classList.toggle("caution", Boolean(worst));
    if (!worst) return setText($("misplaced"), "Rows move only when you sort or filter.");
    const more = others.length ? ` and ${number(others.length)} more` : "";
    setText($("misplaced"), `Worse, further down: ${worst.name}${more}`);
  }

  function sort() {
    rows.clear();
    body.replaceChildren();
    room = BATCH;
    draw();
    $("conversation-box").scrollTop = 0;
  }

  bindControl($("conversation-search"), "names");
  bindControl($("conversation-order"), "order");
  let sorted = null;
  watchAddress(() => {
    const choices = `${$("conversation-order").value} ${addressed("names")}`;
    if (choices !== sorted) sort();
    sorted = choices;
  });
  $("sort")?.addEventListener("click", sort);
  $("more-conversations").onclick = () => {
    const first = rows.size;
    room = first + BATCH;
    draw();
    body.rows[first].querySelector("button").focus();
  };
  walkRows(body);
  return (conversations) => {
    all = new Map(conversations.map((talk) => [talk.name, talk]));
    draw();
  };
}
