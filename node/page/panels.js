// The panels that are lists and sentences.

import { deadLetters } from "./api.js";
import { ask } from "./asking.js";
import { bar, fill, html, list, prose, say } from "./dom.js";
import { bytes, count, eventTime, timeOfDay } from "./format.js";
import { swatch } from "./peers.js";
import { itemLink, ruleLink } from "./why.js";

/**
 * @typedef {import("./api.js").DeadLetter} DeadLetter
 * @typedef {import("./api.js").Detail} Detail
 * @typedef {import("./api.js").MeshEvent} MeshEvent
 * @typedef {import("./api.js").Status} Status
 */

/** The name and the tone of each cause that holds a clock back. @type {Record<string, [string, string]>} */
const HOLDS = {
  stopped: ["a stop", "bad"],
  no_leader: ["no leader", "bad"],
  change: ["a change of rules", "warn"],
  move: ["a move", "accent"],
  recovery: ["a recovery", "warn"],
  actor: ["a slow actor", "warn"],
  source: ["a slow source", "warn"],
  lateness: ["the lateness", "good"],
  nothing: ["nothing", "good"],
  subscription: ["a subscription", "bad"],
  no_input: ["no input", ""],
  idle: ["wall time", ""],
  idle_wait: ["the idle wait", ""],
};

/** What is said of each event, after its subject, and its tone. @type {Record<string, [string, string]>} */
const EVENTS = {
  peer_joined: ["joined", ""],
  peer_left: ["left", ""],
  peer_stopped: ["stopped", ""],
  peer_lost: ["stopped answering", "error"],
  peer_returned: ["is back", ""],
  leader_changed: ["leads", ""],
  leader_lost: ["No leader", "error"],
  program_deployed: ["was deployed", ""],
  program_changed: ["has new rules", ""],
  program_recovered: ["went back to its checkpoint", "error"],
  program_resharded: ["has other shards", ""],
  reshard_decided: ["is rebalanced", ""],
  program_stopped: ["stopped", "error"],
  program_removed: ["was removed", ""],
};

/** @type {Record<string, string>} */
const CONNECTOR_TONES = { ok: "good", failing: "bad", refused: "bad" };
/** With more, the rest are counted. */
const MOST_ALERTS = 4;
/** The longest that a move takes, and the most by which the clocks of two peers are taken to differ. */
const [MOVE_MS, SKEW_MS] = [600_000, 5_000];

/** The program whose output is on the page. */
let outputOf = "";
/** Which dead letters are on the page. */
let deadLettersOf = "";

/** What has gone wrong in each rule. @param {import("./api.js").Program | undefined} program */
function faults(program) {
  const [errors, missed] = [Object.entries(program?.errors ?? {}), Object.entries(program?.missed ?? {})];
  return [
    ...errors.map(([rule, n]) => ({ rule, text: count(n, "error") })),
    ...missed.map(([rule, n]) => ({ rule, text: `may have missed ${count(n, "late event")}` })),
  ];
}

/** @param {Detail} program @param {Status} status */
export function showProgram({ name, clock, hold, memory, recent }, status) {
  const [cause, tone] = HOLDS[hold.cause] ?? [hold.cause, ""];
  const totals = status.programs.find((it) => it.name === name);
  fill("clock", [clock, hold, totals?.waiting], () => [
    html("p", "time", eventTime(clock)),
    html("p", "held", "Held back by ", html("span", `badge ${tone}`, cause)),
    html("p", "quiet", ...prose(hold.text), !!totals?.waiting && !/\brecords?\b/.test(hold.text) && ` Waiting: ${count(totals.waiting, "record")}.`),
  ]);
  list("sources", totals?.sources ?? [], "No source is open.", (it) => [
    html("samp", "", it.name),
    html("span", "when", eventTime(it.time)),
    it.holds_clock && html("span", "badge accent", "sets the clock"),
    it.held_back && html("span", "badge warn", "waits"),
  ]);

  const most = Math.max(...memory.map((it) => it.bytes));
  say("memory-total", memory.length ? `about ${bytes(memory.reduce((sum, it) => sum + it.bytes, 0))}` : "");
  list("memory", memory, "No memory in use so far.", (it) => [
    html("span", "rule", it.rule),
    html("span", "quiet", (it.keys ? `${it.keys.toLocaleString("en")} keys, ` : "") + bytes(it.bytes)),
    bar(it.bytes / most),
  ]);

  say("output-count", count(totals?.output ?? 0, "item"));
  say("reject-count", count(totals?.rejects ?? 0, "record"));
  say("late-count", totals?.late ? count(totals.late, "late event") : "");
  list("faults", faults(totals), "None so far.", ({ rule, text }) => [
    ruleLink(rule),
    html("p", "error", text),
  ]);
  // While the output moves, nobody can say what it has, and the last lines stay.
  if (!recent && outputOf === name) return;
  outputOf = name;
  const elsewhere = totals?.deployed
    ? "Not available while the output is not running."
    : "A run's output goes only to its client.";
  const empty = recent ? "None so far." : elsewhere;
  list("output", recent?.output ?? [], empty, ({ id, text }) => [
    itemLink(id),
    html("samp", "", text),
  ]);
  list("rejects", recent?.rejects ?? [], empty, ({ id, file, line, column, reason, record }) => [
    html("span", "when", String(id)),
    html(
      "div",
      "",
      html("samp", "", record),
      html("p", "quiet", `${file}, line ${line}`, column && `, column ${column}`, `: ${reason}`),
    ),
  ]);
}

