// The plots. The peers have the last hour in steps of ten seconds, and the page adds a sample each second.

import * as api from "./api.js";
import { byId, fill, html, say, svg } from "./dom.js";
import { amount, count, duration } from "./format.js";

/** @typedef {{label: string, style: string, pick: (point: api.Point) => ?number}} Series */

const SHORTEST_MS = 30_000;
/** For how long the page's own samples are kept, and how often the older ones are asked for. */
const OWN_MS = 120_000;
const TREND_EVERY_MS = 10_000;
/** What one of the older samples covers, up to its time. */
const STEP_MS = 10_000;
/** A line is broken where samples are further apart, as when no peer ran. */
const GAP_MS = 25_000;
const MARGIN = { left: 48, right: 2, top: 8, bottom: 18 };

/** The ids of its figures and its chart, the format, and the lowest top of its scale.
 * @type {{ids: [string, string], format: (value: ?number) => string, least: number, series: Series[]}[]} */
const PLOTS = [
  {
    ids: ["rates", "throughput"],
    format: amount,
    least: 10,
    series: [
      { label: "records/s", style: "first", pick: ({ rates }) => rates.records },
      { label: "firings/s", style: "second", pick: ({ rates }) => rates.firings },
      { label: "output/s", style: "third", pick: ({ rates }) => rates.items },
    ],
  },
  {
    ids: ["quantiles", "latency"],
    format: duration,
    least: 0.002,
    series: [
      { label: "median", style: "first", pick: ({ rates }) => rates.latency_p50 },
      { label: "99th percentile", style: "second", pick: ({ rates }) => rates.latency_p99 },
    ],
  },
  {
    ids: ["fault-rates", "fault-chart"],
    format: amount,
    least: 1,
    series: [
      { label: "late/s", style: "first", pick: ({ rates }) => rates.late },
      { label: "rejected/s", style: "second", pick: ({ rates }) => rates.rejects },
      { label: "errors/s", style: "third", pick: ({ rates }) => rates.errors },
    ],
  },
  {
    ids: ["backlog", "backlog-chart"],
    format: amount,
    least: 10,
    series: [
      { label: "behind", style: "first", pick: (point) => point.lag },
      { label: "dead letters", style: "second", pick: (point) => point.dead_letters },
    ],
  },
];

const range = /** @type {HTMLSelectElement} */ (byId("range"));
/** @type {{name: string, own: api.Point[], older: api.Point[], asked: number}} */
let known = { name: "", own: [], older: [], asked: -Infinity };
/** Those that are drawn. @type {api.Point[]} */
let samples = [];

/** @param {number} at @param {api.Detail} program @param {api.Program | undefined} totals */
export function showCharts(at, { name, rates, records }, totals) {
  if (name !== known.name) known = { name, own: [], older: [], asked: -Infinity };
  if (Math.abs(at - known.asked) > TREND_EVERY_MS) {
    const asking = Object.assign(known, { asked: at });
    void api.trend(name).then((older) => (asking.older = older), () => {});
  }
  const lag = [...(totals?.inputs ?? []), ...(totals?.sinks ?? [])].reduce((sum, it) => sum + (it.behind ?? 0), 0);
  const now = rates && { at, rates, lag, dead_letters: totals?.dead_letters ?? 0 };
  // After the tab was hidden, the peers know better what has happened.
  const own = at - (known.own.at(-1)?.at ?? at) > GAP_MS ? [] : known.own;
  known.own = [...own.filter((it) => at - it.at <= OWN_MS && it.at < at), ...(now ? [now] : [])];
  const older = known.older.filter((it) => it.at < (known.own[0]?.at ?? at) + STEP_MS);
  const newer = known.own.filter((it) => it.at > (older.at(-1)?.at ?? 0));
  samples = [...older, ...newer].filter((it) => at - it.at <= 1000 * Number(range.value));
  say("records", records === null ? "" : `${count(records, "record")} in all`);
  for (const { ids, format, least, series } of PLOTS) {
    const values = series.map(({ pick }) => format(now && pick(now)));
    fill(ids[0], values, () =>
      series.map(({ label, style }, index) => html("div", style, html("dt", "", label), html("dd", "", values[index]))),
    );
    draw(byId(ids[1]), series, at, format, least);
  }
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
  for (const point of samples) {
    const [at, value] = [point.at, pick(point)];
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
  const top = roundUp(Math.max(least, ...series.flatMap(({ pick }) => samples.map((point) => pick(point) ?? 0))));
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
    svg("text", { x: left, y: height - 3 }, span < OWN_MS ? `${Math.round(span / 1000)} s ago` : `${Math.round(span / 60_000)} min ago`),
    svg("text", { x: right, y: height - 3, "text-anchor": "end" }, "now"),
  );
}
