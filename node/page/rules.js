// The rules, with their firings and their cost on the latest input.

import * as api from "./api.js";
import { ask, notesOf, onSubmit } from "./asking.js";
import { byId, html, table } from "./dom.js";
import { duration, percent, timeOfDay } from "./format.js";
import { ruleLink } from "./why.js";

/** With more, only the dearest are listed. */
const MOST_RULES = 500;
/** New input is measured after a rest of this many times what the last measurement took, and at least so many ms. */
const [REST_FACTOR, LEAST_REST_MS] = [50, 3_000];

/** When the next measurement may begin, and the count of records at the last. @type {{due: number, records: ?number}} */
let last = { due: Infinity, records: null };

/** @param {api.Profile} profile */
function present(profile) {
  const total = profile.rules.reduce((sum, it) => sum + it.seconds, 0);
  const rows = profile.rules.slice(0, MOST_RULES).map(({ rule, place, firings, seconds }) => {
    const figures = [place ? firings.toLocaleString("en") : "", duration(seconds), percent(total ? seconds / total : null)];
    const name = Object.assign(html("td", "", place ? ruleLink(rule) : rule), { title: place ?? "" });
    return html("tr", "", name, ...figures.map((it) => html("td", "figure", it)));
  });
  const some = profile.rules.length > MOST_RULES ? ` The ${MOST_RULES} dearest are listed.` : "";
  return [
    table(["rule", "firings", "time", "share"], rows),
    html("p", "quiet", `On the input since ${profile.since ?? "the start"}, run again on one thread at ${timeOfDay(Date.now())}.${some}`),
    ...profile.errors.map((text) => html("pre", "error", text)),
    ...notesOf(profile),
  ];
}

/** @param {?number} [records] The count for which it is made, if the table is to stay until the new one is there. */
export function measure(records = null) {
  const [started, mine] = [Date.now(), { due: Infinity, records }];
  last = mine;
  const rest = () => (mine.due = Date.now() + Math.max(LEAST_REST_MS, REST_FACTOR * (Date.now() - started)));
  void ask("costs", api.profile, present, { isQuiet: records !== null }).then(rest);
}

/** Measures again if input has come, unless somebody is using the table. @param {?number} records */
export function keepMeasured(records) {
  const isInUse = [document.activeElement, getSelection()?.anchorNode].some((it) => byId("costs").contains(it ?? null));
  if (records !== null && records !== last.records && Date.now() > last.due && !isInUse) measure(records);
}

onSubmit("rules", () => measure());
