/** The tab of the timeline: its controls and its key, around the rows. */

import { option, remember } from "./address.js";
import { pathOf } from "./capture.js";
import { box, button, element, hint, section } from "./dom.js";
import { jobPicker } from "./job-choice.js";
import { legend } from "./plot.js";
import { PATIENT_SECONDS, Scope } from "./scope.js";
import { Timeline } from "./timeline.js";
import { ZOOM_STEP } from "./timeline-input.js";

const ROW_CHOICES = {
  "": "All ranks",
  fit: "All ranks, squeezed to fit",
  members: "Members of the collective first",
};
const KEY = {
  "span-kernel": "kernel",
  "span-collective": "communication",
  "span-transit": "transit",
  "span-wait": "wait",
  "span-host": "host",
};

/**
 * A running capture is shown as a snapshot, so that nothing moves under the pointer.
 * @param {import("./capture.js").Capture} capture
 */
export function timelineView(capture) {
  let snapshot = Date.now();
  let timelineScope = new Scope(capture.scope);
  const hasEnded = () => capture.status().phase === "ended";
  const refresh = () => {
    snapshot = Date.now();
  };

  /** @param {Api.Outline} outline */
  const draw = (outline) => {
    timelineScope.close();
    timelineScope = new Scope(capture.scope);
    const picker = jobPicker(outline.jobs, outline.job);
    const live =
      !hasEnded() && hint("This is a snapshot of a running capture. ", button("Refresh", refresh, "plain"));
    if (outline.duration_ns === 0) {
      return [picker, section("Timeline", hint("No kernel or collective has a measured time."), live)];
    }
    const timeline = new Timeline(capture.name, timelineScope, outline);
    return box(
      "timeline-view",
      box("toolbar", picker, controls(timeline), live, legend(KEY)),
      timeline.element,
    );
  };

  return capture.scope.follow({
    question: { path: pathOf(capture.name, "/timeline", { job: option("job") }), seconds: PATIENT_SECONDS },
    what: "the timeline",
    revision: () => (hasEnded() ? capture.revision() : snapshot),
    draw,
  });
}

/** @param {Timeline} timeline */
function controls(timeline) {
  const choices = Object.entries(ROW_CHOICES).map(([value, label]) =>
    element("option", { value, selected: value === option("rows") }, label),
  );
  const rows = element("select", { ariaLabel: "Rows" }, choices);
  rows.onchange = () => {
    remember({ rows: rows.value });
    timeline.arrange();
  };
  const zooms = [
    button("Zoom in", () => timeline.change((time) => time.zoom(1 / ZOOM_STEP, 0.5))),
    button("Zoom out", () => timeline.change((time) => time.zoom(ZOOM_STEP, 0.5))),
    button("Whole capture", () => timeline.change((time) => time.showAll())),
  ];
  const switches = box("switches", zooms);
  switches.title = "W and S zoom, A and D move. So do Ctrl with the wheel, and dragging.";
  return [switches, rows];
}
