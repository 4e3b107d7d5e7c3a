/** The jobs that agents watch, as they run. */

import { addressOf } from "./address.js";
import { box, element, hint, link, section } from "./dom.js";
import {
  count,
  sentence,
  showDate,
  showNames,
  showRanks,
  showSeconds,
  showShare,
  UNKNOWN,
} from "./format.js";
import { badge } from "./glossary.js";
import { every, QUICK_SECONDS } from "./scope.js";
import { numbers, table } from "./table.js";

/** @param {import("./scope.js").Scope} scope */
export function jobsView(scope) {
  const question = { path: "jobs", seconds: QUICK_SECONDS };
  return scope.follow({ question, what: "the jobs", revision: every(2), draw: jobTable });
}

/** @param {Api.WatchedJob[]} jobs */
function jobTable(jobs) {
  if (jobs.length === 0) {
    const advice = "Give each agent the folder of torch_npu's status files, with --job-status.";
    return section("No job is watched", hint(advice));
  }
  return section(
    count(jobs.length, "job"),
    table(
      "jobs",
      jobs,
      [
        {
          title: "Job",
          value: (job) => [job.job, ...Object.values(job.scheduler_ids)].join(" "),
          show: nameOf,
        },
        { title: "State", value: (job) => job.state, show: stateOf },
        numbers("Ranks", (job) => job.world_size),
        { title: "Nodes", value: (job) => job.nodes.join(), show: (job) => showNames(job.nodes, 3) },
        numbers("Collectives/s", (job) => job.rate, showRate),
        numbers("Of usual", (job) => job.speed, showShare),
        {
          ...numbers("Still for", (job) => job.still_seconds),
          show: (job) => showSeconds(job.still_seconds),
        },
        { title: "Since", value: (job) => job.started_at, show: (job) => showDate(job.started_at) },
      ],
      { isMarked: isInTrouble },
    ),
  );
}

/** @param {Api.WatchedJob} job */
function isInTrouble(job) {
  return job.state === "hung" || job.state === "slow";
}

/** @param {Api.WatchedJob} job */
function nameOf(job) {
  const ids = Object.entries(job.scheduler_ids).map(([name, value]) => `${name} ${value}`);
  const capture = element(
    "a",
    { href: addressOf("", "", { job: job.job }), className: "changes" },
    "Capture it",
  );
  const canBeProfiled = job.state === "running" || job.state === "slow";
  return [
    element("strong", {}, job.job),
    " ",
    canBeProfiled && capture,
    ...[...ids, ...job.notes.map(sentence)].map((line) => hint(line)),
  ];
}

/** @param {Api.WatchedJob} job */
function stateOf(job) {
  const byState = Map.groupBy(job.workers, (worker) => worker.state);
  const unusual = [...byState].filter(([state]) => state !== "live" && state !== job.state);
  return box(
    "",
    badge(job.state),
    isInTrouble(job) && [" ", link("#/alerts", "See the alert")],
    unusual.map(([state, workers]) => hint(`${showRanks(workers.map((worker) => worker.rank))} ${state}`)),
  );
}

/** @param {number | null | undefined} rate */
function showRate(rate) {
  return rate?.toFixed(1) ?? UNKNOWN;
}
