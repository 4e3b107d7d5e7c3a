/** What limits a capture: why it is not complete, who is away, and what could not be decoded. */

import { box, element } from "./dom.js";
import { count, sentence, showNames, showNumber, showSize } from "./format.js";

const MOST_CAUSES = 2;

/**
 * Each warning gives its reason and its fix, and folds the files away.
 * @param {Api.CaptureStatus} status
 */
export function warningsOf(status) {
  return [offlineNodes(status), ...status.reasons.map(reasonNotice), undecodedNotice(status)];
}

/** @param {Api.CaptureStatus} status */
function offlineNodes(status) {
  const away = status.nodes.filter((node) => node.activity === "offline").map((node) => node.node);
  const consequence = "What it has not sent arrives when it returns.";
  return (
    away.length > 0 && box("notice", element("strong", {}, `Offline: ${showNames(away)}. `), consequence)
  );
}

/** @param {Api.Reason} reason */
function reasonNotice(reason) {
  return box(
    reason.verdict === "incomplete" ? "notice bad" : "notice",
    element("strong", {}, reason.nodes ? `${reason.nodes}: ${reason.cause}.` : sentence(reason.cause)),
    reason.fix && ` ${sentence(reason.fix)}`,
    places(reason.cause, reason.problems, reason.count),
  );
}

/** @param {Api.CaptureStatus} status */
function undecodedNotice({ undecoded, undecoded_bytes }) {
  if (undecoded_bytes === 0 && undecoded.length === 0) {
    return null;
  }
  const causes = [...new Set(undecoded.map((problem) => problem.cause))];
  return box(
    "notice undecoded",
    element("strong", {}, `${showSize(undecoded_bytes)} could not be decoded, and is not in these results. `),
    causes.slice(0, MOST_CAUSES).map((cause) => `${sentence(cause)} `),
    places("undecoded", undecoded, undecoded.length, causes.length > 1),
  );
}

/**
 * @param {string} name
 * @param {Api.Problem[]} problems
 * @param {number} total
 */
function places(name, problems, total, withCauses = false) {
  const located = problems.filter((problem) => problem.source);
  const items = located.map((problem) =>
    element("li", {}, placeOf(problem), withCauses && `: ${problem.cause}`),
  );
  const rest =
    total > problems.length && element("li", {}, `and ${showNumber(total - problems.length)} more`);
  const summary = element("summary", {}, count(total, "place"));
  return located.length > 0 && element("details", { name }, summary, element("ul", {}, items, rest));
}

/** @param {Api.Problem} problem */
function placeOf({ node, source, start, end }) {
  const range = start === null ? "" : `, bytes ${start} to ${end ?? "its end"}`;
  return `${node}: ${source}${range}`;
}
