let version = "", paused = [], pressing = false, asked = 0, trouble = "";
const frozen = () => $("freeze").ariaPressed === "true";

async function ask(path, method = "GET") {
  // Not a relative URL: fetch refuses one on a page that was opened with the token in its address.
  const response = await fetch(location.origin + location.pathname + path, { method, signal: AbortSignal.timeout(10000) });
  if (response.ok) return response.status === 204 ? null : response.json();
  throw new Error((await response.json()).error.message);
}

function setSwitch(button, name, label) {
  const verb = paused.includes(name) ? "Resume" : "Pause";
  Object.assign(button.dataset, { verb: verb.toLowerCase(), name: encodeURIComponent(name) });
  button.textContent = verb + label;
  return button;
}

const conversationSwitch = (name) => name !== "*" && name.isWellFormed() && setSwitch(el("button"), name, "");

const showCalls = callsView(async (call) => {
  try {
    showCall(await ask(`page/call?id=${call.id}`), conversationSwitch);
  } catch (error) {
    showDialog("Call not available", el("p", error.message));
  }
}, true);

async function refresh(anyway) {
  const turn = ++asked;
  let state = frozen() ? "frozen" : "live";
  try {
    const view = frozen() && !anyway ? null : await ask(`page/view?seen=${version}`);
    // A redraw between press and release would lose the click, and it would end a selection.
    const busy = pressing || (!getSelection().isCollapsed && !$("call").open);
    if (view && turn === asked && (anyway || !busy)) apply(view);
  } catch {
    state = "disconnected";
  }
  if ($("link").className !== state) $("link").textContent = $("link").className = state;
  const notice = trouble || (paused.includes("*") ? "All traffic is paused: every call gets a 429." : "");
  if ($("notice").textContent !== notice) $("notice").textContent = notice;
  $("notice").hidden = !notice;
}

function apply(view) {
  ({ version, paused } = view);
  // The proxy renders these two from the same escaping templates as a report.
  keepingFocus(() => {
    $("headline").innerHTML = view.headline;
    $("tables").innerHTML = view.tables;
  });
  setSwitch($("everything"), "*", " all traffic");
  for (const button of $("call").querySelectorAll("[data-verb]")) setSwitch(button, decodeURIComponent(button.dataset.name), "");
  showCalls(view, view.skipped);
}

addEventListener("pointerdown", (event) => (pressing = event.button === 0 && event.target.tagName !== "SELECT"));
for (const type of ["pointerup", "pointercancel", "blur"]) addEventListener(type, () => (pressing = false));
addEventListener("click", async ({ target }) => {
  const { verb, name } = target.dataset;
  if (!verb) return;
  trouble = await ask(`${verb}?conversation=${name}`, "POST").then(() => "", (error) => `Could not ${verb}: ${error.message}`);
  refresh(true);
});
$("freeze").onclick = () => {
  $("freeze").ariaPressed = !frozen();
  refresh();
};

(async function follow() {
  if (!document.hidden) await refresh();
  setTimeout(follow, 1000);
})();
