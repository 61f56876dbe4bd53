const $ = (id) => document.getElementById(id);

// What would hide or reorder the text around it. With the u flag, only a lone surrogate matches.
const UNSEEN = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]|\r(?!\n)/gu;

function visible(text) {
  return String(text).replace(UNSEEN, (character) => {
    const code = character.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
  });
}

// el("td.n", {title: "…"}, child, …). A string always becomes a text node, never markup.
function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  for (const child of children.flat(Infinity)) {
    if (child === undefined || child === null || child === false || child === "") continue;
    if (child instanceof Node) node.append(child);
    else if (typeof child !== "object") node.append(visible(child));
    else for (const [key, value] of Object.entries(child)) node.setAttribute(key, visible(value));
  }
  return node;
}

const number = new Intl.NumberFormat("en-US").format;
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const seconds = (time) => (time < 0.9995 ? `${Math.round(time * 1000)} ms` : `${time.toFixed(1)} s`);
const kindLabel = (kind) => el("span.kind", { "data-kind": kind }, kind);
const clock = (time) => new Date(time * 1000).toTimeString().slice(0, 8);
const day = (time) => new Date(time * 1000).toLocaleDateString("en-US", { month: "short", day: "numeric" });
const most = (items, value) => items.reduce((top, item) => Math.max(top, value(item)), 0);

// A bar that fills a track from one share to another.
function meter(kind, from, to) {
  const bar = el("i", { "data-kind": kind });
  bar.style.left = `min(${100 * from}%, 100% - 2px)`;
  bar.style.width = `${100 * (to - from)}%`;
  return el("span.meter", { "aria-hidden": "true" }, bar);
}

// Redraws part of the page without taking the keyboard's place in it away.
function keepingFocus(redraw) {
  const key = document.activeElement?.dataset.key;
  redraw();
  if (key) focusOn(key);
}

function focusOn(key) {
  document.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}
