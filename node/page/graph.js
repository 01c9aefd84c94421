// The actor graph. The shards of a unit share a box and its edges, which keeps hundreds of actors readable.

import { byId, fill, html, say, svg } from "./dom.js";
import { amount, bytes, count, percent } from "./format.js";
import { colourOf, isDimmed, markOf, swatch } from "./peers.js";

/**
 * @typedef {import("./api.js").Actor} Actor
 * @typedef {import("./api.js").Detail} Detail
 */

/** Stages stand side by side if they fit, and none has more units than this. */
const MOST_IN_COLUMN = 5;
/** With more edges, only those of the unit under the pointer are drawn. */
const MOST_EDGES = 48;
const MOVE_SHOWN_MS = 8_000;
const MOST_MOVES = 3;
/** The keys that go from one actor of a box to the next. @type {Record<string, number>} */
const STEPS = { ArrowLeft: -1, ArrowRight: 1 };

/** By the index of the unit. @type {{box: HTMLElement, note: HTMLElement, cells: HTMLElement[]}[]} */
let boxes = [];
const edgeLayer = svg("svg", { class: "edges", "aria-hidden": "true" });
/** The indices of the unit and of its actor that were last pointed at, or -1. */
let pointed = { unit: -1, actor: -1 };
/** @type {?Detail} */
let shown = null;

/** @param {import("./api.js").Overview} overview @param {Detail} program */
export function showGraph({ at, moves, status }, program) {
  shown = program;
  const shape = program.units.map((unit) => [unit.name, unit.stage, unit.actors.length]);
  fill("graph", [program.name, shape], () => build(program));
  const own = moves.filter((move) => move.actor?.startsWith(`${program.name}/`));
  const recent = own.filter((move) => at - move.at < MOVE_SHOWN_MS);
  const moved = new Set(recent.map((move) => move.actor));
  const lost = new Set(status.peers.filter((peer) => !peer.alive).map((peer) => peer.name));
  program.units.forEach(({ actors }, unit) => {
    if (!boxes[unit]) return;
    boxes[unit].cells.forEach((cell, index) => {
      const actor = actors[index];
      if (!actor) return;
      paint(cell, actor);
      cell.classList.toggle("moved", moved.has(`${program.name}/${actor.name}`));
      cell.classList.toggle("lost", lost.has(actor.peer));
      cell.classList.toggle("slowest", program.hold.cause === "actor" && program.hold.actor === actor.name);
    });
    const records = program.units[unit].stage === 0 ? (program.rates?.records ?? 0) : 0;
    const rate = program.edges.reduce((sum, edge) => sum + (edge.to === unit ? edge.rate : 0), records);
    const busy = actors.reduce((sum, actor) => sum + (actor.busy ?? 0), 0);
    boxes[unit].note.textContent = rate ? `${amount(rate)}/s · ${percent(busy)}` : `${percent(busy)} busy`;
  });
  const actors = program.units.reduce((sum, unit) => sum + unit.actors.length, 0);
  say("actor-count", actors ? `${actors}, coloured by peer` : "");
  showMoves(recent.slice(0, MOST_MOVES), program.name);
  arrange(program);
  showPointed();
}

/** @param {Detail} program */
function build({ units }) {
  pointed = { unit: -1, actor: -1 };
  boxes = units.map(({ name, actors }, unit) => {
    const cells = actors.map(() => html("span", "actor"));
    const [grid, note] = [html("div", "shards", ...cells), html("small", "")];
    grid.style.setProperty(
      "--across",
      String(actors.length <= 4 ? actors.length : Math.ceil(Math.sqrt(2 * actors.length))),
    );
    const box = html("div", "unit", html("b", "", name), grid, note);
    box.tabIndex = 0;
    // What was last pointed at stays, as a finger leaves at once.
    const point = (/** @type {number} */ actor) => {
      pointed = { unit, actor };
      showPointed();
    };
    for (const type of ["pointerover", "click"]) {
      box.addEventListener(type, (event) => point(cells.findIndex((cell) => cell === event.target)));
    }
    box.addEventListener("focus", () => point(-1));
    box.addEventListener("keydown", (event) => {
      if (!(event.key in STEPS)) return;
      event.preventDefault();
      const last = pointed.unit === unit ? pointed.actor : -1;
      point(Math.max(-1, Math.min(cells.length - 1, last + STEPS[event.key])));
    });
    return { box, note, cells };
  });
  const stages = [...new Set(units.map((unit) => unit.stage))].sort((a, b) => a - b);
  const inStage = (/** @type {number} */ stage) => boxes.filter((_, at) => units[at].stage === stage);
  if (!units.length) return [html("p", "empty", "No actor is running.")];
  return [edgeLayer, ...stages.map((stage) => html("div", "stage", ...inStage(stage).map((it) => it.box)))];
}

/** @param {HTMLElement} cell @param {Actor} actor */
function paint(cell, actor) {
  Object.assign(cell.dataset, { actor: actor.name, peer: actor.peer });
  if (cell.textContent !== markOf(actor.peer)) cell.textContent = markOf(actor.peer);
  cell.style.setProperty("--peer", colourOf(actor.peer));
  cell.style.setProperty("--target", colourOf(actor.moving_to ?? actor.peer));
  cell.classList.toggle("moving", actor.moving_to !== null);
  cell.classList.toggle("dimmed", isDimmed(actor.peer));
}

