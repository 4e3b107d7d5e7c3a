/** The alerts about watched jobs: those that fire, then those that are over, newest first. */

import { addressOf } from "./address.js";
import { box, element, hint, link, section } from "./dom.js";
import { sentence, showDate, showRanks, showSeconds, showShare } from "./format.js";
import { badge } from "./glossary.js";
import { every, QUICK_SECONDS } from "./scope.js";

/** @type {Record<NonNullable<Api.Alert["capture_stage"]>, string>} */
const CAPTURE_STAGES = { running: "is running", analysed: "was analysed", failed: "failed" };

/** @param {import("./scope.js").Scope} scope */
export function alertsView(scope) {
  const question = { path: "alerts", seconds: QUICK_SECONDS };
  return scope.follow({ question, what: "the alerts", revision: every(2), draw: alertLists });
}

/** @param {Api.Alert[]} alerts */
function alertLists(alerts) {
  const firing = alerts.filter((alert) => alert.state === "firing");
  const resolved = alerts.filter((alert) => alert.state !== "firing");
  const quiet = hint(
    "Nothing is firing. An alert comes when a ",
    link("#/jobs", "watched job"),
    " hangs or slows.",
  );
  return [
    section("Firing", firing.map(alertCard), firing.length === 0 && quiet),
    resolved.length > 0 && section("Over", resolved.map(alertCard)),
  ];
}

/** @param {Api.Alert} alert */
function alertCard(alert) {
  const isFiring = alert.state === "firing";
  const heading = [badge(alert.kind, isFiring ? "bad" : "quiet"), " ", element("strong", {}, alert.job)];
  const facts = [
    `Since ${showDate(alert.fired_at)}.`,
    alert.waiting_ranks.length > 0 && `Waiting: ${showRanks(alert.waiting_ranks)}.`,
    alert.resolved_at !== null && `It lasted ${showSeconds(alert.resolved_at - alert.fired_at)}.`,
    alert.resolution && sentence(alert.resolution),
  ];
  return box(
    `card alert ${alert.state}`,
    box(
      "",
      element("p", {}, heading),
      element("p", {}, sentence(alert.summary)),
      hint(facts.filter(Boolean).join(" ")),
      captureOf(alert),
      alert.findings.map((finding) =>
        element("p", {}, badge(finding.kind, "bad"), " ", sentence(finding.summary)),
      ),
      alert.stacks.map(({ rank, text }) => {
        const summary = element("summary", {}, `The stack of rank ${rank}`);
        return element("details", { name: `${alert.id} ${rank}` }, summary, element("pre", {}, text));
      }),
    ),
  );
}

/** @param {Api.Alert} alert */
function captureOf({ capture, capture_stage, cost_share }) {
  if (!capture) {
    return null;
  }
  return element(
    "p",
    {},
    "The capture ",
    link(addressOf(capture), capture),
    ` ${CAPTURE_STAGES[capture_stage ?? "running"]}.`,
    cost_share !== null && ` Mending the costliest cause would save ${showShare(cost_share)}.`,
  );
}
