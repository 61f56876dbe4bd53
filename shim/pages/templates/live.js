const LONGEST_PRESS = 2000;
let instance = "", version = "", calls = [], paused = [], asked = 0, pressedUntil = 0, connected = true;

// The proxy may or may not have done what it was asked.
class NoAnswer extends Error {}

async function ask(path, method = "GET") {
  // Not a relative URL: fetch refuses one on a page that was opened with the token in its address.
  const response = await fetch(location.origin + location.pathname + path, { method, signal: AbortSignal.timeout(10000) }).catch(() => {
    throw new NoAnswer("the proxy does not answer");
  });
  if (response.status === 504) throw new NoAnswer("the proxy does not answer");
  if (response.ok) return response.status === 204 ? null : response.json();
  const said = await response.json().catch(() => null);
  throw new Error(said?.error?.message ?? `the proxy answered ${response.status}`);
}

const pauses = switches((path) => ask(path, "POST"), () => refresh(true));
const list = callsView((call) => call.id, true);
const showConversations = conversationsView(list.follow, pauses.of);

// Why the view is not following the traffic, if it is not.
function frozen() {
  if ($("freeze").ariaPressed === "true") return "frozen";
  // A redraw would end the selection.
  if (!getSelection().isCollapsed && !$("call").open) return "frozen while text is selected";
  return "";
}

function showLink() {
  const state = connected ? frozen() || "live" : "disconnected";
  setText($("link"), state);
  $("link").className = state.split(" ")[0];
}

async function refresh(anyway) {
  const turn = ++asked;
  if (anyway || !frozen()) {
    const answers = await Promise.all([ask(`page/view?seen=${version}`), ask("page/flight")]).catch(() => null);
    if (turn !== asked) return;
    connected = answers !== null;
    // A redraw between press and release would lose the click.
    const busy = frozen() || performance.now() < pressedUntil;
    // A page that got shorter would scroll back, and take the buttons with it.
    document.body.style.minHeight = `${scrollY + innerHeight}px`;
    if (!connected) list.steadily(showDisconnected);
    else if (anyway || !busy) list.steadily(() => apply(...answers));
  }
  showLink();
}

// `view` is null if no call has ended and no pause has changed.
function apply(view, flight) {
  if (view) {
    if (instance && view.instance !== instance) pauses.restarted(view.paused);
    ({ instance, version, paused } = view);
    keepingFocus(() => {
      // The proxy renders these three from the same escaping templates as a report.
      $("headline").innerHTML = view.headline;
      $("notes").innerHTML = view.notes;
      $("health").innerHTML = view.upstreams;
    });
    calls = callsOf(view);
    list.show(calls);
  }
  pauses.show(paused);
  showConversations(conversationsOf(calls, paused, flight.calls));
  showFlight(flight);
}

function showDisconnected() {
  pauses.disconnected();
  showConversations(conversationsOf(calls, paused));
  showFlightUnknown();
}

addEventListener("pointerdown", (event) => {
  if (event.button === 0 && event.target.tagName !== "SELECT") pressedUntil = performance.now() + LONGEST_PRESS;
});
for (const type of ["pointerup", "pointercancel", "blur"]) addEventListener(type, () => (pressedUntil = 0));
document.addEventListener("selectionchange", () => version && showLink());
$("freeze").onclick = () => {
  $("freeze").ariaPressed = $("freeze").ariaPressed !== "true";
  refresh();
};

$("flying").onclick = () => $("flight").scrollIntoView();

async function follow() {
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(follow, 1000);
  }
}

// A call's row says how many refused calls it stands for, so the first view comes first.
follow().then(() =>
  bindCall(async (id) => {
    const details = await ask(`page/call?id=${encodeURIComponent(id)}`);
    return [details, { refused: calls.find((call) => call.id === id)?.refused, extra: pauses.of }];
  }),
);
