/** One exchange with the aggregator. Views do not call this, but ask through their `Scope`. */

import { session, token } from "./session.js";

const UNAUTHORIZED = 401;
const FIRST_SERVER_FAULT = 500;

/**
 * @typedef {object} Question
 * @property {string} path The part after `api/`.
 * @property {string} [method]
 * @property {object} [body]
 * @property {number} seconds The time limit.
 */

/** A request that failed. Its message is for the user. */
export class Failure extends Error {
  /**
   * @param {string} message
   * @param {boolean} mayPass Whether the same request may succeed later, as when the aggregator is away.
   */
  constructor(message, mayPass) {
    super(message);
    this.mayPass = mayPass;
  }
}

/**
 * Returns the whole answer, or throws a `Failure`.
 * @param {Question} question
 * @param {AbortSignal} cancel
 */
export async function exchange({ path, method, body, seconds }, cancel) {
  const timeLimit = AbortSignal.timeout(seconds * 1000);
  const headers = new Headers({ "Content-Type": "application/json" });
  const secret = token();
  if (secret) {
    headers.set("Authorization", `Bearer ${encodeURIComponent(secret)}`);
  }
  const signal = AbortSignal.any([cancel, timeLimit]);
  let response;
  let content;
  try {
    response = await fetch(`api/${path}`, { method, headers, body: JSON.stringify(body), signal });
    content = await response.blob();
  } catch {
    const limit = timeLimit.aborted ? ` within ${seconds} s` : "";
    throw new Failure(`the aggregator does not answer${limit}`, true);
  }
  // The style sheet hides what a reader's token cannot do.
  document.body.dataset.role = response.headers.get("Msprof-Role") ?? document.body.dataset.role;
  if (response.status === UNAUTHORIZED) {
    session.dispatchEvent(new Event("refusal"));
  }
  if (!response.ok) {
    throw new Failure(await reasonOf(response, content), response.status >= FIRST_SERVER_FAULT);
  }
  return { content, headers: response.headers };
}

/**
 * @param {Response} response
 * @param {Blob} content
 * @returns {Promise<string>}
 */
async function reasonOf(response, content) {
  if (content.type.startsWith("application/json")) {
    return JSON.parse(await content.text()).error;
  }
  return `the aggregator answered ${response.status} ${response.statusText}; see its log`;
}
