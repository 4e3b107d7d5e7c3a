/** The entry of the report as one file. It shows the page's own sections, without their links to other views. */

import { communicationSections } from "./communication.js";
import { box, element, fill } from "./dom.js";
import { factsOf } from "./facts.js";
import { findingsSection } from "./findings.js";
import { badge } from "./glossary.js";
import { jobChoice } from "./job-choice.js";
import { memorySection, operatorsSection } from "./operators.js";
import { stepSections } from "./steps.js";
import { warningsOf } from "./warnings.js";

/** @type {Api.ReportFile} */
const { status, analysis } = JSON.parse(document.getElementById("data")?.textContent ?? "");

function draw() {
  const { report } = analysis;
  const { job, picker } = jobChoice(report);
  const title = element("h1", { id: "title" }, status.capture, " ", badge(status.verdict));
  const content = element(
    "main",
    { className: "standalone" },
    element("header", {}, box("", title, factsOf(status))),
    element("div", { id: "warnings" }, warningsOf(status)),
    findingsSection(report, null),
    picker,
    job && stepSections(analysis, job, null),
    job && communicationSections(analysis, job),
    operatorsSection(report.operators),
    report.memory.peaks.length > 0 && memorySection(report),
  );
  fill(document.body, content);
}

window.addEventListener("hashchange", draw);
draw();
