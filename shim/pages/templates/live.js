const LONGEST_PRESS = 2000;
let version = "", calls = [], paused = [], asked = 0, pressedUntil = 0, connected = true;

async function ask(path, method = "GET") {
  // Not a relative URL: fetch refuses one on a page that was opened with the token in its address.
  const response = await fetch(location.origin + location.pathname + path, { method, signal: AbortSignal.timeout(10000) }).catch(() => {
    throw new Error("the proxy does not answer");
  });
  if (response.ok) return response.status === 204 ? null : response.json();
  const said = await response.json().catch(() => null);
  throw new Error(said?.error?.message ?? `the proxy answered ${response.status}`);
}

const pauses = switches((path) => ask(path, "POST"), () => refresh(true));
const list = callsView(async ({ id, refused }) => {
  try {
    showCall(await ask(`page/call?id=${id}`), { refused, extra: pauses.of });
  } catch (error) {
    showDialog("Call not available", el("p", error.message));
  }
}, true);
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
  try {
    if (anyway || !frozen()) {
      const [view, flight] = await Promise.all([ask(`page/view?seen=${version}`), ask("page/flight")]);
      connected = true;
      // A redraw between press and release would lose the click.
      const busy = frozen() || performance.now() < pressedUntil;
      if (turn === asked && (anyway || !busy)) apply(view, flight);
    }
  } catch {
    connected = false;
  }
  showLink();
}

// `view` is null if no call has ended and no pause has changed.
function apply(view, flight) {
  // A page that got shorter would scroll back, and take the buttons with it.
  document.body.style.minHeight = `${scrollY + innerHeight}px`;
  if (view) {
    ({ version, paused } = view);
    // The proxy renders these three from the same escaping templates as a report.
    $("headline").innerHTML = view.headline;
    $("notes").innerHTML = view.notes;
    $("health").innerHTML = view.upstreams;
    calls = callsOf(view);
    list.show(calls);
    pauses.show(paused);
  }
  showConversations(conversationsOf(calls, paused, flight.calls));
  showFlight(flight);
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

(async function follow() {
  if (!document.hidden) await refresh();
  setTimeout(follow, 1000);
})();
