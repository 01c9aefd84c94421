// The query box.

import * as api from "./api.js";
import { byId, html, prose } from "./dom.js";
import { count } from "./format.js";

const patterns = /** @type {HTMLTextAreaElement} */ (byId("patterns"));
const button = /** @type {HTMLButtonElement} */ (byId("ask"));
let program = "";

/** Makes the box ask this program. @param {string} name */
export function aimQuery(name) {
  if (name !== program) byId("answer").replaceChildren();
  program = name;
}

/** @param {api.Answer} answer */
function present({ time, columns, rows, total, notes }) {
  const head = html("tr", "", ...[...columns, "facts"].map((name) => html("th", "", name)));
  const body = rows.map(({ values, facts }) =>
    html("tr", "", ...values.map((value) => html("td", "", value)), html("td", "quiet", facts.join("\n"))),
  );
  const table = html("div", "scroll", html("table", "", html("thead", "", head), html("tbody", "", ...body)));
  table.tabIndex = 0;
  const matches = (rows.length < total ? `The first ${rows.length} of ` : "") + count(total, "match", "matches");
  return [
    html("p", "", time === null ? matches : `${matches} at ${time}`),
    ...(rows.length ? [table] : []),
    ...notes.map((note) => html("p", "quiet", ...prose(note))),
  ];
}

async function ask() {
  const asked = program;
  button.disabled = true;
  byId("answer").replaceChildren(html("p", "quiet", "Asking…"));
  const shown = await api
    .query(asked, patterns.value)
    .then(present, (/** @type {unknown} */ error) => [
      html("pre", "error", error instanceof api.Refusal ? error.message : "The peer did not answer."),
    ]);
  if (asked === program) byId("answer").replaceChildren(...shown);
  button.disabled = false;
}

byId("query").addEventListener("submit", (event) => {
  event.preventDefault();
  void ask();
});
patterns.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  button.click();
});
