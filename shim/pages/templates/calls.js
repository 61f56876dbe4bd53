const PAGE = 50;
const SHOW = {
  all: () => true,
  silent: (call) => call.silent,
  recovered: (call) => call.kind === "ok" && call.discarded.length > 0,
  bad: (call) => call.kind !== "ok",
  warned: (call) => call.warned,
};

// The charts and the list. `open` is given a call; `place` is its position in the data.
function callsView(open, newestFirst) {
  let calls = [], inView = [], plots = {}, kind = null, zoom = null, page = 0, manyDays = false;
  const timed = () => !$("axis").hidden && $("axis").value === "time";
  const along = () => (timed() ? (call) => call.time : (call) => call.order);

  function show({ rows, words }, skipped = 0) {
    calls = rows.map(([id, time, duration, chars, context, kind, upstream, model, conversation, note, silent, warned, others], place) => ({
      id, time, duration, chars, context, silent, warned, place, order: 0,
      kind: words[kind], upstream: words[upstream], model: words[model], conversation: words[conversation], note: words[note],
      discarded: others.map(([kind, chars]) => ({ kind: words[kind], chars })),
    }));
    const hasTimes = calls.every((call) => call.time > 0);
    if (hasTimes) calls.sort((a, b) => a.time - b.time);
    calls.forEach((call, index) => (call.order = skipped + index + 1));
    $("axis").hidden = !hasTimes;
    $("charts").hidden = $("calls").hidden = !calls.length;
    if (!calls.length) return calls;
    manyDays = day(calls[0].time) !== day(calls.at(-1).time);
    offerModels();
    draw();
    return calls;
  }

  function offerModels() {
    const select = $("model"), known = new Set([...select.options].map((option) => option.value));
    if (!known.size) select.add(new Option("All models", ""));
    for (const model of [...new Set(calls.map((call) => call.model))].sort()) {
      if (model && !known.has(model) && select.length < 200) select.add(new Option(visible(model), model));
    }
    select.hidden = select.length < 3;
  }

  function whole() {
    const [from, to] = [calls[0], calls.at(-1)].map(along());
    const margin = Math.max((to - from) / 80, timed() && to > from ? 0.001 : 0.5);
    return [from - margin, to + margin];
  }

  function draw() {
    if (!calls.length) return;
    const range = zoom ?? whole(), x = along(), model = $("model").value;
    const near = calls.filter((call) => (!model || call.model === model) && x(call) >= range[0] && x(call) <= range[1]);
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
      contexts.push({ x: at, y: call.context, kind: kind ?? call.kind, discarded: false, call });
    }
    const axis = { range, timed: timed(), calls: inView.length };
    plots = { output: plot($("output"), outputs, axis, false), context: plot($("context"), contexts, axis, true) };
    $("key").textContent = [
      "Each dot is a reply.",
      plots.output.hasRings && "A ring is one that the guard discarded.",
      plots.output.hasMedian && "The line is the median.",
      matchMedia("(hover: hover)").matches && "Click to open a call, drag to zoom.",
    ].filter(Boolean).join(" ");
    $("unzoom").hidden = !zoom;
    keepingFocus(() => $("kinds").replaceChildren(...[...counts].sort(([a], [b]) => (b === "ok") - (a === "ok") || a.localeCompare(b)).map(chip)));
    list();
  }

  function chip([name, count]) {
    const button = el("button.chip", { "aria-pressed": name === kind, "data-key": `kind:${name}` }, kindLabel(name), el("span.soft", number(count)));
    button.onclick = () => change(() => (kind = name === kind ? null : name));
    return button;
  }

  function change(edit) {
    edit();
    page = 0;
    draw();
  }

  function list() {
    const terms = $("search").value.toLowerCase().split(/\s+/).filter(Boolean), wanted = SHOW[$("show").value];
    const text = (call) => (call.text ??= [call.id, call.kind, call.upstream, call.model, call.conversation, call.note].join(" ").toLowerCase());
    const found = inView.filter((call) => wanted(call) && terms.every((term) => text(call).includes(term)));
    if (newestFirst) found.reverse();
    const pages = Math.max(1, Math.ceil(found.length / PAGE));
    page = Math.max(0, Math.min(page, pages - 1));
    const some = found.slice(page * PAGE, (page + 1) * PAGE), top = most(some, (call) => call.chars) || 1;
    const rows = some.length ? some.map((call) => row(call, top)) : [el("tr", el("td.soft", { colspan: 3 }, "No call matches."))];
    keepingFocus(() => $("list").replaceChildren(...rows));
    const matches = found.length === calls.length ? "" : `${number(found.length)} of ${number(calls.length)}`;
    if ($("matches").textContent !== matches) $("matches").textContent = matches;
    $("position").textContent = `Page ${number(page + 1)} of ${number(pages)}`;
    $("position").parentElement.hidden = pages === 1;
    $("previous").ariaDisabled = page === 0;
    $("next").ariaDisabled = page === pages - 1;
  }

  const when = (call) => (call.time > 0 ? (manyDays ? `${day(call.time)} ` : "") + clock(call.time) : call.id);

  function row(call, top) {
    const tag = SHOW.recovered(call) ? el("span.tag", "recovered") : call.silent ? el("span.tag.alarm", "silent") : call.warned ? el("span.tag.warning", "warning") : null;
    const node = el(
      "tr",
      el("td.clip", el("button.plain", { "data-key": `call:${call.id}`, title: call.id }, when(call))),
      el("td.verdict", kindLabel(call.kind), " ", tag),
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
    change(() => (zoom = span >= last - first ? null : [start, start + span]));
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
      tip.replaceChildren(el("p", kindLabel(found.kind), ` ${counted(found.y, "character")}`), el("p.soft", `${when(found.call)} ${found.call.model}`));
      tip.style.left = `${Math.max(0, Math.min(event.offsetX, canvas.offsetWidth - tip.offsetWidth))}px`;
      tip.style.top = `${canvas.offsetTop + event.offsetY - tip.offsetHeight - 12}px`;
    };
    canvas.onpointerup = (event) => {
      if (dragged(event)) zoomTo(...[pressed, event.offsetX].sort((a, b) => a - b).map(plots[canvas.id].valueAt));
      else if (pressed !== null && under(event)) open(under(event).call);
      canvas.onpointerleave();
    };
  }

  point($("output"));
  point($("context"));
  $("plots").onkeydown = (event) => {
    const [from, to] = zoom ?? whole(), part = (to - from) / 4;
    const move = { "+": [1, -1], "=": [1, -1], "-": [-2, 2], ArrowLeft: [-1, -1], ArrowRight: [1, 1], 0: [-1e15, 1e15] }[event.key];
    if (!move || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    zoomTo(from + move[0] * part, to + move[1] * part);
  };
  $("list").onkeydown = (event) => {
    const side = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" }[event.key];
    const button = side && event.target.closest("tr")[side]?.querySelector("button");
    if (!button) return;
    event.preventDefault();
    button.focus();
  };
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === $("search") || $("call").open) return;
    event.preventDefault();
    $("search").focus();
  });
  $("search").oninput = $("show").onchange = () => {
    page = 0;
    list();
  };
  $("model").onchange = () => change(() => {});
  $("axis").onchange = $("unzoom").onclick = () => change(() => (zoom = null));
  for (const [id, step] of [["previous", -1], ["next", 1]]) {
    $(id).onclick = () => {
      page += step;
      list();
    };
  }
  let width = innerWidth;
  addEventListener("resize", () => width !== (width = innerWidth) && draw());
  matchMedia("(prefers-color-scheme: dark)").onchange = draw;
  return show;
}
