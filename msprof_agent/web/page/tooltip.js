/** The one small panel that explains whatever is pointed at. */

import { element, fill } from "./dom.js";

/** @import { Content } from "./dom.js" */

const GAP_PX = 14;
const panel = element("div", { id: "tooltip", role: "tooltip", hidden: true });

/**
 * Shows the panel beside a point of the window, on the side where it fits.
 * @param {{clientX: number, clientY: number}} point
 * @param {Content} content
 */
export function showTooltip({ clientX, clientY }, content) {
  fill(panel, content);
  panel.hidden = false;
  document.body.append(panel);
  const left = Math.min(clientX + GAP_PX, window.innerWidth - panel.offsetWidth - GAP_PX);
  let top = clientY + GAP_PX;
  if (top + panel.offsetHeight > window.innerHeight) {
    top = clientY - GAP_PX - panel.offsetHeight;
  }
  panel.style.translate = `${Math.max(left, 0)}px ${top}px`;
}

export function hideTooltip() {
  panel.hidden = true;
}

/**
 * Returns a heading with a line for each fact. Facts that are not known are left out.
 * @param {string} heading
 * @param {...(string | false | null | undefined)} facts
 */
export function details(heading, ...facts) {
  const lines = facts.filter(Boolean).map((fact) => element("div", {}, fact));
  return [element("strong", {}, heading), ...lines];
}

window.addEventListener("hashchange", hideTooltip);
