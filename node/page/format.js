// Numbers and times for reading at a glance.

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const ROUGH = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
/** Smaller event times, before 1973, are taken for plain seconds. */
const EARLIEST_DATE = 1e8;
export const UNKNOWN = "–";

/** @param {?number} value */
export function amount(value) {
  return value === null ? UNKNOWN : COMPACT.format(value).replace("K", "k");
}

/** @param {number} value @param {string} one @param {string} [many] */
export function count(value, one, many = `${one}s`) {
  return `${value.toLocaleString("en")} ${value === 1 ? one : many}`;
}

/** @param {?number} part */
export function percent(part) {
  return part === null ? UNKNOWN : `${Math.round(100 * part)}%`;
}

/** @param {number} value */
export function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, value)) / 10));
  return `${ROUGH.format(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {?number} seconds */
export function duration(seconds) {
  if (seconds === null) return UNKNOWN;
  if (seconds < 1) return `${ROUGH.format(1000 * seconds)} ms`;
  const [unit, size] = Object.entries({ d: 86_400, h: 3_600, min: 60 }).find((it) => seconds >= 2 * it[1]) ?? ["s", 1];
  return `${ROUGH.format(seconds / size)} ${unit}`;
}

/** @param {number} milliseconds since 1970 */
export function timeOfDay(milliseconds) {
  return new Date(milliseconds).toLocaleTimeString("en-GB");
}

/** @param {?number} seconds */
export function eventTime(seconds) {
  if (seconds === null) return UNKNOWN;
  if (Math.abs(seconds) < EARLIEST_DATE) return `${seconds.toLocaleString("en", { maximumFractionDigits: 3 })} s`;
  return new Date(1000 * seconds).toISOString().slice(0, 19).replace("T", " ");
}
