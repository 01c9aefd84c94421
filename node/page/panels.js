// The panels that are lists and sentences.

import { bar, fill, html, list, prose, say } from "./dom.js";
import { bytes, count, eventTime, timeOfDay } from "./format.js";
import { swatch } from "./peers.js";

/**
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

/** The program whose output is on the page. */
let outputOf = "";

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
  fill("clock", [clock, hold], () => [
    html("p", "time", eventTime(clock)),
    html("p", "held", "Held back by ", html("span", `badge ${tone}`, cause)),
    html("p", "quiet", ...prose(hold.text)),
  ]);

  const most = Math.max(...memory.map((it) => it.bytes));
  say("memory-total", memory.length ? `about ${bytes(memory.reduce((sum, it) => sum + it.bytes, 0))}` : "");
  list("memory", memory, "No memory in use so far.", (it) => [
    html("span", "rule", it.rule),
    html("span", "quiet", (it.keys ? `${it.keys.toLocaleString("en")} keys, ` : "") + bytes(it.bytes)),
    bar(it.bytes / most),
  ]);

  const totals = status.programs.find((it) => it.name === name);
  say("output-count", count(totals?.output ?? 0, "item"));
  say("reject-count", count(totals?.rejects ?? 0, "record"));
  say("late-count", totals?.late ? count(totals.late, "late event") : "");
  list("faults", faults(totals), "None so far.", ({ rule, text }) => [
    html("code", "", rule),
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
    html("span", "when", String(id)),
    html("samp", "", text),
  ]);
  list("rejects", recent?.rejects ?? [], empty, ({ id, file, line, reason, record }) => [
    html("span", "when", String(id)),
    html("div", "", html("samp", "", record), html("p", "quiet", `${file}, line ${line}: `, ...prose(reason))),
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
    html("div", "", headline, reason && html("p", "quiet", ...prose(reason))),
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
export function showMesh({ status, events, moves, decisions }) {
  const { counters } = status;
  const totals = [count(counters.moves, "move"), count(counters.recoveries, "recovery", "recoveries")];
  say("summary", [`Served by ${status.peer}`, count(status.programs.length, "program"), ...totals].join(" · "));
  // The balancer's own moves are in its panel, with their reasons.
  const isDecided = (/** @type {MeshEvent} */ move) =>
    decisions.some((it) => it.actor === move.actor && it.from === move.from && it.to === move.to) ||
    move.at < (decisions.at(-1)?.at ?? 0);
  const all = [...events, ...moves.filter((move) => !isDecided(move))].sort((a, b) => b.at - a.at);
  list("events", all, "Nothing has happened since this peer joined.", describe);
  list("decisions", decisions, "The balancer has moved nothing.", describe);
  list("connectors", connectorsOf(status), "No program has any.", (it) => {
    const notes = [
      `${it.kind} of ${it.program}`,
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
        it.error && html("p", "error", ...prose(it.error)),
      ),
    ];
  });
  showAlerts(status);
}

/** @param {Status} status */
function showAlerts(status) {
  const dead = connectorsOf(status).filter((it) => CONNECTOR_TONES[it.state] === "bad");
  const alerts = [
    ...(status.problem ? [`The mesh cannot decide anything: ${status.problem}`] : []),
    ...status.programs.filter((it) => it.stopped).map((it) => `Program \`${it.name}\` has stopped: ${it.stopped}`),
    ...dead.map((it) => `The ${it.kind} \`${it.name}\` of \`${it.program}\` does not work: ${it.error}`),
  ];
  if (alerts.length > MOST_ALERTS) alerts.splice(MOST_ALERTS, Infinity, `And ${alerts.length - MOST_ALERTS} more.`);
  fill("alerts", alerts, () => alerts.map((text) => html("p", "alert", ...prose(text))));
}

/** Says that this peer has gone, and offers the others. @param {string} cause @param {Status | undefined} status */
export function showOutage(cause, status) {
  const others =
    status?.peers.filter((it) => it.alive && it.name !== status.peer && it.http.startsWith("http://")) ?? [];
  const links = others
    .slice(0, MOST_ALERTS)
    .flatMap((peer) => [" ", Object.assign(html("a", "", peer.name), { href: `${peer.http}/${location.hash}` })]);
  fill("alerts", { cause }, () => [
    html("p", "alert", ...prose(cause), links.length > 0 && " Try another peer:", ...links),
  ]);
}
