/** One job's communication: its groups by role, its links, and who waited. */

import { box, hint, section } from "./dom.js";
import { culpritsOf } from "./findings.js";
import { showNumber, showShare, showSize, showTime, UNKNOWN } from "./format.js";
import { cellTicks, legend, plot, rectangle } from "./plot.js";
import { numbers, table } from "./table.js";
import { details } from "./tooltip.js";

const LARGEST_CELL_PX = 28;
const LARGEST_MATRIX_PX = 420;
/** With more ranks, the cells would be too small to read, so the table stands alone. */
const MOST_MATRIX_RANKS = 128;
const LABEL_PX = 26;
/** A link below this share of the usual bandwidth is drawn paler. */
const LOW_SHARE = 0.75;

/**
 * @param {Api.Analysis} analysis
 * @param {Api.JobSummary} summary
 */
export function communicationSections({ report, links }, summary) {
  const ownLinks = links.filter((link) => link.job === summary.job);
  const ranks = report.ranks.filter((rank) => rank.job === summary.job);
  if (summary.groups.length === 0) {
    return [section("Communication", hint("This job has no collectives."))];
  }
  const noLinks = hint("No measured transfer has both its ends known.");
  return [
    section("Groups", hint("Figures are one member's, over the whole capture."), groupTable(summary.groups)),
    section(
      "Links",
      ownLinks.length > 0 ? box("side-by-side", linkMatrix(ownLinks), linkTable(ownLinks)) : noLinks,
    ),
    section("Time inside collectives", waitTable(ranks, culpritsOf(report, summary.job))),
    report.planes.length > 0 &&
      section(report.jobs.length > 1 ? "Planes of all jobs" : "Planes", planeTable(report.planes)),
  ];
}

/** @param {Api.GroupSummary[]} groups */
function groupTable(groups) {
  return table("groups", groups, [
    { title: "Role", value: (group) => group.role ?? "not known", term: "role" },
    numbers("Groups", (group) => group.group_ids.length),
    numbers("Ranks in each", (group) => group.size),
    { title: "Operations", value: (group) => group.operations.join(", ") },
    numbers("Calls", (group) => group.calls),
    numbers("Time", (group) => group.total_ns, showTime),
    numbers("Moved", (group) => group.bytes, showSize),
  ]);
}

/**
 * A link into a late rank looks slow too, so only those that a finding names are red.
 * @param {Api.Link[]} links
 */
function linkMatrix(links) {
  const ranks = [...new Set(links.flatMap((link) => [link.src_rank, link.dst_rank]))].sort((a, b) => a - b);
  if (ranks.length > MOST_MATRIX_RANKS) {
    return null;
  }
  const places = new Map(ranks.map((rank, place) => [rank, place]));
  const named = new Set(
    links.filter((link) => link.blamed).flatMap((link) => [link.src_rank, link.dst_rank]),
  );
  const shapes = { ground: rectangle(0, 0, ranks.length, ranks.length), compute: "", pale: "", culprit: "" };
  /** @type {Map<string, Api.Link>} */
  const cells = new Map();
  for (const link of links.toReversed()) {
    const x = places.get(link.dst_rank) ?? 0;
    const y = places.get(link.src_rank) ?? 0;
    shapes[shapeOf(link)] += rectangle(x + 0.05, y + 0.05, 0.9, 0.9);
    cells.set(`${x} ${y}`, link);
  }
  /**
   * @param {number} x
   * @param {number} y
   */
  const read = (x, y) => {
    const link = cells.get(`${x} ${y}`);
    const speed = `${showSpeed(link?.gbps)} GB/s, where ${showSpeed(link?.usual_gbps)} is usual`;
    return link && { text: details(`rank ${link.src_rank} to rank ${link.dst_rank}, ${link.link}`, speed) };
  };
  const heightPx = Math.min(ranks.length * LARGEST_CELL_PX, LARGEST_MATRIX_PX);
  const labels = cellTicks(ranks, (index) => named.has(ranks[index] ?? -1), heightPx / LABEL_PX);
  const size = { columns: ranks.length, rows: ranks.length, heightPx, columnPx: heightPx / ranks.length };
  return box(
    "matrix",
    plot({
      label: "Links between ranks",
      ...size,
      shapes,
      across: labels,
      down: labels,
      acrossTitle: "to rank",
      read,
    }),
    legend({ compute: "usual", pale: "lower, but not a cause", culprit: "slow link" }),
  );
}

/** @param {Api.Link} link */
function shapeOf(link) {
  if (link.blamed) {
    return "culprit";
  }
  return link.gbps < LOW_SHARE * link.usual_gbps ? "pale" : "compute";
}

/** @param {Api.Link[]} links */
function linkTable(links) {
  return table(
    "links",
    links,
    [
      numbers("From", (link) => link.src_rank, String),
      numbers("To", (link) => link.dst_rank, String),
      { title: "Link", value: (link) => link.link },
      numbers("Moved", (link) => link.bytes, showSize),
      numbers("GB/s", (link) => link.gbps, showSpeed),
      numbers("Of usual", (link) => link.gbps / link.usual_gbps, showShare),
    ],
    { isMarked: (link) => link.blamed, firstRows: 12 },
  );
}

/**
 * @param {Api.RankSummary[]} ranks
 * @param {Set<number>} culprits
 */
function waitTable(ranks, culprits) {
  return table(
    "waits",
    ranks.toSorted((a, b) => (b.late_ns ?? 0) - (a.late_ns ?? 0)),
    [
      numbers("Rank", (row) => row.rank, String),
      { title: "Node", value: (row) => row.node },
      numbers("Collectives", (row) => row.collectives),
      numbers("Transit", (row) => row.transit_ns, showTime),
      numbers("Wait", (row) => row.wait_ns, showTime),
      numbers("Late", (row) => row.late_ns, showTime),
    ],
    { isMarked: (row) => culprits.has(row.rank) },
  );
}

/** @param {Api.Report["planes"]} planes */
function planeTable(planes) {
  return table("planes", planes, [
    numbers("Plane", (plane) => plane.plane_id, showNumber),
    numbers("Ranks", (plane) => plane.ranks),
    numbers("Tasks", (plane) => plane.tasks),
    numbers("Moved", (plane) => plane.bytes, showSize),
    numbers("Transit", (plane) => plane.transit_ns, showTime),
    numbers("Wait", (plane) => plane.wait_ns, showTime),
  ]);
}

/** @param {number | null | undefined} gbps */
function showSpeed(gbps) {
  return gbps?.toFixed(1) ?? UNKNOWN;
}
