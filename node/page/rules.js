// The rules, with their firings and their cost on the latest input.

import * as api from "./api.js";
import { ask, notesOf, onSubmit } from "./asking.js";
import { html, table } from "./dom.js";
import { duration, percent } from "./format.js";
import { ruleLink } from "./why.js";

/** With more, only the dearest are listed. */
const MOST_RULES = 500;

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
    html("p", "quiet", `On the input since ${profile.since ?? "the start"}, run again on one thread.${some}`),
    ...profile.errors.map((text) => html("pre", "error", text)),
    ...notesOf(profile),
  ];
}

export function measure() {
  void ask("costs", api.profile, present);
}

onSubmit("rules", measure);
