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

/** @type {WeakMap<Element, string>} */
const shown = new WeakMap();

/**
 * Rebuilds an element if its data has changed, but not while the reader is selecting its text.
 * @param {string} id @param {unknown} data @param {() => Child[]} build
 */
export function fill(id, data, build) {
  const [element, key, selection] = [byId(id), JSON.stringify(data), getSelection()];
  const isSelected = selection && !selection.isCollapsed && element.contains(selection.anchorNode);
  if (shown.get(element) === key || isSelected) return;
  shown.set(element, key);
  element.replaceChildren(...present(build()));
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

/** A peer's message, with the names that it puts in backticks set as code. @param {string} text */
export function prose(text) {
  return text.split("`").map((part, at) => (at % 2 ? html("code", "", part) : part));
}

/** A bar that is filled to `part`, from 0 to 1. @param {number} part */
export function bar(part) {
  const element = html("span", "bar");
  element.style.setProperty("--part", String(part));
  return element;
}
