/** Decides which ranks the timeline lists, in what order, and how tall each row is. */

import { numbersOption, option } from "./address.js";

export const LANE_PX = 17;
const FULL_ROW_PX = 32;
/** Rows shrink to fit the window, but not below this unless all ranks are asked to fit. */
const THIN_ROW_PX = 14;
const THINNEST_ROW_PX = 0.25;
const MOST_TALL_CULPRITS = 8;

/**
 * @typedef {object} Row
 * @property {number} rank
 * @property {Api.OutlineRank | undefined} captured It is undefined for a rank that gave no data.
 * @property {boolean} marked
 * @property {string[] | undefined} lanes The names of the lanes below it, if it is unfolded.
 * @property {number} top
 * @property {number} bandPx The height of its compute and communication, without any lanes.
 * @property {number} bottom
 */

/**
 * Returns the rows from top to bottom. The ranks that the address marks come first, at their full height.
 * @param {import("./timeline-data.js").TimelineData} data
 * @param {number} heightPx The room that there is without scrolling.
 * @returns {Row[]}
 */
export function layOut({ outline, collective, laneNames, culprits = new Set() }, heightPx) {
  const captured = new Map(outline.ranks.map((found) => [found.rank, found]));
  const marked = numbersOption("mark");
  const unfolded = numbersOption("unfold");
  const prominent = new Set([...marked, ...numbersOption("top")]);
  const inOrder = [...captured.keys(), ...culprits].sort((a, b) => a - b);
  const members = option("rows") === "members" ? (collective?.members ?? []).map(({ rank }) => rank) : [];
  const ranks = [...new Set([...prominent, ...members.filter((rank) => captured.has(rank)), ...inOrder])];
  const tall = new Set([...prominent, ...[...culprits].slice(0, MOST_TALL_CULPRITS)]);
  const room = (heightPx - tall.size * FULL_ROW_PX) / Math.max(ranks.length - tall.size, 1);
  let usualPx = Math.min(Math.max(room, THINNEST_ROW_PX), FULL_ROW_PX);
  if (option("rows") !== "fit" || room > THIN_ROW_PX) {
    usualPx = Math.max(Math.floor(usualPx), THIN_ROW_PX);
  }

  let top = 0;
  return ranks.map((rank) => {
    const isUnfolded = unfolded.includes(rank) && captured.has(rank);
    const lanes = isUnfolded ? (laneNames.get(rank) ?? []) : undefined;
    const bandPx = isUnfolded || tall.has(rank) ? FULL_ROW_PX : usualPx;
    const bottom = top + bandPx + (lanes?.length ?? 0) * LANE_PX;
    const row = {
      rank,
      captured: captured.get(rank),
      marked: marked.includes(rank) || culprits.has(rank),
      lanes,
      top,
      bandPx,
      bottom,
    };
    top = bottom;
    return row;
  });
}

/** @typedef {{lane: Api.Lane, top: number, height: number}} Band */

/** In a row thinner than this, compute is drawn over communication, so that only what is exposed shows. */
const LEAST_SPLIT_PX = 8;

/**
 * Returns where each lane of a row lies, in the order of drawing.
 * @param {Row} row
 * @param {Api.RankPicture} picture
 * @returns {Band[]}
 */
export function bandsOf({ top, bandPx, lanes }, { compute, communication, details }) {
  if (bandPx < LEAST_SPLIT_PX) {
    return [communication, compute].map((lane) => ({ lane, top, height: bandPx }));
  }
  const height = Math.floor((bandPx - 3) / 2);
  const below = lanes ? details : [];
  return [
    { lane: compute, top: top + 1, height },
    { lane: communication, top: top + 1 + height, height },
    ...below.map((lane, index) => ({ lane, top: top + bandPx + index * LANE_PX, height: LANE_PX - 2 })),
  ];
}
