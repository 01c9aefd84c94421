// The peer's HTTP API. `/openapi.json` describes these types in full.

/**
 * @typedef {{name: string, alive: boolean, leaving: boolean, stopping: boolean, voter: boolean, threads: number,
 *   http: string}} Peer
 * @typedef {{name: string, state: string, error: ?string, behind?: number, missed?: number,
 *   dead_letters?: number}} Connector
 * @typedef {{name: string, deployed: boolean, stopped: ?string, output: number, rejects: number,
 *   late: number, missed: Record<string, number>, errors: Record<string, number>,
 *   inputs: Connector[], sinks: Connector[]}} Program
 * @typedef {{peer: string, leader: ?string, problem: ?string, peers: Peer[], programs: Program[],
 *   actors: {peer: string}[], counters: {moves: number, recoveries: number}}} Status
 * @typedef {{at: number, event: string, peer?: string, program?: string, actor?: string, from?: string,
 *   to?: string, reason?: string}} MeshEvent
 * @typedef {{name: string, peer: string, moving_to: ?string, busy: ?number, facts: ?number, bytes: ?number}} Actor
 * @typedef {{name: string, stage: number, rules: string[], actors: Actor[]}} Unit
 * @typedef {{from: number, to: number, rate: number}} Edge
 * @typedef {{records: number, firings: number, items: number, latency_p50: ?number, latency_p99: ?number}} Rates
 * @typedef {{id: number, file: string, line: number, reason: string, record: string}} Reject
 * @typedef {{name: string, records: ?number, clock: ?number, hold: {cause: string, actor: ?string, text: string},
 *   rates: ?Rates, units: Unit[], edges: Edge[], memory: {rule: string, keys: number, bytes: number}[],
 *   recent: ?{output: {id: number, text: string}[], rejects: Reject[]}}} Detail
 * @typedef {{at: number, status: Status, loads: {peer: string, busy: ?number, bytes: number}[],
 *   events: MeshEvent[], moves: MeshEvent[], decisions: MeshEvent[], program: ?Detail}} Overview
 * @typedef {{time: ?string, columns: string[], rows: {facts: string[], values: string[]}[], total: number,
 *   notes: string[]}} Answer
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

export function hasToken() {
  return sessionStorage.getItem(TOKEN_KEY) !== null;
}

/** @param {string} path @param {number} timeout @param {RequestInit} [options] @returns {Promise<unknown>} */
async function call(path, timeout, options) {
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(TOKEN_KEY)}` } : undefined;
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

/** @param {string} program @param {string} patterns */
export async function query(program, patterns) {
  const path = `programs/${encodeURIComponent(program)}/query?limit=${QUERY_ROWS}`;
  return /** @type {Answer} */ (await call(path, QUERY_TIMEOUT_MS, { method: "POST", body: patterns }));
}
