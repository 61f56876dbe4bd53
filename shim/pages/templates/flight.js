function flightRow({ id, time, conversation, upstream, model, attempt, state, chars, age, quiet, late }) {
  return el(
    "tr",
    { title: `Call ${id}` },
    el("td.soft.wide", stamp(time)),
    el("td", el("bdi", conversation || "–"), el("bdi.about.narrow", model)),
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
  setText($("flying"), (longest ? `No output for ${seconds(longest)}; ` : "") + `${number(count)} in flight`);
  $("flying").classList.toggle("caution", longest > 0);
}

function showFlightUnknown() {
  showFlight({ count: 0, calls: [] });
  setText($("flight-count"), "unknown while disconnected");
  setText($("flying"), "In flight: unknown");
}
