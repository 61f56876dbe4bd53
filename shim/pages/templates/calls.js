const PAGE = 50;
const SHOW = {
  all: () => true,
  silent: (call) => call.silent,
  recovered: (call) => call.fate === "recovered",
  stopped: (call) => call.fate === "stopped",
  through: (call) => call.fate === "through",
  loud: (call) => call.fate === "loud",
  retried: (call) => call.discarded.length > 0 && !call.refused,
  bad: (call) => call.kind !== "ok",
  warned: (call) => call.warnings.length > 0,
  admitted: (call) => !call.refused,
};

// The rows of calls.py, in order. `place` is a call's position in the data, and `refused` counts the calls that it stands for.
function callsOf({ rows, words, skipped = 0 }) {
  const calls = rows.map(([id, time, duration, chars, context, kind, upstream, model, conversation, note, fate, silent, warnings, others, tokens, estimated, compacted, refused], place) => ({
    id, time, duration, chars, context, tokens, estimated, compacted, refused, place, order: 0,
    fate: words[fate], silent: Boolean(silent),
    kind: words[kind], upstream: words[upstream], model: words[model], conversation: words[conversation], note: words[note],
    warnings: warnings.map((name) => words[name]),
    discarded: others.map(([kind, chars]) => ({ kind: words[kind], chars })),
  }));
  if (haveTimes(calls)) calls.sort((a, b) => a.time - b.time);
  calls.forEach((call, index) => (call.order = skipped + index + 1));
  return calls;
}

const haveTimes = (calls) => calls.every((call) => call.time > 0);

function tagOf(call) {
  if (call.refused) return el("span.tag", `${number(call.refused)} refused`);
  if (SHOW.recovered(call)) return el("span.tag", "recovered");
  if (call.silent) return el("span.tag.alarm", "silent");
  if (SHOW.retried(call)) return el("span.tag", "retried");
  return SHOW.warned(call) && el("span.tag.warning", "warning");
}

// The part of the axis that the address names, or null for all of it.
function addressedZoom() {
  const [from, to] = addressed("zoom").split("_").map(Number);
  return from < to && Number.isFinite(to - from) ? [from, to] : null;
}

