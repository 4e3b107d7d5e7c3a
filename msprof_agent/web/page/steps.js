/** Where one job's steps go: as a whole, by stage, by rank and over the capture. */

import { addressOf, option, remember } from "./address.js";
import { PARTS, stepBar, stepColumns, stepLegend } from "./breakdown.js";
import { box, element, hint, link, section } from "./dom.js";
import { culpritsOf, measureOf } from "./findings.js";
import { count, showRanks, showShare, showTime } from "./format.js";
import { term } from "./glossary.js";
import { heatMap } from "./heat-map.js";
import { cellTicks } from "./plot.js";
import { numbers, table } from "./table.js";

/** A smaller error would be written as none at all. */
const LEAST_ERROR = 0.001;

/** @type {Record<string, string>} */
const STEP_SOURCES = {
  marks: "Steps are the job's own.",
  period: "The job marks no steps, so they were found from the period of its operations.",
  whole: "No steps were found, so the whole capture counts as one.",
};

/**
 * @param {Api.Analysis} analysis
 * @param {Api.JobSummary} summary
 * @param {string | null} capture The capture to link to, or null in a file, which has no other views.
 */
export function stepSections({ report, heat_maps }, summary, capture) {
  const { job, step } = summary;
  const ranks = report.ranks.filter((rank) => rank.job === job);
  const culprits = culpritsOf(report, job);
  /** @param {import("./address.js").Options} options */
  const timelineAt = (options) =>
    capture === null ? undefined : addressOf(capture, "timeline", { job, ...options });
  const heat = heat_maps.find((map) => map.job === job);
  const measure = measureOf(report.findings.find((finding) => finding.job === job));
  const standingOut = heat && destination("heat", heatMap(heat, measure, culprits, timelineAt));
  if (!step) {
    const lack =
      "No kernel has a measured time, so a step cannot be divided into compute, communication and idle time.";
    return [section("The step", hint(lack)), standingOut];
  }
  return [
    wholeStep(summary, step, report.findings),
    destination("ranks", section("Each rank's mean step", rankColumns(ranks, culprits, timelineAt))),
    standingOut,
    summary.steps.length > 1 &&
      section("Step time over the capture", stepsOverTime(summary.steps, timelineAt)),
    section("Ranks", rankTable(ranks, culprits, timelineAt)),
  ];
}

/** @typedef {(options: import("./address.js").Options) => string | undefined} TimelineAt */

/**
 * Scrolls to a section, once, if a link to it was followed.
 * @param {string} name
 * @param {HTMLElement} target
 */
function destination(name, target) {
  if (option("show") === name) {
    remember({ show: null });
    requestAnimationFrame(() => target.scrollIntoView({ block: "center" }));
  }
  return target;
}

/**
 * @param {Api.JobSummary} summary
 * @param {Api.Breakdown} step
 * @param {Api.Finding[]} findings
 */
function wholeStep(summary, step, findings) {
  const imbalances = findings.filter(({ job, kind }) => job === summary.job && kind === "stage_imbalance");
  const heavyRanks = new Set(imbalances.flatMap((finding) => finding.ranks));
  const longest = Math.max(...summary.stages.map((stage) => stage.step.step_ns));
  const stages = summary.stages.map((stage) => [
    element("span", {}, term("stage", `Stage ${stage.stage}`), `, ${showRanks(stage.ranks)}`),
    stepBar(stage.step, longest),
    element(
      "span",
      { className: stage.ranks.some((rank) => heavyRanks.has(rank)) ? "heavy" : "hint" },
      `${showTime(stage.step.compute_ns)} of compute`,
    ),
  ]);
  return section(
    ["A step takes ", showTime(step.step_ns)],
    stepBar(step),
    stepLegend(step),
    stages.length > 0 && box("stages", stages),
    hint(
      `This is the mean of ${count(summary.steps.length, "step")} on ${count(summary.rank_count, "rank")}. `,
      `${STEP_SOURCES[summary.steps_from ?? ""] ?? ""} `,
      step.overlapped_ns > 0 && [`${showTime(step.overlapped_ns)} of compute is `, term("overlapped"), ". "],
      summary.replay_error !== null && [
        "The ",
        term("replay"),
        ` is within ${showShare(Math.max(Math.abs(summary.replay_error), LEAST_ERROR))} of the measured time.`,
      ],
    ),
  );
}

/**
 * @param {Api.RankSummary[]} ranks
 * @param {Set<number>} culprits
 * @param {TimelineAt} timelineAt
 */
function rankColumns(ranks, culprits, timelineAt) {
  const byStage = ranks.toSorted((a, b) => (a.stage ?? 0) - (b.stage ?? 0) || a.rank - b.rank);
  const hasStages = ranks.some((rank) => rank.stage);
  const columns = byStage.map(({ rank, node, stage, step }) => ({
    title: `rank ${rank} on ${node}${hasStages ? `, stage ${stage}` : ""}`,
    step,
    marked: culprits.has(rank),
    href: timelineAt({ top: rank, unfold: rank }),
  }));
  const names = byStage.map(({ rank }) => rank);
  const across = cellTicks(names, (index) => Boolean(columns[index]?.marked));
  const stages = hasStages ? [...Map.groupBy(byStage, ({ stage }) => stage)] : [];
  const brackets = stages.map(([stage, members]) => ({ text: `stage ${stage}`, columns: members.length }));
  return stepColumns({ label: "Each rank's mean step", columns, across, acrossTitle: "rank", brackets });
}

/**
 * @param {Api.StepSummary[]} steps
 * @param {TimelineAt} timelineAt
 */
function stepsOverTime(steps, timelineAt) {
  const columns = steps.map(({ step, mean, start_ns, end_ns }) => ({
    title: `step ${step}`,
    step: mean,
    href: timelineAt({ from: BigInt(start_ns), to: BigInt(end_ns) }),
  }));
  const across = cellTicks(steps.map(({ step }) => step));
  return stepColumns({ label: "Step time over the capture", columns, across, acrossTitle: "step" });
}

/**
 * The culprits come first, so that they show however many ranks there are.
 * @param {Api.RankSummary[]} ranks
 * @param {Set<number>} culprits
 * @param {TimelineAt} timelineAt
 */
function rankTable(ranks, culprits, timelineAt) {
  /** @param {Api.RankSummary} row */
  const isMarked = (row) => culprits.has(row.rank);
  /** @param {Api.RankSummary} row */
  const rankCell = ({ rank }) => {
    const href = timelineAt({ top: rank, unfold: rank });
    return href ? link(href, String(rank)) : String(rank);
  };
  /** @type {import("./table.js").Column<Api.RankSummary>[]} */
  const parts = PARTS.map(({ name, of }) =>
    numbers(name.charAt(0).toUpperCase() + name.slice(1), (row) => row.step && of(row.step), showTime),
  );
  const stages = numbers("Stage", (/** @type {Api.RankSummary} */ row) => row.stage);
  return table(
    "ranks",
    ranks.toSorted((a, b) => Number(isMarked(b)) - Number(isMarked(a))),
    [
      { title: "Rank", value: (row) => row.rank, show: rankCell, numeric: true },
      { title: "Node", value: (row) => row.node },
      numbers("Device", (row) => row.device_id),
      ...(ranks.some((row) => row.stage) ? [stages] : []),
      ...parts,
      numbers("Step", (row) => row.step?.step_ns, showTime),
    ],
    { isMarked },
  );
}
