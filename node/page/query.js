// The query box.

import * as api from "./api.js";
import { ask, notesOf, onSubmit } from "./asking.js";
import { byId, html, table } from "./dom.js";
import { count } from "./format.js";

const patterns = /** @type {HTMLTextAreaElement} */ (byId("patterns"));

/** @param {api.Answer} answer */
function present(answer) {
  const { time, columns, rows, total } = answer;
  const body = rows.map(({ values, facts }) =>
    html("tr", "", ...values.map((value) => html("td", "", value)), html("td", "quiet", facts.join("\n"))),
  );
  const matches = (rows.length < total ? `The first ${rows.length} of ` : "") + count(total, "match", "matches");
  return [
    html("p", "", time === null ? matches : `${matches} at ${time}`),
    rows.length > 0 && table([...columns, "facts"], body),
    ...notesOf(answer),
  ];
}

onSubmit("query", () => void ask("answer", (program) => api.query(program, patterns.value), present));
patterns.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("ask").click();
});
