/** The findings and the opportunities, costliest first. On the page each leads to its picture. */

import { addressOf } from "./address.js";
import { box, element, hint, link, section } from "./dom.js";
import { sentence, showShare, showTime } from "./format.js";
import { badge, term } from "./glossary.js";

/** These stop a job or hide part of it, so they come before anything that has a price. */
const URGENT_KINDS = ["hang", "missing_rank"];
/** These show as a pattern over ranks and steps, rather than at one moment. */
const PATTERN_KINDS = ["slow_rank", "slow_node", "stage_imbalance", "uneven_work", "pauses"];
/** The timeline keeps at most this many culprits on top. */
const MOST_MARKED = 8;

/** @type {Record<Api.Opportunity["kind"], {view: string, label: string}>} */
const OPPORTUNITY_PICTURES = {
  host_bound: { view: "timeline", label: "See the gaps in the timeline" },
  pipeline_bubble: { view: "timeline", label: "See the bubbles in the timeline" },
  exposed_communication: { view: "communication", label: "See the groups" },
  small_transfers: { view: "communication", label: "See the links" },
  ai_cpu_operators: { view: "operators", label: "See the operators" },
};

/**
 * @param {Api.Report} report
 * @param {string | null} capture The capture to link to, or null in a file, which has no other views.
 */
export function findingsSection(report, capture) {
  const namesJob = report.jobs.length > 1;
  const findings = report.findings.toSorted((a, b) => weightOf(b) - weightOf(a));
  const opportunities = report.opportunities.toSorted((a, b) => b.cost_share - a.cost_share);
  return section(
    "Findings",
    findings.map((finding) => findingCard(finding, capture, namesJob)),
    findings.length === 0 && allClear(report),
    opportunities.length > 0 && element("h2", {}, "Opportunities"),
    opportunities.map((opportunity) => opportunityCard(opportunity, capture, namesJob)),
    report.notes.map((note) => hint(sentence(note))),
  );
}

/**
 * Returns the ranks of one job that a finding blames.
 * @param {Api.Report} report
 * @param {string} job
 */
export function culpritsOf(report, job) {
  const own = report.findings.filter((finding) => finding.job === job && finding.kind !== "stage_imbalance");
  return new Set(own.flatMap((finding) => finding.ranks));
}

/**
 * No findings are good news only if there was a job to judge.
 * @param {Api.Report} report
 */
function allClear({ jobs, verdict }) {
  const soFar = verdict === "collecting" ? " so far" : "";
  if (jobs.length === 0) {
    return element("p", {}, `There is nothing to judge${soFar}.`);
  }
  return element("p", { className: "all-clear" }, `No findings${soFar}.`);
}

/** @param {Api.Finding} finding */
function weightOf(finding) {
  return Number(URGENT_KINDS.includes(finding.kind)) + (finding.cost_share ?? 0);
}

/**
 * @param {Api.Finding} finding
 * @param {string | null} capture
 * @param {boolean} namesJob
 */
function findingCard(finding, capture, namesJob) {
  return box(
    "card finding",
    price(finding.cost_share, "cost"),
    box(
      "",
      element(
        "p",
        {},
        badge(finding.kind, "bad"),
        " ",
        namesJob && `${finding.job}: `,
        `${finding.summary}.`,
      ),
      box(
        "leads",
        capture === null ? finding.evidence.map(evidenceText).join("; ") : leadsOf(finding, capture),
      ),
    ),
  );
}

/**
 * @param {Api.Finding} finding
 * @param {string} capture
 */
function leadsOf(finding, capture) {
  const { job, kind } = finding;
  const mark = finding.ranks.slice(0, MOST_MARKED).join();
  const leads = finding.evidence.map((evidence) =>
    link(addressOf(capture, "timeline", evidenceView(finding, evidence)), evidenceText(evidence)),
  );
  if (leads.length === 0) {
    leads.push(link(addressOf(capture, "timeline", { job, mark }), "See the timeline"));
  }
  if (kind === "slow_link") {
    leads.push(link(addressOf(capture, "communication", { job }), "See the links"));
  }
  if (PATTERN_KINDS.includes(kind)) {
    const show = kind === "stage_imbalance" ? "ranks" : "heat";
    leads.push(link(addressOf(capture, "", { job, heat: measureOf(finding), show }), "See all ranks"));
  }
  return [finding.evidence.length > 0 && "In the timeline:", ...leads];
}

/**
 * Returns the options of the timeline that show one piece of evidence.
 * @param {Api.Finding} finding
 * @param {Api.Evidence} evidence
 */
function evidenceView({ job, kind, cause, ranks }, evidence) {
  const lead = evidence.ranks.find((rank) => ranks.includes(rank)) ?? ranks[0] ?? evidence.ranks[0];
  // The rank that unfolds comes last of the marked ones, so that its lanes push no other out of view.
  const others = ranks.filter((rank) => rank !== lead).slice(0, MOST_MARKED - 1);
  return {
    job,
    group: evidence.group_id,
    seq: evidence.seq,
    op: evidence.op_name,
    rank: lead,
    // Where the finding blames no rank, the one that was late this time is put on top, but not marked.
    [ranks.length > 0 ? "mark" : "top"]: [...others, lead].join(),
    unfold: kind === "slow_link" || kind === "pauses" || cause === "host" ? lead : null,
    rows: "members",
    // A hang lasts far longer than anything around it, so only its beginning is worth showing.
    ...(kind !== "hang" && stretchOf(evidence)),
  };
}

/**
 * Returns the part of a step in which a finding shows.
 * @param {Api.Finding | undefined} finding
 */
export function measureOf(finding) {
  return finding?.cause === "host" || finding?.kind === "pauses" ? "idle" : "compute";
}

/** @param {Api.Evidence} evidence */
function evidenceText({ op_name, seq, cost_ns }) {
  return `${op_name} #${seq}: ${showTime(cost_ns)}`;
}

/**
 * Returns the time to show, with a margin. Without one, the timeline frames the collective itself.
 * @param {Api.Evidence} evidence
 */
function stretchOf({ start_ns, end_ns }) {
  if (start_ns === null || end_ns === null) {
    return {};
  }
  const margin = (end_ns - start_ns) / 10;
  return { from: BigInt(Math.round(start_ns - margin)), to: BigInt(Math.round(end_ns + margin)) };
}

/**
 * @param {Api.Opportunity} opportunity
 * @param {string | null} capture
 * @param {boolean} namesJob
 */
function opportunityCard({ kind, job, summary, advice, cost_share }, capture, namesJob) {
  const { view, label } = OPPORTUNITY_PICTURES[kind];
  return box(
    "card opportunity",
    price(cost_share, "of the time"),
    box(
      "",
      element("p", {}, badge(kind, "busy"), " ", namesJob && `${job}: `, sentence(summary)),
      hint(sentence(advice)),
      capture !== null && box("leads", link(addressOf(capture, view, { job }), label)),
    ),
  );
}

/**
 * @param {number | null} share
 * @param {string} caption
 */
function price(share, caption) {
  if (share === null) {
    return box("price", hint("no price"));
  }
  return box("price", element("strong", {}, showShare(share)), caption === "cost" ? term("cost") : caption);
}
