// The peer's HTTP API. `/openapi.json` describes these types in full.

/**
 * @typedef {{name: string, alive: boolean, leaving: boolean, stopping: boolean, voter: boolean, threads: number,
 *   transient: boolean, relayed: boolean, http: string}} Peer
 * @typedef {{name: string, state: string, error: ?string, behind?: number, missed?: number,
 *   dead_letters?: number}} Connector
 * @typedef {{name: string, time: ?number, holds_clock: boolean, held_back: boolean}} Source
 * @typedef {{name: string, deployed: boolean, stopped: ?string, output: number, rejects: number,
 *   late: number, missed: Record<string, number>, errors: Record<string, number>,
 *   waiting: number, sources: Source[], dead_letters: number, inputs: Connector[], sinks: Connector[]}} Program
 * @typedef {{peer: string, leader: ?string, problem: ?string, peers: Peer[], programs: Program[],
 *   actors: {peer: string}[], counters: {moves: number, recoveries: number}}} Status
 * @typedef {{at: number, event: string, peer?: string, program?: string, actor?: string, from?: string,
 *   to?: string, reason?: string}} MeshEvent
 * @typedef {{name: string, peer: string, moving_to: ?string, busy: ?number, facts: ?number, bytes: ?number}} Actor
 * @typedef {{name: string, stage: number, rules: string[], actors: Actor[]}} Unit
 * @typedef {{from: number, to: number, rate: number}} Edge
 * @typedef {{records: number, firings: number, items: number, rejects: number, late: number, errors: number,
 *   latency_p50: ?number, latency_p99: ?number}} Rates
 * @typedef {{at: number, rates: Rates, lag: number, dead_letters: number}} Point
 * @typedef {{id: number, file: string, line: number, column: ?string, reason: string, record: string}} Reject
 * @typedef {{name: string, records: ?number, clock: ?number, hold: {cause: string, actor: ?string, text: string},
 *   rates: ?Rates, units: Unit[], edges: Edge[], memory: {rule: string, keys: number, bytes: number}[],
 *   recent: ?{output: {id: number, text: string}[], rejects: Reject[]}}} Detail
 * @typedef {{at: number, status: Status, loads: {peer: string, busy: ?number, bytes: number}[],
 *   events: MeshEvent[], moves: MeshEvent[], decisions: MeshEvent[], program: ?Detail}} Overview
 * @typedef {{time: ?string, columns: string[], rows: {facts: string[], values: string[]}[], total: number,
 *   waiting: number, notes: string[]}} Answer
 * @typedef {{fact: string, from: string, rule?: string, place?: string, at?: number, because?: Reason[],
 *   conditions?: string[]}} Reason
 * @typedef {{id: number, reason: Reason, notes: string[]}} Explanation
 * @typedef {{condition: string, matches: ?number, facts: Record<string, number>}} Step
 * @typedef {{conditions: Step[], fails_at: ?number, fired: number, since: ?string, waiting: number,
 *   notes: string[]}} Diagnosis
 * @typedef {{since: ?string, rules: {rule: string, place: ?string, firings: number, seconds: number}[],
 *   errors: string[], notes: string[]}} Profile
 * @typedef {{id: number, reason: string}} DeadLetter
 * @typedef {{name: string, text: string}} File
 * @typedef {{total: number, first: {id: ?number, time: ?string, text: string}[]}} Differences
 * @typedef {{since: ?string, same: number, appear: Differences, vanish: Differences, notes: string[]}} Comparison
 */

const OVERVIEW_TIMEOUT_MS = 8_000;
const QUERY_TIMEOUT_MS = 120_000;
const QUERY_ROWS = 100;
const TOKEN_KEY = "rete-token";

/** An error status from the peer. */
export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Keeps the token for this tab only, and out of its URL and history. @param {string} token */
export function keepToken(token) {
  sessionStorage.setItem(TOKEN_KEY, token);
}

export function token() {
  return sessionStorage.getItem(TOKEN_KEY);
}

/** @param {string} path @param {number} timeout @param {RequestInit} [options] @returns {Promise<unknown>} */
async function call(path, timeout, options) {
  const headers = token() === null ? undefined : { Authorization: `Bearer ${token()}` };
  const response = await fetch(path, { ...options, headers, signal: AbortSignal.timeout(timeout) });
  if (response.ok) return response.json();
  const problem = await response.json().catch(() => ({}));
  throw new Refusal(response.status, problem.error ?? `status ${response.status}`);
}

/** @param {string} program Empty for the first. */
export async function overview(program) {
  const query = program ? `?${new URLSearchParams({ program })}` : "";
  return /** @type {Overview} */ (await call(`overview${query}`, OVERVIEW_TIMEOUT_MS));
}

/** @param {string} program @param {string} route @param {string} [body] */
function ask(program, route, body) {
  const options = body === undefined ? {} : { method: "POST", body };
  return call(`programs/${encodeURIComponent(program)}${route}`, QUERY_TIMEOUT_MS, options);
}

/** @param {string} program @param {string} patterns */
export async function query(program, patterns) {
  return /** @type {Answer} */ (await ask(program, `/query?limit=${QUERY_ROWS}`, patterns));
}

/** @param {string} program */
export async function trend(program) {
  return /** @type {Point[]} */ (await ask(program, "/trend"));
}

/** @param {string} program */
export async function deadLetters(program) {
  return /** @type {{items: DeadLetter[]}} */ (await ask(program, "/dead-letters")).items;
}

/** @param {string} program */
export async function profile(program) {
  return /** @type {Profile} */ (await ask(program, "/profile"));
}

/** @param {string} program @param {string} id */
export async function why(program, id) {
  return /** @type {Explanation} */ (await ask(program, `/why/${encodeURIComponent(id)}`));
}

/** @param {string} program @param {string} rule */
export async function whyNot(program, rule) {
  return /** @type {Diagnosis} */ (await ask(program, `/why-not/${encodeURIComponent(rule)}`));
}

/** @param {string} program */
export async function files(program) {
  return /** @type {{spec: {sources: File[]}}} */ (await ask(program, "")).spec.sources;
}

/** @param {string} program @param {File[]} edited */
export async function whatIf(program, edited) {
  return /** @type {Comparison} */ (await ask(program, "/what-if", JSON.stringify(edited)));
}
