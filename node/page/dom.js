// Building elements. A string only ever becomes a text node, so what users write stays text.

/** @typedef {Node | string | false | null | undefined} Child */

/** @param {Child[]} children */
const present = (children) => /** @type {(Node | string)[]} */ (children.filter(Boolean));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string} classes @param {Child[]} children
 */
export function html(tag, classes, ...children) {
  const element = document.createElement(tag);
  if (classes) element.className = classes;
  element.append(...present(children));
  return element;
}

/** @param {string} tag @param {Record<string, string | number>} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...present(children));
  return element;
}

/** @param {string} id */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/** The data that each element shows. @type {Map<Element, string>} */
const shown = new Map();
/** Elements that are behind their data, because the reader is at them. @type {Set<Element>} */
const held = new Set();

/**
 * Rebuilds an element if its data has changed, but not while the reader is selecting its text or at one of its links.
 * @param {string} id @param {unknown} data @param {() => Child[]} build
 */
export function fill(id, data, build) {
  const [element, key, selection] = [byId(id), JSON.stringify(data), getSelection()];
  const isSelected = selection && !selection.isCollapsed && element.contains(selection.anchorNode);
  held.delete(element);
  if (shown.get(element) === key) return;
  if (shown.has(element) && (isSelected || element.querySelector(".link:focus"))) return void held.add(element);
  shown.set(element, key);
  element.replaceChildren(...present(build()));
}

/** Whether anything on the page is held for the reader. */
export function isHeld() {
  return held.size > 0;
}

/** Makes every element take its next data, whatever the reader is doing. */
export function release() {
  shown.clear();
  held.clear();
}

/** A button that looks like a link. @param {string} text @param {string} label @param {() => void} act */
export function link(text, label, act) {
  const button = Object.assign(html("button", "link", text), { type: "button", ariaLabel: label });
  button.addEventListener("click", act);
  return button;
}

/** A table that scrolls by itself. @param {string[]} columns @param {HTMLElement[]} rows */
export function table(columns, rows) {
  const head = html("thead", "", html("tr", "", ...columns.map((name) => html("th", "", name))));
  return Object.assign(html("div", "scroll", html("table", "", head, html("tbody", "", ...rows))), { tabIndex: 0 });
}

/** @param {string} id @param {string} text */
export function say(id, text) {
  fill(id, text, () => [text]);
}

/**
 * Fills a list, or says why it is empty.
 * @template T
 * @param {string} id @param {T[]} items @param {string} empty @param {(item: T) => Child[]} build
 */
export function list(id, items, empty, build) {
  fill(id, [items, empty], () =>
    items.length ? items.map((item) => html("li", "", ...build(item))) : [html("li", "empty", empty)],
  );
}

/** A message that has none of a user's data, with the names in backticks set as code. @param {string} text */
export function prose(text) {
  return text.split("`").map((part, at) => (at % 2 ? html("code", "", part) : part));
}

/** A bar that is filled to `part`, from 0 to 1. @param {number} part */
export function bar(part) {
  const element = html("span", "bar");
  element.style.setProperty("--part", String(part));
  return element;
}
