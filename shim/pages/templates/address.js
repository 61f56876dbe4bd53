// What the user has chosen is kept in the address, as in #show=silent&call=1a2b, and the views draw what it says.
// So Back, a reload and a pasted link need no code of their own. It is the fragment, because a file has no query.
// Anyone can write an address: its values are text, and a view falls back on its default for one it does not know.
const watchers = [];
let returning = null; // while the browser is on its way back

const addressed = (name) => new URLSearchParams(location.hash.slice(1)).get(name) ?? "";

// `watcher` is told whether the user has just come by a link, and so expects to be taken to what it names.
function watchAddress(watcher) {
  watchers.push(watcher);
  watcher(false);
}

function announce(byLink) {
  for (const watcher of watchers) watcher(byLink);
}

function hashWith(changes) {
  const values = new URLSearchParams(location.hash.slice(1));
  for (const [name, value] of Object.entries(changes)) {
    if (value) values.set(name, value);
    else values.delete(name);
  }
  return `#${values}`;
}

function pushHash(hash, state = {}) {
  if (hash === (location.hash || "#")) return;
  history.replaceState({ ...history.state, focus: document.activeElement?.dataset.key }, "");
  history.pushState(state, "", hash);
}

// A step that Back undoes. An empty value is left out.
async function go(changes, state) {
  await returning;
  pushHash(hashWith(changes), state);
  announce(false);
}

// For typing and zooming, whose every step would bury the others in the history.
async function amend(changes) {
  await returning;
  history.replaceState({}, "", hashWith(changes));
  announce(false);
}

// Keeps a box or a menu in step with one value of the address. `also` is what else a new value changes.
function bindControl(control, name, also = {}) {
  const isMenu = control.matches("select");
  const usual = () => (isMenu ? control.options[0].value : "");
  control.oninput = () => (isMenu ? go : amend)({ ...also, [name]: control.value === usual() ? "" : control.value });
  watchAddress(() => {
    if (control.value !== addressed(name)) control.value = addressed(name);
    if (control.selectedIndex < 0) control.selectedIndex = 0;
  });
}

// Keeps the dialog on the call that the address names. `load` gives the arguments of `showCall` for a key.
function bindCall(load) {
  const dialog = $("call");
  let wanted = "", shown = "";
  dialog.addEventListener("close", () => {
    if (dialog.open || !shown || shown !== addressed("call")) return;
    shown = "";
    if (!history.state?.openedHere) return amend({ call: "" });
    // As a step of its own, closing would make Back open the call again.
    returning = new Promise((arrive) => addEventListener("popstate", arrive, { once: true }));
    history.back();
  });
  watchAddress(async () => {
    const key = addressed("call");
    if (key === wanted) return;
    wanted = key;
    if (!key) return dialog.close();
    const found = await load(key).catch((error) => error);
    if (key !== wanted) return;
    shown = key;
    if (found instanceof Error) showDialog("Call not available", el("p", el("code", key), `: ${found.message}.`));
    else showCall(...found);
  });
}

const openCall = (key) => go({ call: key }, { openedHere: true });

// An entry that the page has not marked with a state is new: its address was pasted or typed.
addEventListener("popstate", ({ state }) => {
  if (!state) history.replaceState({}, "");
  announce(!state);
  if (state?.focus) focusOn(state.focus);
});
history.replaceState(history.state ?? {}, "");

// A link within the page replaces every choice.
addEventListener("click", async (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  await returning;
  pushHash(link.hash);
  announce(true);
});
