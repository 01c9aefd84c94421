// From an item of output to the events behind it, and from a rule to the condition at which it stops.

import * as api from "./api.js";
import { ask, notesOf, onSubmit } from "./asking.js";
import { byId, html, link, table } from "./dom.js";
import { count, duration, eventTime } from "./format.js";

const item = /** @type {HTMLInputElement} */ (byId("item"));
const rule = /** @type {HTMLInputElement} */ (byId("rule"));

/** Where a fact is from, unless a rule has made it. @type {Record<string, string>} */
const ORIGINS = { input: "input", forgotten: "older than the history", "too-deep": "and so on" };

/**
 * A reason and all behind it, each after its own causes. Equal ones side by side are separate events, and get other keys.
 * @param {api.Reason} reason @returns {[string, api.Reason][]}
 */
function flatten(reason, twins = 0) {
  const causes = reason.because ?? [];
  const before = (/** @type {api.Reason} */ cause, /** @type {number} */ index) =>
    causes.slice(0, index).filter((it) => it.at === cause.at && it.fact === cause.fact).length;
  return [...causes.flatMap((it, index) => flatten(it, before(it, index))), [`${twins} ${reason.at} ${reason.fact}`, reason]];
}

/** One row for each event and firing, in order of time, with a dot at its place. @param {api.Reason} root */
function timeline(root) {
  const timed = [...new Map(flatten(root)).values()].flatMap(({ at, ...rest }) => (at === undefined ? [] : [{ at, ...rest }]));
  const rows = timed.sort((a, b) => a.at - b.at);
if (!rows.length) return null;
  const [first, span] = [rows[0].at, rows[rows.length - 1].at - rows[0].at];
  const items = rows.map(({ at, fact, rule }) => {
    const track = html("span", `track ${rule ? "second" : "first"}`);
    track.style.setProperty("--part", String(span ? (at - first) / span : 1));
    const when = html("span", "when", eventTime(at), at > first && ` (+${duration(at - first)})`);
    return html("li", "", when, track, html("samp", "", fact));
  });
  return Object.assign(html("ul", "timeline", ...items), { ariaLabel: "The events behind it, in order of time" });
}

/** @param {api.Reason} reason @returns {HTMLElement} */
function branch({ fact, from, rule, place, because = [], conditions = [] }) {
  const origin = rule
    ? [" ← rule ", ruleLink(rule), ` (${place})`, from === "above" && ", as above"]
    : [from in ORIGINS && ` ← ${ORIGINS[from]}`];
  const held = conditions.map((it) => html("li", "", html("samp", "", it), html("span", "quiet", " ← held")));
  const below = [...because.map(branch), ...held];
  return html("li", "", html("samp", "", fact), html("span", "quiet", ...origin), below.length > 0 && html("ul", "", ...below));
}

/** @param {api.Diagnosis} diagnosis */
function diagnose(diagnosis) {
  const { conditions, fails_at: failsAt, fired, since } = diagnosis;
  const rows = conditions.map(({ condition, matches, facts }, index) => {
    const cells = [
      String(matches ?? "unknown"),
      `${index + 1}. ${condition}`,
      Object.entries(facts).map(([name, n]) => `${n} ${name}`).join(", "),
    ];
    return html("tr", index + 1 === failsAt ? "error" : "", ...cells.map((it) => html("td", "", it)));
  });
  const verdict = failsAt ? ` No match is left from condition ${failsAt} on.` : "";
  return [
    html("p", "", `It has fired ${count(fired, "time")} since ${since ?? "its start"}.${verdict}`),
    table(["matches", "up to this condition", "in memory"], rows),
    ...notesOf(diagnosis),
  ];
}

/** Fills in a form and sends it. @param {HTMLInputElement} field @param {string} value */
function follow(field, value) {
  field.value = value;
  field.form?.querySelector("button")?.focus();
  field.form?.scrollIntoView();
  field.form?.requestSubmit();
}

/** @param {number} id */
export function itemLink(id) {
  return link(String(id), `Why item ${id} came`, () => follow(item, String(id)));
}

/** @param {string} name */
export function ruleLink(name) {
  return link(name, `Why ${name} does not fire`, () => follow(rule, name));
}

onSubmit("why", () => {
  const present = (/** @type {api.Explanation} */ it) => [timeline(it.reason), html("ul", "tree", branch(it.reason)), ...notesOf(it)];
  void ask("explanation", (program) => api.why(program, item.value), present);
});
onSubmit("why-not", () => void ask("diagnosis", (program) => api.whyNot(program, rule.value.trim()), diagnose));
