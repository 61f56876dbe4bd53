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
// In UTC, as the log is: the proxy and the browser may be in different zones.
const clock = (time) => new Date(time * 1000).toUTCString().slice(-12, -4);
const stamp = (time) => `${clock(time)}Z`;
const day = (time) => new Date(time * 1000).toLocaleDateString("en-US", { month: "short", day: "numeric", timeZone: "UTC" });
const most = (items, value) => items.reduce((top, item) => Math.max(top, value(item)), 0);

// Leaves equal text alone, which a screen reader would say again and a selection would lose.
function setText(node, text) {
  if (node.textContent !== visible(text)) node.textContent = visible(text);
}

// The arrow keys move between the rows of a table, and stay in their column.
function walkRows(body) {
  body.onkeydown = (event) => {
    const sibling = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" }[event.key];
    const cell = event.target.closest("td, th");
    const button = sibling && cell.parentElement[sibling]?.cells[cell.cellIndex].querySelector("button");
    if (!button) return;
    event.preventDefault();
    button.focus();
  };
}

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

function groups(items, keyOf) {
  const found = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!found.has(key)) found.set(key, []);
    found.get(key).push(item);
  }
  return found;
}

// Whether some text holds every word that is typed in a filter box.
function matcher(input) {
  const terms = input.value.toLowerCase().split(/\s+/).filter(Boolean);
  return (text) => terms.every((term) => text.includes(term));
}
