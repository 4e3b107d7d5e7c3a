/** The operators with what bounds each, and the peaks of device memory. */

import { box, element, hint, section } from "./dom.js";
import { showShare, showSize, showTime, UNKNOWN } from "./format.js";
import { numbers, table } from "./table.js";

/** @import { Content } from "./dom.js" */

/** @param {Api.OperatorSummary[]} operators */
export function operatorsSection(operators) {
  if (operators.length === 0) {
    return section("Operators", hint("No kernel was recorded."));
  }
  const total = operators.reduce((sum, operator) => sum + (operator.total_ns ?? 0), 0);
  /** @param {Api.OperatorSummary} operator */
  const shareOf = (operator) => operator.total_ns && operator.total_ns / total;
  const hasCounters = operators.some((operator) => operator.bound_by);
  return section(
    "Operators",
    hint(
      "Times are sums over all ranks. ",
      !hasCounters &&
        "To see what bounds each operator, profile at level 1 with the metrics PipeUtilization.",
    ),
    table("operators", operators, [
      { title: "Operator", value: (operator) => operator.name },
      { title: "Share", value: shareOf, show: (operator) => shareBar(shareOf(operator)), numeric: true },
      numbers("Total", (operator) => operator.total_ns, showTime),
      numbers("Calls", (operator) => operator.calls),
      numbers("Mean", (operator) => operator.total_ns && operator.total_ns / operator.calls, showTime),
      numbers("Longest", (operator) => operator.longest_ns, showTime),
      { title: "Bound by", value: (operator) => operator.bound_by, show: boundOf, term: "bound by" },
    ]),
  );
}

/**
 * @param {Api.Report} report
 * @param {Content} [curve] A picture of one rank's memory over time.
 * @param {(peak: Api.MemoryPeak) => Content} [rankCell]
 */
export function memorySection({ memory, jobs }, curve, rankCell = (peak) => String(peak.rank)) {
  if (memory.peaks.length === 0) {
    return section(
      "Memory",
      hint("Memory was not recorded. Start the capture with memory, or set profile_memory."),
    );
  }
  /** @type {import("./table.js").Column<Api.MemoryPeak>[]} */
  const jobColumn = jobs.length > 1 ? [{ title: "Job", value: (peak) => peak.job }] : [];
  const peaks = table("peaks", memory.peaks, [
    ...jobColumn,
    { title: "Rank", value: (peak) => peak.rank, show: rankCell, numeric: true },
    numbers("Peak allocated", (peak) => peak.allocated_bytes, showSize, "allocated"),
    numbers("Peak reserved", (peak) => peak.reserved_bytes, showSize, "reserved"),
  ]);
  const holders = table("holders", memory.holders, [
    { title: "Holder at the highest peak", value: (holder) => holder.name },
    numbers("Size", (holder) => holder.bytes, showSize),
    numbers("Tensors", (holder) => holder.tensors),
  ]);
  return section("Memory", curve, box("side-by-side", peaks, memory.holders.length > 0 && holders));
}

/** @param {Api.OperatorSummary} operator */
function boundOf({ bound_by, bound_pipe, bound_ratio }) {
  if (!bound_by) {
    return UNKNOWN;
  }
  return [
    `${bound_by} `,
    element("span", { className: "hint" }, `(${bound_pipe}, ${showShare(bound_ratio)} busy)`),
  ];
}

/** @param {number | null} share */
function shareBar(share) {
  const piece = element("i", { className: "compute" });
  piece.style.width = `${100 * (share ?? 0)}%`;
  return box("share", box("bar", piece), element("span", {}, showShare(share)));
}
