/** What a view is told about the capture that it shows. */

import { queryOf } from "./address.js";
import { PATIENT_SECONDS } from "./scope.js";

/** @import { Options } from "./address.js" */
/** @import { Content } from "./dom.js" */
/** @import { Scope } from "./scope.js" */

/**
 * @typedef {object} Capture
 * @property {string} name
 * @property {Scope} scope It closes when the view is left.
 * @property {() => Api.CaptureStatus} status The latest status.
 * @property {() => string | number} revision It changes when results may have.
 */

/**
 * Returns the API's path for something of a capture.
 * @param {string} name
 * @param {string} [rest]
 * @param {Options} [options]
 */
export function pathOf(name, rest = "", options = {}) {
  return `captures/${encodeURIComponent(name)}${rest}${queryOf(options)}`;
}

/**
 * Returns an element that shows the capture's analysis. Its views share one answer.
 * @param {Capture} capture
 * @param {(analysis: Api.Analysis) => Content} draw
 */
export function followAnalysis({ name, scope, revision }, draw) {
  const question = { path: pathOf(name, "/analysis"), seconds: PATIENT_SECONDS };
  return scope.follow({ question, what: "the report", revision, draw });
}
