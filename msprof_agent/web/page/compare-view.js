/** Compares the capture with a baseline, and shows what regressed. */

import { addressOf, addressWith, option } from "./address.js";
import { pathOf } from "./capture.js";
import { box, choice, element, hint, link, section } from "./dom.js";
import { count, sentence, showShare, showSize, showTime } from "./format.js";
import { badge } from "./glossary.js";
import { every, PATIENT_SECONDS, QUICK_SECONDS } from "./scope.js";
import { table } from "./table.js";

/** @param {import("./capture.js").Capture} capture */
export function compareView({ name, scope, revision }) {
  const baseline = option("baseline");
  const picker = scope.follow({
    question: { path: "overview", seconds: QUICK_SECONDS },
    what: "the captures",
    revision: every(10),
    draw: (/** @type {Api.Overview} */ overview) => baselinePicker(overview, name, baseline),
  });
  if (!baseline) {
    return picker;
  }
  const path = pathOf(name, "/comparison", {
    baseline,
    job: option("job"),
    baseline_job: option("baseline_job"),
  });
  const question = { path, seconds: PATIENT_SECONDS };
  return [picker, scope.follow({ question, what: "the comparison", revision, draw: comparison })];
}

/**
 * @param {Api.Overview} overview
 * @param {string} name
 * @param {string} baseline
 */
function baselinePicker(overview, name, baseline) {
  const names = overview.captures.map((capture) => capture.name);
  const picker = choice("Baseline", ["", ...names], baseline, (chosen) => {
    location.hash = addressWith({ baseline: chosen, baseline_job: null });
  });
  if (!baseline) {
    return box("toolbar", picker, hint("Choose the capture to measure this one against."));
  }
  const swapped = { baseline: name, job: option("baseline_job"), baseline_job: option("job") };
  return box("toolbar", picker, link(addressOf(baseline, "compare", swapped), "Swap the two"));
}

/** @param {Api.Comparison} found */
function comparison({ jobs, baseline_jobs, job, baseline_job, diff, refusal }) {
  const pickers = box(
    "toolbar",
    jobPicker("Its job", "baseline_job", baseline_jobs, baseline_job),
    jobPicker("This capture's job", "job", jobs, job),
  );
  return [
    pickers,
    ...(diff ? diffSections(diff) : [element("p", { className: "notice" }, sentence(refusal ?? ""))]),
  ];
}

/**
 * @param {string} label
 * @param {string} optionName
 * @param {string[]} jobs
 * @param {string | null} chosen
 */
function jobPicker(label, optionName, jobs, chosen) {
  /** @param {string} job */
  const open = (job) => {
    location.hash = addressWith({ [optionName]: job });
  };
  return jobs.length > 1 && choice(label, jobs, chosen ?? "", open);
}

/** @param {Api.Diff} diff */
function diffSections(diff) {
  const regressions = diff.changes.filter((change) => change.regression);
  const others = diff.changes.filter((change) => !change.regression);
  const found = regressions.length > 0 ? count(regressions.length, "regression") : "No regression";
  return [
    diff.summary.length > 0 && section("The step", changeTable("summary", diff.summary, diff)),
    section(
      `${found} since ${diff.before}`,
      hint(
        `Of ${count(diff.compared, "mean")}, those that moved by less than ${showShare(diff.threshold)} are left out.`,
      ),
      regressions.length > 0 && changeTable("regressions", regressions, diff),
    ),
    others.length > 0 && section("Other changes", changeTable("changes", others, diff)),
  ];
}

/**
 * @param {string} id
 * @param {Api.Change[]} changes
 * @param {Api.Diff} diff
 */
function changeTable(id, changes, diff) {
  return table(id, changes, [
    { title: "What", value: nameOf },
    amounts("Baseline", "before"),
    amounts("This capture", "after"),
    { title: "Per", value: (change) => change.per },
    {
      title: "Change",
      value: (change) => change.change,
      show: (change) => changeOf(change, diff),
      numeric: true,
    },
  ]);
}

/**
 * @param {string} title
 * @param {"before" | "after"} side
 * @returns {import("./table.js").Column<Api.Change>}
 */
function amounts(title, side) {
  return {
    title,
    value: (change) => change[`${side}_ns`] ?? change[`${side}_bytes`],
    show: (change) =>
      change.kind === "memory" ? showSize(change[`${side}_bytes`]) : showTime(change[`${side}_ns`]),
    numeric: true,
  };
}

/** @param {Api.Change} change */
function nameOf({ kind, name }) {
  return kind === "step" ? name : `${kind} ${name}`;
}

/**
 * A change has a colour only if the diff lists it as one that matters.
 * @param {Api.Change} found
 * @param {Api.Diff} diff
 */
function changeOf(found, diff) {
  if ((found.before_ns ?? found.before_bytes) === null) {
    return "new";
  }
  if ((found.after_ns ?? found.after_bytes) === null) {
    return "gone";
  }
  if (!found.change) {
    return "";
  }
  const text = `${found.change < 0 ? "−" : "+"}${showShare(Math.abs(found.change))}`;
  const listed = diff.changes.find(({ kind, name }) => kind === found.kind && name === found.name);
  if (!listed) {
    return badge(text, "quiet");
  }
  return badge(text, listed.regression ? "bad" : "good");
}