/** @param {MeshEvent} event */
function describe({ at, event, peer, program, actor, from, to, reason }) {
  const [words, tone] = EVENTS[event] ?? [event, ""];
  const subject = peer ?? program;
  const headline =
    actor && from && to
      ? html("p", "move", html("code", "", actor), swatch(from), "→", swatch(to))
      : html("p", tone, subject && html("code", "", subject), ` ${words}`);
  return [
    html("time", "when", timeOfDay(at)),
    html("div", "", headline, reason && html("p", "quiet", ...(actor ? prose(reason) : [reason]))),
  ];
}

/** @param {Status} status */
function connectorsOf({ programs }) {
  return programs.flatMap(({ name: program, inputs, sinks }) => [
    ...inputs.map((it) => ({ ...it, program, kind: "subscription" })),
    ...sinks.map((it) => ({ ...it, program, kind: "sink" })),
  ]);
}

/** @param {import("./api.js").Overview} overview */
export function showMesh({ status, events, moves, decisions, program }) {
  const { counters } = status;
  const totals = [count(counters.moves, "move"), count(counters.recoveries, "recovery", "recoveries")];
  say("summary", [`Served by ${status.peer}`, count(status.programs.length, "program"), ...totals].join(" · "));
  // The balancer's own moves are in its panel, with their reasons. Each decision accounts for one move.
  const others = new Set(moves.toReversed());
  for (const { at, actor, from, to } of decisions.toReversed()) {
    const fits = (/** @type {MeshEvent} */ it) =>
      it.actor === actor && it.from === from && it.to === to && it.at > at - SKEW_MS && it.at < at + MOVE_MS;
    const move = [...others].find(fits);
    if (move) others.delete(move);
  }
  const all = [...events, ...others].sort((a, b) => b.at - a.at);
  list("events", all, "Nothing has happened since this peer joined.", describe);
  const none = counters.moves > others.size ? "None since these peers started." : "The balancer has moved nothing.";
  list("decisions", decisions, none, describe);
  const connectors = connectorsOf(status).filter((it) => it.program === program?.name);
  list("connectors", connectors, "It has none.", (it) => {
    const notes = [
      it.kind,
      it.behind && `${it.behind} behind`,
      it.missed && `${it.missed} missed`,
      it.dead_letters && `${it.dead_letters} dead letter(s)`,
    ];
    return [
      html("span", `badge ${CONNECTOR_TONES[it.state] ?? ""}`, it.state),
      html(
        "div",
        "",
        html("samp", "", it.name),
        html("p", "quiet", notes.filter(Boolean).join(" · ")),
        it.error && html("p", "error", it.error),
      ),
    ];
  });
  showDeadLetters(program?.name, connectors.reduce((sum, it) => sum + (it.dead_letters ?? 0), 0));
  showAlerts(status);
}

/** Shows why the first of them have not arrived. @param {string | undefined} name @param {number} total */
function showDeadLetters(name, total) {
  const key = `${Math.min(total, MOST_ALERTS)} ${name}`;
  if (key === deadLettersOf) return;
  deadLettersOf = key;
  const line = (/** @type {DeadLetter} */ it) => html("p", "error", "Item ", itemLink(it.id), ` is a dead letter: ${it.reason}`);
  const question = total ? deadLetters : () => Promise.resolve([]);
  void ask("dead-letters", question, (all) => all.slice(0, MOST_ALERTS).map(line), { isQuiet: true });
}

/** @param {Status} status */
function showAlerts(status) {
  const dead = connectorsOf(status).filter((it) => CONNECTOR_TONES[it.state] === "bad");
  // Each is a name between two texts, and a cause that may quote a user's data.
  const alerts = [
    ...(status.problem ? [["The mesh cannot go on", "", "", status.problem]] : []),
    ...status.programs.filter((it) => it.stopped).map((it) => ["Program ", it.name, " has stopped", it.stopped]),
    ...dead.map((it) => [`The ${it.kind} `, it.name, ` of ${it.program} does not work`, it.error]),
  ];
  fill("alerts", alerts, () => [
    ...alerts
      .slice(0, MOST_ALERTS)
      .map(([before, name, after, cause]) => html("p", "alert", before, html("code", "", name), `${after}: ${cause}`)),
    alerts.length > MOST_ALERTS && html("p", "alert", `And ${alerts.length - MOST_ALERTS} more.`),
  ]);
}

/** Commands that work in an empty folder. The token can be copied, but not read from the screen. @param {?string} token */
export function showWelcome(token) {
  const quoted = (/** @type {string} */ text) => `'${text.replaceAll("'", "'\\''")}'`;
  fill("suggestion", token, () => [
    `export RETE_PEER=${quoted(location.origin)}`,
    token !== null && " RETE_HTTP_TOKEN=",
    token !== null && html("span", "secret", quoted(token)),
    "\nrete example traffic && cd traffic",
    "\nrete deploy rules.clp --name roads --input Camera=cameras.csv --input Stolen=stolen.csv",
    "\nrete feed roads --input Sighting=sightings.csv --rate 1000",
  ]);
}

/** Says that this peer has gone, and offers the others. @param {string} cause @param {Status | undefined} status */
export function showOutage(cause, status) {
  const others =
    status?.peers.filter((it) => it.alive && it.name !== status.peer && /^https?:\/\//.test(it.http)) ?? [];
  const links = others
    .slice(0, MOST_ALERTS)
    .flatMap((peer) => [" ", Object.assign(html("a", "", peer.name), { href: `${peer.http}/${location.hash}` })]);
  fill("alerts", { cause }, () => [
    html("p", "alert", cause, links.length > 0 && " Try another peer:", ...links),
  ]);
}
