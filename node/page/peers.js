// The list of peers, and the colour and the mark by which each is known all over the page.

import { bar, byId, fill, html, say } from "./dom.js";
import { bytes, count, percent } from "./format.js";

const HUES = [262, 170, 55, 345, 305, 130, 220, 90];
/** Successive multiples of it never fall close together. */
const GOLDEN_ANGLE = 137.5;
/** With more peers, each gets one short line. */
const MOST_IN_FULL = 6;
/** More than a mesh can remember. Beyond it, the numbers of peers that have gone are used again. */
const MOST_NUMBERS = 256;

/** In order of first sight, so that a newcomer changes no colour. @type {Map<string, number>} */
const numbers = new Map();
/** The peer whose actors stand out, if any. */
let picked = "";

/** @param {string} name */
function numberOf(name) {
  if (!numbers.has(name)) numbers.set(name, numbers.size);
  return numbers.get(name) ?? 0;
}

/** @param {string} name */
export function colourOf(name) {
  const number = numberOf(name);
  const lightness = number < HUES.length ? 0.58 : 0.46 + 0.08 * (number % 3);
  return `oklch(${lightness} 0.14 ${HUES[number] ?? (number * GOLDEN_ANGLE) % 360})`;
}

/** Colours alone cannot tell many peers apart. @param {string} name */
export function markOf(name) {
  return name.length <= 2 && !/^\d/.test(name) ? name : String(numberOf(name) + 1);
}

/** @param {string} name */
export function swatch(name) {
  const element = html("span", "swatch", markOf(name));
  element.style.setProperty("--peer", colourOf(name));
  element.title = name;
  return element;
}

/** Whether another peer than this one has been picked. @param {string} name */
export function isDimmed(name) {
  return picked !== "" && picked !== name;
}

/** @param {import("./api.js").Overview} overview @param {() => void} redraw */
export function showPeers({ status, loads }, redraw) {
  if (numbers.size > MOST_NUMBERS) numbers.clear();
  if (!status.peers.some((peer) => peer.name === picked)) picked = "";
  // The buttons outlive their contents, so that they keep the focus.
  fill(
    "peers",
    status.peers.map((peer) => peer.name),
    () =>
      status.peers.map(({ name }) => {
        const button = html("button", "peer");
        button.dataset.peer = name;
        button.addEventListener("click", () => {
          picked = picked === name ? "" : name;
          redraw();
        });
        return button;
      }),
  );
  byId("peers").classList.toggle("many", status.peers.length > MOST_IN_FULL);
  for (const button of byId("peers").querySelectorAll("button")) {
    const peer = status.peers.find((it) => it.name === button.dataset.peer);
    if (peer)
      showPeer(
        button,
        peer,
        status,
        loads.find((it) => it.peer === peer.name),
      );
  }
  const alive = status.peers.filter((peer) => peer.alive).length;
  say(
    "peer-count",
    `${status.leader ? `${status.leader} leads` : "no leader"} · ${alive} of ${status.peers.length} alive`,
  );
}

/**
 * @param {HTMLElement} button @param {import("./api.js").Peer} peer @param {import("./api.js").Status} status
 * @param {import("./api.js").Overview["loads"][number] | undefined} load
 */
function showPeer(button, peer, status, load) {
  const actors = status.actors.filter((actor) => actor.peer === peer.name).length;
  const facts = [
    count(actors, "actor"),
    count(peer.threads, "thread"),
    load && bytes(load.bytes),
    peer.voter && "voter",
    peer.transient && "transient",
    peer.relayed && "through a relay",
  ];
  const details = facts.filter(Boolean).join(" · ");
  const name = html(
    "span",
    "name",
    html("b", "", peer.name),
    peer.name === status.leader && html("span", "badge accent", "leader"),
    !peer.alive && html("span", "badge bad", peer.stopping ? "stopped" : "lost"),
    peer.alive && peer.stopping && html("span", "badge warn", "stopping"),
    peer.alive && !load && html("span", "badge warn", "silent"),
    peer.leaving && html("span", "badge warn", "leaving"),
  );
  button.style.setProperty("--peer", colourOf(peer.name));
  button.classList.toggle("lost", !peer.alive);
  button.setAttribute("aria-pressed", String(peer.name === picked));
  button.title = `${peer.name}: ${details}. Click to pick out its actors.`;
  const busy = load?.busy ?? null;
  button.replaceChildren(
    swatch(peer.name),
    name,
    html("span", "load", percent(busy)),
    bar(busy ?? 0),
    html("small", "", details),
  );
}
