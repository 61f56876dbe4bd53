function flightRow({ id, time, conversation, upstream, model, attempt, state, chars, age, quiet, late }) {
  return el(
    "tr",
    { title: `Call ${id}` },
    el("td.soft.wide", stamp(time)),
    el("td", el("bdi", conversation || "–")),
    el("td.wide", el("bdi", model), " ", el("bdi.soft", upstream)),
    el("td.wide", state, attempt > 1 && el("span.soft", `, attempt ${attempt}`)),
    el("td.n.wide", number(chars)),
    el("td.n", seconds(age)),
    el(late ? "td.n.caution" : "td.n", seconds(quiet)),
  );
}

function showFlight({ count, calls }) {
  const box = $("flight-box"), longest = most(calls, (call) => call.late && call.quiet);
  $("flight-list").replaceChildren(...calls.map(flightRow));
  // It never shrinks, or the charts would jump with every call.
  box.style.minHeight = `${box.offsetHeight}px`;
  const listed = calls.length < count ? `; ${number(calls.length)} are listed` : "";
  setText($("flight-count"), count ? counted(count, "call") + listed : "none");
  setText($("flying"), `${number(count)} in flight` + (longest ? `; no output for ${seconds(longest)}` : ""));
  $("flying").classList.toggle("caution", longest > 0);
}
