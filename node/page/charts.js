// Throughput and latency since the page was opened.

import { byId, fill, html, say, svg } from "./dom.js";
import { amount, count, duration } from "./format.js";

/**
 * @typedef {import("./api.js").Rates} Rates
 * @typedef {{label: string, style: string, pick: (rates: Rates) => ?number}} Series
 */

const SHORTEST_MS = 30_000;
const LONGEST_MS = 300_000;
const MOST_SAMPLES = 600;
/** A line is broken where samples are further apart, as when the tab was hidden. */
const GAP_MS = 5_000;
const MARGIN = { left: 48, right: 2, top: 8, bottom: 18 };

/** @type {Series[]} */
const THROUGHPUT = [
  { label: "records/s", style: "first", pick: (rates) => rates.records },
  { label: "firings/s", style: "second", pick: (rates) => rates.firings },
  { label: "output/s", style: "third", pick: (rates) => rates.items },
];
/** @type {Series[]} */
const LATENCY = [
  { label: "median", style: "first", pick: (rates) => rates.latency_p50 },
  { label: "99th percentile", style: "second", pick: (rates) => rates.latency_p99 },
];

/** @type {{at: number, rates: Rates}[]} */
let samples = [];
let sampled = "";

/** @param {number} at @param {import("./api.js").Detail} program */
export function showCharts(at, { name, rates, records }) {
  if (name !== sampled) [samples, sampled] = [[], name];
  if (rates && samples.at(-1)?.at !== at) samples.push({ at, rates });
  samples = samples.filter((sample) => at - sample.at <= LONGEST_MS && sample.at <= at).slice(-MOST_SAMPLES);
  if (records !== null) say("records", `${count(records, "record")} in all`);
  showFigures("rates", THROUGHPUT, rates, amount);
  showFigures("quantiles", LATENCY, rates, duration);
  draw(byId("throughput"), THROUGHPUT, at, amount, 10);
  draw(byId("latency"), LATENCY, at, duration, 0.002);
}

/** @param {string} id @param {Series[]} series @param {?Rates} rates @param {(value: ?number) => string} format */
function showFigures(id, series, rates, format) {
  fill(id, rates, () =>
    series.map(({ label, style, pick }) =>
      html("div", style, html("dt", "", label), html("dd", "", format(rates && pick(rates)))),
    ),
  );
}

/** A round number that is at least `value`, and whose half is round too. @param {number} value */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 1.2, 1.6, 2, 3, 4, 5, 6, 8].find((step) => step * power >= value) ?? 10);
}

/** The stretches of a series without a gap, as pairs of time and value. @param {Series} series */
function stretches({ pick }) {
  /** @type {[number, number][][]} */
  const all = [];
  let last = -Infinity;
  for (const { at, rates } of samples) {
    const value = pick(rates);
    if (value === null) continue;
    if (at - last > GAP_MS) all.push([]);
    all[all.length - 1].push([at, value]);
    last = at;
  }
  return all;
}

/**
 * @param {Element} chart @param {Series[]} series @param {number} now
 * @param {(value: number) => string} format @param {number} least The lowest top of the scale.
 */
function draw(chart, series, now, format, least) {
  const { width, height } = chart.getBoundingClientRect();
  const [left, right, bottom] = [MARGIN.left, width - MARGIN.right, height - MARGIN.bottom];
  const span = Math.max(SHORTEST_MS, now - (samples[0]?.at ?? now));
  const top = roundUp(Math.max(least, ...series.flatMap(({ pick }) => samples.map(({ rates }) => pick(rates) ?? 0))));
  const x = (/** @type {number} */ at) => (right - ((now - at) / span) * (right - left)).toFixed(1);
  const y = (/** @type {number} */ value) => (bottom - (value / top) * (bottom - MARGIN.top)).toFixed(1);

  const scale = [0, top / 2, top].flatMap((value) => [
    svg("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
    svg("text", { x: left - 6, y: y(value), dy: "0.32em", "text-anchor": "end" }, value ? format(value) : "0"),
  ]);
  const lines = series.flatMap((one, index) =>
    stretches(one).flatMap((points) => {
      const path = `M${points.map(([at, value]) => `${x(at)},${y(value)}`).join("L")}h0`;
      const line = svg("path", {
        class: `line ${one.style}${points.length > 1 ? "" : " dot"}`,
        d: path,
        "data-samples": points.length,
      });
      const area = svg("path", { class: `area ${one.style}`, d: `${path}V${bottom}H${x(points[0][0])}Z` });
      return index === 0 ? [area, line] : [line];
    }),
  );
  chart.replaceChildren(
    ...scale,
    ...lines,
    svg("text", { x: left, y: height - 3 }, `${Math.round(span / 1000)} s ago`),
    svg("text", { x: right, y: height - 3, "text-anchor": "end" }, "now"),
  );
}