/** @param {import("./api.js").MeshEvent[]} moves @param {string} program */
function showMoves(moves, program) {
  fill("moves", moves, () =>
    moves.map(({ actor = "", from = "", to = "" }) =>
      html("li", "", html("code", "", actor.slice(program.length + 1)), swatch(from), "→", swatch(to)),
    ),
  );
}

/** @param {Detail} program */
function arrange({ units }) {
  const graph = byId("graph");
  const stages = [...graph.querySelectorAll(".stage")];
  graph.classList.toggle("dense", units.length > MOST_EDGES / 2);
  graph.classList.toggle(
    "across",
    stages.every((stage) => stage.childElementCount <= MOST_IN_COLUMN),
  );
  edgeLayer.replaceChildren();
  if (graph.scrollWidth > graph.clientWidth) graph.classList.remove("across");
}

function showPointed() {
  if (!shown) return;
  const unit = shown.units[pointed.unit];
  const actor = unit?.actors[pointed.actor];
  const chosen = boxes[pointed.unit]?.cells[pointed.actor];
  for (const cell of boxes.flatMap((it) => it.cells)) cell.classList.toggle("chosen", cell === chosen);
  if (actor) {
    const place = actor.moving_to ? `moving from ${actor.peer} to ${actor.moving_to}` : `on ${actor.peer}`;
    const size = actor.facts === null ? "not running" : `${count(actor.facts, "fact")} in ${bytes(actor.bytes ?? 0)}`;
    say("pointed", `${actor.name} ${place} · ${percent(actor.busy)} of a thread · ${size}`);
  } else if (unit?.rules.length) {
    say("pointed", `${count(unit.rules.length, "rule")}: ${unit.rules.join(", ")}`);
  } else {
    say("pointed", "Point at a box or an actor for more. In a box, ← and → go through its actors.");
  }
  drawEdges(shown);
}

/** @param {Detail} program */
function drawEdges({ edges, units }) {
  const graph = byId("graph");
  const origin = graph.getBoundingClientRect();
  const isAcross = graph.classList.contains("across");
  // Geometry is in pairs of a distance along the flow and one across it.
  const places = boxes.map(({ box }) => {
    const { left, top, width, height } = box.getBoundingClientRect();
    const [x, y] = [left - origin.left + graph.scrollLeft, top - origin.top + graph.scrollTop];
    const [start, length, side, breadth] = isAcross ? [x, width, y, height] : [y, height, x, width];
    return { start, end: start + length, side, middle: side + breadth / 2, far: side + breadth };
  });
  const point = (/** @type {number} */ along, /** @type {number} */ across) =>
    isAcross ? `${along},${across}` : `${across},${along}`;
  const curve = (/** @type {number[]} */ [a, b], /** @type {number[]} */ [c, d]) =>
    `C${point((a + c) / 2, b)} ${point((a + c) / 2, d)} ${point(c, d)}`;
  const isPointed = (/** @type {import("./api.js").Edge} */ edge) => [edge.from, edge.to].includes(pointed.unit);
  const fastest = Math.max(1, ...edges.map((edge) => edge.rate));
  const drawn = edges.filter(
    (edge) => places[edge.from] && places[edge.to] && (edges.length <= MOST_EDGES || isPointed(edge)),
  );
  const paths = drawn.map((edge, index) => {
    const [from, to] = [places[edge.from], places[edge.to]];
    const [first, last] = [
      [from.end, from.middle],
      [to.start - 6, to.middle],
    ];
    const isBetween = (/** @type {number} */ stage) => units[edge.from].stage < stage && stage < units[edge.to].stage;
    const between = places.filter((_, at) => units[at] && isBetween(units[at].stage));
    let path = curve(first, last);
    if (between.length && edges.length <= MOST_EDGES) {
      // An edge that skips stages goes round their boxes, on the side that it is nearer to.
      const [near, far] = [Math.min(...between.map((it) => it.side)), Math.max(...between.map((it) => it.far))];
      const room = 8 + 5 * (index % 3);
      const lane = from.middle + to.middle < near + far - 1 ? near - room : far + room;
      const [enter, leave] = [Math.min(...between.map((it) => it.start)), Math.max(...between.map((it) => it.end))];
      path = `${curve(first, [enter, lane])}L${point(leave, lane)}${curve([leave, lane], last)}`;
    }
    return svg("path", {
      d: `M${point(from.end, from.middle)}${path}`,
      class: isPointed(edge) ? "pointed" : edge.rate ? "flowing" : "",
      "stroke-width": 1.25 + 3 * Math.sqrt(edge.rate / fastest),
    });
  });
  const arrows = [...new Set(drawn.map((edge) => edge.to))].map((unit) => {
    const { start, middle } = places[unit];
    return svg("polygon", {
      points: [point(start, middle), point(start - 7, middle - 4.5), point(start - 7, middle + 4.5)].join(" "),
    });
  });
  edgeLayer.replaceChildren(...paths, ...arrows);
}