// The charts and the list. `keyOf` gives a call's name in the address.
function callsView(keyOf, newestFirst) {
  let calls = [], inView = [], plots = {}, kind = "", followed = "", zoom = null, page = 0, manyDays = false;
  let listed = new Set(), isBehind = false; // the ids that the list knows of, and whether calls have come since
  const timed = () => !$("axis").hidden && $("axis").value === "time";
  const along = () => (timed() ? (call) => call.time : (call) => call.order);
  const open = (call) => openCall(keyOf(call));
  const filter = (changes) => go({ ...changes, page: "" });

  function show(given) {
    const keepsRows = isAimedAt() && given.length > 0;
    calls = given;
    $("axis").hidden = !haveTimes(calls);
    $("charts").hidden = $("calls").hidden = !calls.length;
    if (!calls.length) return;
    manyDays = day(calls[0].time) !== day(calls.at(-1).time);
    offerModels();
    drawCharts();
    if (keepsRows) offerNewer();
    else list();
  }

  // Whether the user may be about to press a row. A finger gives no warning, so any row on the screen counts.
  function isAimedAt() {
    if ($("calls").hidden || !$("list").querySelector("button")) return false;
    if ($("call").open || $("calls").matches(":hover")) return true;
    const { top, bottom } = $("list").getBoundingClientRect();
    return matchMedia("(any-pointer: coarse)").matches && top < innerHeight && bottom > 0;
  }

  // Makes a change to the page, and scrolls so that rows which are aimed at stay where they are on the screen.
  function steadily(redraw) {
    const top = () => $("list").getBoundingClientRect().top;
    const wasAimedAt = isAimedAt(), before = top();
    redraw();
    if (wasAimedAt) scrollBy(0, top() - before);
    else if (isBehind) list();
  }

  function offerNewer() {
    isBehind = true;
    const newer = matching().filter((call) => !listed.has(call.id)).length;
    $("newer").hidden = !newer;
    setText($("newer"), `Show ${number(newer)} newer`);
  }

  // Narrows the charts and the list to one conversation.
  async function follow(name) {
    await filter({ conversation: name, zoom: "" });
    $("charts").scrollIntoView();
    $("unfollow").focus({ preventScroll: true });
  }

  // The address may name a model that no call has, and the menu must still show that it is the filter.
  function offerModels() {
    const select = $("model"), known = new Set([...select.options].map((option) => option.value));
    for (const model of new Set([addressed("model"), ...calls.map((call) => call.model).sort()])) {
      const value = model.toWellFormed();
      if (known.has(value) || (select.length >= 200 && value !== addressed("model"))) continue;
      known.add(value);
      select.add(new Option(visible(model), value));
    }
    select.hidden = select.length < 3 && !addressed("model");
  }

  function whole() {
    const [from, to] = [calls[0], calls.at(-1)].map(along());
    const margin = Math.max((to - from) / 80, timed() && to > from ? 0.001 : 0.5);
    return [from - margin, to + margin];
  }

  function draw() {
    if (!calls.length) return;
    drawCharts();
    list();
  }

  function drawCharts() {
    const range = zoom ?? whole(), x = along(), model = $("model").value;
    // An address cannot hold a lone surrogate.
    const fits = (text, wanted) => !wanted || text.toWellFormed() === wanted;
    const chosen = (call) => fits(call.model, model) && fits(call.conversation, followed);
    const near = calls.filter((call) => chosen(call) && x(call) >= range[0] && x(call) <= range[1]);
    const counts = new Map([["ok", 0], ...(kind ? [[kind, 0]] : [])]), outputs = [], contexts = [];
    inView = [];
    for (const call of near) {
      const before = outputs.length, at = x(call);
      for (const attempt of [...call.discarded, call]) {
        counts.set(attempt.kind, (counts.get(attempt.kind) ?? 0) + 1);
        if (kind && attempt.kind !== kind) continue;
        outputs.push({ x: at, y: attempt.chars, kind: attempt.kind, discarded: attempt !== call, call });
      }
      if (outputs.length === before) continue;
      inView.push(call);
      contexts.push({ x: at, y: call.context, kind: kind || call.kind, discarded: false, compacted: call.compacted, call });
    }
    const axis = { range, timed: timed(), calls: inView.length };
    plots = {
      output: plot($("output"), outputs, axis, false),
      context: plot($("context"), contexts, axis, true),
      warnings: plotWarnings(inView, x, range),
    };
    $("key").textContent = [
      "Each dot is a reply.",
      plots.output.hasRings && "A ring is one that the guard discarded.",
      plots.output.hasMedian && "The line is the median.",
      plots.context.hasCompactions && "A triangle is a compaction.",
      timed() && "Times are in UTC.",
      matchMedia("(hover: hover)").matches && "Click to open a call, drag to zoom.",
    ].filter(Boolean).join(" ");
    $("unzoom").hidden = !zoom;
    $("unfollow").hidden = !followed;
    setText($("unfollow"), `✕ Only ${followed}`);
    keepingFocus(() => $("kinds").replaceChildren(...[...counts].sort(([a], [b]) => (b === "ok") - (a === "ok") || a.localeCompare(b)).map(chip)));
  }

  function chip([name, count]) {
    const button = el("button.chip", { "aria-pressed": name === kind, "data-key": `kind:${name}` }, kindLabel(name), el("span.soft", number(count)));
    button.onclick = () => filter({ kind: name === kind ? "" : name });
    return button;
  }

  function matching() {
    const matches = matcher($("search")), wanted = SHOW[$("show").value];
    const text = (call) => (call.text ??= [call.id, call.kind, call.upstream, call.model, call.conversation, call.note, ...call.warnings].join(" ").toLowerCase());
    return inView.filter((call) => wanted(call) && matches(text(call)));
  }

  function list() {
    const found = matching();
    listed = new Set(calls.map((call) => call.id));
    isBehind = false;
    $("newer").hidden = true;
    $("calls").classList.toggle("nameless", !calls.some((call) => call.conversation));
    if (newestFirst) found.reverse();
    const pages = Math.max(1, Math.ceil(found.length / PAGE));
    page = Math.max(0, Math.min(page, pages - 1));
    const some = found.slice(page * PAGE, (page + 1) * PAGE), top = most(some, (call) => call.chars) || 1;
    const rows = some.length ? some.map((call) => row(call, top)) : [el("tr", el("td.soft", { colspan: 3 }, "No call matches."))];
    keepingFocus(() => $("list").replaceChildren(...rows));
    setText($("matches"), found.length === calls.length ? "" : `${number(found.length)} of ${number(calls.length)}`);
    $("position").textContent = `Page ${number(page + 1)} of ${number(pages)}`;
    $("position").parentElement.hidden = pages === 1;
    $("previous").ariaDisabled = page === 0;
    $("next").ariaDisabled = page === pages - 1;
  }

  const when = (call) => (call.time > 0 ? (manyDays ? `${day(call.time)} ` : "") + stamp(call.time) : call.id);

  function row(call, top) {
    const node = el(
      "tr",
      el("td.clip", el("button.plain", { "data-key": `call:${call.id}`, title: call.id }, when(call)), el("bdi.about.narrow", call.model)),
      el("td.verdict", kindLabel(call.kind), " ", tagOf(call)),
      el("td.clip.wide.named", { title: call.conversation }, el("bdi", call.conversation)),
      el("td.clip.wide", { title: `${call.upstream} ${call.model}` }, call.model),
      el("td.n", el("span.size", number(call.chars), meter(call.kind, 0, call.chars / top))),
      el("td.n.wide", number(call.context)),
      el("td.n.wide", call.time > 0 ? seconds(call.duration) : "–"),
      el("td.clip.note.wide", { title: call.note }, call.note),
    );
    node.onclick = () => {
      node.querySelector("button").focus();
      open(call);
    };
    return node;
  }

  function zoomTo(from, to) {
    const [first, last] = whole(), span = Math.max(to - from, timed() ? 0.01 : 2);
    const start = Math.max(first, Math.min(from, last - span));
    amend({ zoom: span >= last - first ? "" : `${start}_${start + span}`, page: "" });
  }

  function point(canvas) {
    let pressed = null;
    const under = (event) => plots[canvas.id].nearest(event.offsetX, event.offsetY);
    const dragged = (event) => pressed !== null && Math.abs(event.offsetX - pressed) > 6;
    canvas.onpointerdown = (event) => {
      pressed = event.button ? null : event.offsetX;
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointerleave = canvas.onpointercancel = () => {
      pressed = null;
      $("tip").hidden = $("brush").hidden = true;
    };
    canvas.onpointermove = (event) => {
      const found = !dragged(event) && under(event), tip = $("tip");
      $("brush").hidden = !dragged(event);
      $("brush").style.left = `${canvas.offsetLeft + Math.min(pressed, event.offsetX)}px`;
      $("brush").style.width = `${Math.abs(event.offsetX - pressed)}px`;
      canvas.style.cursor = found ? "pointer" : "";
      tip.hidden = !found;
      if (!found) return;
      const what = found.warning ?? [kindLabel(found.kind), ` ${counted(found.y, "character")}`];
      tip.replaceChildren(el("p", what), el("p.soft", `${when(found.call)} ${found.call.model} ${found.call.conversation}`));
      tip.style.left = `${Math.max(0, Math.min(event.offsetX, canvas.offsetWidth - tip.offsetWidth))}px`;
      tip.style.top = `${canvas.offsetTop + event.offsetY - tip.offsetHeight - 12}px`;
    };
    canvas.onpointerup = (event) => {
      if (dragged(event)) zoomTo(...[pressed, event.offsetX].sort((a, b) => a - b).map(plots[canvas.id].valueAt));
      else if (pressed !== null && under(event)) open(under(event).call);
      canvas.onpointerleave();
    };
  }

  $("plots").querySelectorAll("canvas").forEach(point);
  $("plots").onkeydown = (event) => {
    const [from, to] = zoom ?? whole(), part = (to - from) / 4;
    const move = { "+": [1, -1], "=": [1, -1], "-": [-2, 2], ArrowLeft: [-1, -1], ArrowRight: [1, 1], 0: [-1e15, 1e15] }[event.key];
    if (!move || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    zoomTo(from + move[0] * part, to + move[1] * part);
  };
  walkRows($("list"));
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("input") || $("call").open) return;
    event.preventDefault();
    $("search").focus();
  });
  $("unfollow").onclick = () => {
    filter({ conversation: "" });
    $("plots").focus();
  };
  $("unzoom").onclick = () => filter({ zoom: "" });
  $("newer").onclick = async () => {
    await amend({ page: "" });
    list();
    $("list").querySelector("button")?.focus({ preventScroll: true });
  };
  for (const [id, step] of [["previous", -1], ["next", 1]]) {
    $(id).onclick = () => {
      const next = page + step;
      if ($(id).ariaDisabled !== "true") amend({ page: next > 0 ? next + 1 : "" });
    };
  }
  let width = innerWidth;
  addEventListener("resize", () => width !== (width = innerWidth) && draw());
  matchMedia("(prefers-color-scheme: dark)").onchange = draw;

  watchAddress(offerModels);
  bindControl($("model"), "model", { page: "" });
  bindControl($("axis"), "axis", { page: "", zoom: "" });
  bindControl($("search"), "search", { page: "" });
  bindControl($("show"), "show", { page: "" });
  let drawn = null;
  watchAddress((byLink) => {
    // Opening a call, or closing it, must leave the rows as they are.
    const choices = hashWith({ call: "" });
    if (choices === drawn && !byLink) return;
    drawn = choices;
    kind = addressed("kind");
    followed = addressed("conversation");
    zoom = addressedZoom();
    page = (parseInt(addressed("page")) || 1) - 1;
    draw();
    if (!byLink || !addressed("show")) return;
    $("calls").scrollIntoView();
    $("show").focus({ preventScroll: true });
  });
  return { show, follow, steadily };
}
