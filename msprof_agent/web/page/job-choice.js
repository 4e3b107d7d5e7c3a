/** The choice among a capture's jobs. Rank numbers mean something only inside one job. */

import { addressOf, currentPlace, option } from "./address.js";
import { box, choice } from "./dom.js";

/**
 * Returns the job that the address names, or else the first with a finding, and a control to choose another.
 * @param {Api.Report} report
 */
export function jobChoice({ jobs, findings }) {
  const wanted = option("job") || findings[0]?.job;
  const job = jobs.find((summary) => summary.job === wanted) ?? jobs[0];
  const names = jobs.map((summary) => summary.job);
  return { job, picker: jobPicker(names, job?.job ?? "") };
}

/**
 * Returns nothing where there is no choice to make.
 * @param {string[]} names
 * @param {string} chosen
 */
export function jobPicker(names, chosen) {
  /** @param {string} job */
  const open = (job) => {
    const { capture, view } = currentPlace();
    location.hash = addressOf(capture, view, { job });
  };
  return names.length > 1 && box("toolbar", choice("Job", names, chosen, open));
}
