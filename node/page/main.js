// Asks the peer once a second while the page is in sight, and hands its answer to the panels.

import * as api from "./api.js";
import { showCharts } from "./charts.js";
import { byId, fill, say } from "./dom.js";
import { showGraph } from "./graph.js";
import { showMesh, showOutage, showProgram } from "./panels.js";
import { showPeers } from "./peers.js";
import { aimQuery } from "./query.js";

const POLL_MS = 1_000;
const UNAUTHORIZED = 401;

const chooser = /** @type {HTMLSelectElement} */ (byId("program"));
const token = /** @type {HTMLInputElement} */ (byId("token"));
/** @type {api.Overview | undefined} */
let latest;
let [timer, isAsking] = [0, false];

/** The program in the URL, so that a link or a reload keeps it. */
function wanted() {
  return new URLSearchParams(location.hash.slice(1)).get("program") ?? "";
}

/** Takes the token from a link of `rete dashboard`, and out of the address bar and the tab's history. */
function signIn() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const given = fields.get("token");
  if (given === null) return;
  api.keepToken(given);
  fields.delete("token");
  history.replaceState(null, "", String(fields) ? `#${fields}` : location.pathname);
}

/** @param {string} text @param {string} tone */
function showLink(text, tone) {
  say("link", text);
  byId("link").className = `badge ${tone}`;
  byId("main").classList.toggle("stale", tone === "bad");
}

function draw() {
  if (!latest) return;
  const { status, program } = latest;
  const names = status.programs.map((it) => it.name).sort();
  fill("program", names, () => names.map((name) => new Option(name)));
  if (document.activeElement !== chooser) chooser.value = program?.name ?? "";
  byId("chooser").hidden = !names.length;
  byId("main").classList.toggle("without-program", !program);
  document.title = program ? `${program.name} · rete` : "rete";
  showPeers(latest, draw);
  if (!program) return say("suggestion", `rete deploy rules.clp --name main --peer ${location.origin}`);
  showCharts(latest.at, program);
  showProgram(program, status);
  showGraph(latest, program);
  aimQuery(program.name);
}

/** @param {api.Overview} overview */
function accept(overview) {
  latest = overview;
  [byId("login").hidden, byId("main").hidden] = [true, false];
  showLink("live", "good");
  draw();
  showMesh(overview);
}

/** @param {unknown} error */
function refuse(error) {
  if (error instanceof api.Refusal && error.status === UNAUTHORIZED) {
    [byId("login").hidden, byId("main").hidden] = [false, true];
    showLink("locked", "warn");
    say("refusal", api.hasToken() ? "That is not its token." : "");
    token.focus();
  } else {
    showLink("offline", "bad");
    showOutage(
      error instanceof api.Refusal ? `This peer says: ${error.message}.` : "This peer does not answer.",
      latest?.status,
    );
  }
}

/** The program that was chosen or shown before, or the first if that has gone. */
async function ask() {
  const overview = await api.overview(wanted() || (latest?.program?.name ?? ""));
  return !overview.program && overview.status.programs.length ? api.overview("") : overview;
}

async function poll() {
  clearTimeout(timer);
  signIn();
  if (isAsking || document.hidden) return;
  isAsking = true;
  try {
    await ask().then(accept, refuse);
  } finally {
    isAsking = false;
    if (byId("login").hidden) timer = setTimeout(poll, POLL_MS);
  }
}

chooser.addEventListener("change", () => (location.hash = String(new URLSearchParams({ program: chooser.value }))));
byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  api.keepToken(token.value.trim());
  token.value = "";
  void poll();
});
addEventListener("hashchange", poll);
addEventListener("resize", draw);
document.addEventListener("visibilitychange", poll);
void poll();
