/** Writes numbers as people read them. */

export const UNKNOWN = "–";
const SECONDS_IN_A_MINUTE = 60;
const SECONDS_IN_AN_HOUR = 3600;

/** @typedef {number | null | undefined} Amount */

/** @param {Amount} nanoseconds */
export function showTime(nanoseconds) {
  return scaled(nanoseconds, ["ns", "µs", "ms", "s"]);
}

/** @param {Amount} bytes */
export function showSize(bytes) {
  return scaled(bytes, ["B", "kB", "MB", "GB", "TB"]);
}

/** @param {Amount} number */
export function showNumber(number) {
  return number?.toLocaleString("en") ?? UNKNOWN;
}

/**
 * Writes 0.123 as `12%`, and a share below a tenth with one decimal.
 * @param {Amount} share
 */
export function showShare(share) {
  if (typeof share !== "number") {
    return UNKNOWN;
  }
  const decimals = share !== 0 && Math.abs(share) < 0.0995 ? 1 : 0;
  return `${(share * 100).toFixed(decimals)}%`;
}

/**
 * Writes a wait as `45 s`, `9 min 30 s` or `2 h 5 min`.
 * @param {number} seconds
 */
export function showSeconds(seconds) {
  const whole = Math.round(seconds);
  const hours = Math.floor(whole / SECONDS_IN_AN_HOUR);
  const minutes = Math.floor((whole % SECONDS_IN_AN_HOUR) / SECONDS_IN_A_MINUTE);
  const rest = whole % SECONDS_IN_A_MINUTE;
  const parts = [hours && `${hours} h`, minutes && `${minutes} min`, !hours && rest && `${rest} s`];
  return parts.filter(Boolean).join(" ") || "0 s";
}

/** @param {number} secondsSinceEpoch */
export function showDate(secondsSinceEpoch) {
  return new Date(secondsSinceEpoch * 1000).toLocaleString("en-GB", {
    dateStyle: "medium",
    timeStyle: "medium",
  });
}

/**
 * Writes `1 node` or `2 nodes`.
 * @param {number} number
 * @param {string} noun
 */
export function count(number, noun) {
  return `${showNumber(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/**
 * Writes 0, 1, 2, 3 and 6 as `0-3,6`.
 * @param {number[]} numbers
 */
export function foldNumbers(numbers) {
  /** @type {{first: number, last: number}[]} */
  const runs = [];
  for (const number of numbers.toSorted((a, b) => a - b)) {
    const latest = runs.at(-1);
    if (latest?.last === number - 1) {
      latest.last = number;
    } else {
      runs.push({ first: number, last: number });
    }
  }
  return runs.map(({ first, last }) => (first === last ? `${first}` : `${first}-${last}`)).join(",");
}

/**
 * Writes `rank 3` or `ranks 0-7`.
 * @param {number[]} ranks
 */
export function showRanks(ranks) {
  return `${ranks.length === 1 ? "rank" : "ranks"} ${foldNumbers(ranks)}`;
}

/**
 * Writes a long list as its first few names and a count of the rest.
 * @param {string[]} names
 */
export function showNames(names, most = 6) {
  if (names.length <= most) {
    return names.join(", ");
  }
  return `${names.slice(0, most - 1).join(", ")} and ${names.length - most + 1} more`;
}

/**
 * Begins a clause of the server's with a capital and ends it with a full stop.
 * @param {string} clause
 */
export function sentence(clause) {
  // A first word with a digit or an underscore is somebody's name, whose case matters.
  const opening = clause.replace(/^[a-z]+(?=[ ,:])/, (word) => word.charAt(0).toUpperCase() + word.slice(1));
  return /[.?]$/.test(opening) ? opening : `${opening}.`;
}

/**
 * @param {Amount} value
 * @param {string[]} units Each is a thousand times the one before.
 */
function scaled(value, units) {
  if (typeof value !== "number") {
    return UNKNOWN;
  }
  let power = 0;
  while (power < units.length - 1 && Math.abs(value) >= 1000 ** (power + 1)) {
    power += 1;
  }
  const amount = value / 1000 ** power;
  const decimals = Math.abs(amount) < 10 ? 2 : 1;
  return `${amount.toFixed(power === 0 ? 0 : decimals)} ${units[power]}`;
}
