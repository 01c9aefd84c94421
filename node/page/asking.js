// Questions that a peer answers by a replay. Each has a place on the page, which shows only its latest answer.

import { Refusal } from "./api.js";
import { byId, html } from "./dom.js";
import { count } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */

let program = "";
/** For each place, the question whose answer it is to show. @type {Map<HTMLElement, object>} */
const asked = new Map();

/** Makes all questions go to this program, and clears the answers about another. @param {string} name */
export function aim(name) {
  program = name;
  for (const place of asked.keys()) place.replaceChildren();
  asked.clear();
}

/** @param {unknown} error */
export function failure(error) {
  return [html("pre", "error", error instanceof Refusal ? error.message : "The peer did not answer.")];
}

/**
 * @template T
 * @param {string} id @param {(program: string) => Promise<T>} question @param {(answer: T) => Child[]} present
 * @param {{refused?: (error: unknown) => Child[], isQuiet?: boolean}} [options] If quiet, the old answer stays meanwhile.
 */
export async function ask(id, question, present, { refused = failure, isQuiet = false } = {}) {
  const [place, turn] = [byId(id), {}];
  asked.set(place, turn);
  if (!isQuiet) place.replaceChildren(html("p", "quiet", "Asking…"));
  const show = await question(program).then(
    (answer) => () => present(answer),
    (/** @type {unknown} */ error) => () => refused(error),
  );
  if (asked.get(place) === turn) place.replaceChildren(...html("div", "", ...show()).childNodes);
}

/** What an answer leaves out. @param {{notes: string[], waiting?: number}} answer */
export function notesOf({ notes, waiting }) {
  const all = waiting ? [`${count(waiting, "more record")} still waiting for the lateness to pass`, ...notes] : notes;
  return all.map((note) => (note.includes("\n") ? html("pre", "error", `Note: ${note}`) : html("p", "quiet", `Note: ${note}`)));
}

/** @param {string} id @param {() => void} act */
export function onSubmit(id, act) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    act();
  });
}
