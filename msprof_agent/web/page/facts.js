/** The line below a capture's name. */

import { element } from "./dom.js";
import { showSeconds } from "./format.js";

/**
 * Returns the time left, how much is stored, what was asked for and by whom, and the labels.
 * @param {Api.CaptureStatus} status
 */
export function factsOf({ seconds_left, headline, asked, operator, labels }) {
  const facts = [
    seconds_left !== null && `${showSeconds(seconds_left)} left`,
    // The headline opens with the verdict, which the title already shows.
    headline.slice(headline.indexOf(", ") + 2),
    asked && `${operator ? `${operator} asked` : "asked"} for ${asked}`,
    ...Object.entries(labels).map(([key, value]) => `${key}=${value}`),
  ];
  return element("p", { className: "hint facts" }, facts.filter(Boolean).join(" · "));
}
