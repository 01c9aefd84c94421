// Asks the peer once a second while the page is in sight, and hands its answer to the panels.

import * as api from "./api.js";
import { aim } from "./asking.js";
import { showCharts } from "./charts.js";
import { byId, fill, isHeld, release, say } from "./dom.js";
import { openEditor } from "./editor.js";
import { showGraph } from "./graph.js";
import { showMesh, showOutage, showProgram, showWelcome } from "./panels.js";
import { showPeers } from "./peers.js";
import "./query.js";
import { keepMeasured, measure } from "./rules.js";

const POLL_MS = 1_000;
const UNAUTHORIZED = 401;

const chooser = /** @type {HTMLSelectElement} */ (byId("program"));
const token = /** @type {HTMLInputElement} */ (byId("token"));
/** @type {api.Overview | undefined} */
let latest;
let [timer, isAsking] = [0, false];
/** The program that the page is about. */
let subject = "";
/** When that last got new rules, as far as this peer has seen. @type {number | undefined} */
let revised;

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
  byId("link").textContent = text;
  byId("link").className = `badge ${tone}`;
  byId("main").classList.toggle("stale", tone === "bad");
}

/** Leaves nothing of the program before on the page. @param {api.Program | undefined} program */
function turnTo(program) {
  subject = program?.name ?? "";
  release();
  aim(subject);
  if (!program?.deployed) return;
  openEditor(subject);
  measure();
}

function draw() {
  if (!latest) return;
  const { status, program } = latest;
  const [names, totals] = [status.programs.map((it) => it.name).sort(), status.programs.find((it) => it.name === program?.name)];
  const isOther = (totals?.name ?? "") !== subject;
  const change = latest.events.filter((it) => it.program === totals?.name && /^program_(changed|deployed)$/.test(it.event));
  const newest = change.length ? Math.max(...change.map((it) => it.at)) : undefined;
  if (isOther) turnTo(totals);
  else if (totals?.deployed && newest !== undefined && newest !== revised) {
    measure();
    openEditor(subject, true);
  }
  revised = newest;
  fill("program", names, () => names.map((name) => new Option(name)));
  if (isOther || document.activeElement !== chooser) chooser.value = subject;
  byId("chooser").hidden = !names.length;
  byId("welcome").hidden = names.length > 0;
  byId("missing").hidden = !!totals || !wanted();
  say("missing", `No program is named “${wanted()}”.${names.length ? " Choose one above." : ""}`);
  document.body.classList.toggle("without-program", !totals);
  document.body.classList.toggle("without-history", !totals?.deployed);
  document.title = totals ? `${subject} · rete` : "rete";
  showPeers(latest, draw);
  showWelcome(api.token());
  if (!program || !totals) return;
  showCharts(latest.at, program, totals);
  showProgram(program, status);
  showGraph(latest, program);
  if (totals.deployed) keepMeasured(program.records);
}

/** @param {api.Overview} overview */
function accept(overview) {
  latest = overview;
  [byId("login").hidden, byId("main").hidden] = [true, false];
  // A deployed program goes in the URL, so that Back returns to it, and another cannot take its place unnoticed.
  const shown = overview.status.programs.find((it) => it.name === overview.program?.name);
  if (shown?.deployed && !wanted()) history.replaceState(null, "", `#${new URLSearchParams({ program: shown.name })}`);
  draw();
  showMesh(overview);
  if (isHeld()) showLink("paused where you are reading", "warn");
  else showLink("live", "good");
}

/** @param {unknown} error */
function refuse(error) {
  if (error instanceof api.Refusal && error.status === UNAUTHORIZED) {
    [byId("login").hidden, byId("main").hidden] = [false, true];
    showLink("locked", "warn");
    say("refusal", api.token() !== null ? "That is not its token." : "");
    token.focus();
  } else {
    showLink("offline", "bad");
    showOutage(
      error instanceof api.Refusal ? `This peer says: ${error.message}.` : "This peer does not answer.",
      latest?.status,
    );
  }
}

async function poll() {
  clearTimeout(timer);
  signIn();
  if (isAsking || document.hidden) return;
  isAsking = true;
  const name = wanted();
  let isStale = false;
  try {
    await api.overview(name).then((overview) => (isStale = name !== wanted()) || accept(overview), refuse);
  } finally {
    isAsking = false;
    if (byId("login").hidden) timer = setTimeout(poll, isStale ? 0 : POLL_MS);
  }
}

for (const button of document.querySelectorAll("nav button")) {
  button.addEventListener("click", () => {
    const heading = byId(button.getAttribute("data-to") ?? "");
    heading.scrollIntoView();
    heading.focus();
  });
}
byId("range").addEventListener("change", draw);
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
