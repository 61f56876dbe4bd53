const ACTIONS = {
  forwarded: "forwarded it as it came",
  repaired: "repaired it, losing nothing",
  relabelled: "corrected its ending, so the client knows that it was cut",
  failed: "gave the client an error",
  rejected: "refused the call without asking the provider",
  cancelled: "stopped when the call was cancelled",
  unjudged: "forwarded it without judging it",
  observed: "changed nothing",
};

function claimAgainstFinding(verdict, kind, status) {
  const claim = status ? [`HTTP ${status}, `, verdict.claimed ? el("code", verdict.claimed) : "no ending"] : "no response";
  return el(
    "dl.versus",
    el("div", el("dt", "Claimed"), el("dd.claimed", claim)),
    el("div", el("dt", "Found"), el("dd.found", kindLabel(kind), verdict.silent && [" ", el("span.tag.alarm", "silent")])),
  );
}

function signalList({ signals = [] }) {
  const item = ({ name, level, detail }) => el("li", el(`span.tag.${level}`, level), el("span", el("bdi", detail), " ", el("code.soft", name)));
  return signals.length > 0 && el("ul.signals", signals.map(item));
}

function attemptItem({ call, kinds, given }, attempt, index) {
  const { tokens, first_token: wait, faults = [], skipped = [] } = attempt;
  const facts = [
    counted(attempt.chars ?? 0, "character"),
    `${tokens.estimated ? "about " : ""}${number(tokens.input)} tokens in, ${number(tokens.output)} out`,
    call.time > 0 && `took ${seconds(attempt.duration)}`,
    wait != null && `first token at ${seconds(wait)}`,
  ];
  return el(
    "li",
    el(
      "p.head",
      el("b", `Attempt ${index + 1}`),
      el("span.soft", el("bdi", attempt.upstream), " ", el("bdi", attempt.model)),
      attempt.fallback && el("span.tag", "fallback"),
      call.attempts.length > 1 && el("span.tag", index === given ? "used" : "discarded"),
    ),
    index !== given && [claimAgainstFinding(attempt.verdict, kinds[index], attempt.response.status), signalList(attempt.verdict)],
    call.duration > 0 && meter(kinds[index], attempt.start / call.duration, (attempt.start + attempt.duration) / call.duration),
    el("p.soft", facts.filter(Boolean).join(" · ")),
    attempt.request_id && el("p.soft", "Provider's request id ", el("code", el("bdi", attempt.request_id))),
    attempt.response_id && el("p.soft", "Provider's response id ", el("code", el("bdi", attempt.response_id))),
    faults.length > 0 && el("p.soft", `Injected: ${faults.join(", ")}`),
    skipped.map((why) => el("p.soft", `Not injected: ${why}`)),
  );
}

function localTime(time) {
  const date = new Date(time * 1000);
  return date.getTimezoneOffset() !== 0 && ` (${date.toLocaleTimeString("en-GB", { timeZoneName: "short" })} here)`;
}

// `extra` may add a control to the row of the call's conversation.
function showCall(details, { refused = 0, extra = () => null } = {}) {
  const { call, kind, bodies } = details;
  const fact = (name, ...value) => [el("dt", name), el("dd", value)];
  const body = ([title, text]) =>
    el("details.body", title.startsWith("Output") && { open: "" }, el("summary", title), el("pre", { tabindex: 0 }, text));
  const retried = call.attempts.length > 1 ? `made ${call.attempts.length} attempts, then ` : "";
  showDialog(
    ["Call ", el("code", call.id)],
    claimAgainstFinding(call.verdict, kind, call.response.status),
    signalList(call.verdict),
    el(
      "dl.facts",
      call.time > 0 && fact("Guard", retried + ACTIONS[call.action], call.status > 0 && ` (HTTP ${call.status})`),
      call.time > 0 && fact("When", `${day(call.time)}, ${stamp(call.time)}`, localTime(call.time), `, for ${seconds(call.duration)}`),
      refused > 1 && fact("Repeats", `This is the first of ${number(refused)} calls that were refused for this reason.`),
      fact("Request", el("bdi", call.request.url)),
      fact("Format", call.format, call.stream && ", streamed"),
      fact("Context", counted(call.prompt_chars ?? 0, "character"), call.compacted && ", just compacted"),
      call.conversation && fact("Conversation", el("bdi", call.conversation), " ", extra(call.conversation)),
    ),
    call.attempts.length > 0 && [el("h3", "Attempts"), el("ol.attempts", call.attempts.map((attempt, index) => attemptItem(details, attempt, index)))],
    bodies.length > 0 && [el("h3", "Bodies"), Array.isArray(bodies) ? bodies.map(body) : el("p.soft", bodies)],
  );
}

function showDialog(title, ...content) {
  const dialog = $("call");
  const opener = document.activeElement?.dataset.key;
  const close = el("button", { autofocus: "" }, "Close");
  close.onclick = () => dialog.close();
  dialog.replaceChildren(el("article", el("header", el("h2", { id: "call-title" }, title), close), content));
  dialog.onpointerdown = (event) => event.target === dialog && dialog.close();
  if (dialog.open) return close.focus();
  // A live list may have been redrawn meanwhile, and the browser cannot return to a row that is gone.
  dialog.onclose = () => opener && document.activeElement === document.body && focusOn(opener);
  dialog.showModal();
  dialog.scrollTop = 0;
}
