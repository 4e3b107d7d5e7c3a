/**
 * Ties each request to the view that made it.
 *
 * A view gets a scope, and asks only through it. When the user moves on, the scope is closed: its requests are
 * cancelled, and no late answer is drawn. Each request has a time limit, and says so while it waits or fails.
 */

import { box, button, element, fill } from "./dom.js";
import { sentence } from "./format.js";
import { exchange, Failure } from "./http.js";

/** @import { Content } from "./dom.js" */
/** @import { Question } from "./http.js" */

/** The time limit for what the aggregator has at hand. */
export const QUICK_SECONDS = 8;
/** The time limit for what it must compute. */
export const PATIENT_SECONDS = 180;
/** The time limit for an export or a command, which may wait for a hook or for decoding. */
export const LONG_SECONDS = 1800;

const TICK_MS = 250;
const FIRST_RETRY_MS = 1000;
const LONGEST_RETRY_MS = 8000;

/**
 * What to keep asking for, and how to draw it.
 * @template Payload
 * @typedef {object} Subscription
 * @property {Question} question
 * @property {string} what Names it to the user, as in "Loading the report".
 * @property {() => string | number} revision The question is asked again whenever this changes.
 * @property {(payload: Payload) => Content} draw
 */

/**
 * Returns a revision that changes at this interval.
 * @param {number} seconds
 */
export function every(seconds) {
  return () => Math.floor(Date.now() / (seconds * 1000));
}

export class Scope {
  #closing = new AbortController();
  /** @type {Map<string, {revision: string | number, text: string}>} */
  #answers;

  /** @param {Scope} [parent] A scope closes with its parent, and shares its answers with its siblings. */
  constructor(parent) {
    /** @type {AbortSignal} */
    this.signal = this.#closing.signal;
    this.#answers = new Map();
    if (parent) {
      this.signal = AbortSignal.any([this.#closing.signal, parent.signal]);
      this.#answers = parent.#answers;
    }
  }

  close() {
    this.#closing.abort();
  }

  /**
   * Returns an answer's content and headers. Once the scope is closed, the promise never settles.
   * @param {Question} question
   */
  async send(question) {
    try {
      return await exchange(question, this.signal);
    } finally {
      await this.#stillOpen();
    }
  }

  /**
   * Returns an answer as JSON.
   * @param {Question} question
   */
  async ask(question) {
    return JSON.parse(await this.#text(question));
  }

  /**
   * Returns an element that shows an answer and keeps it current, until the scope is closed.
   * @template Payload
   * @param {Subscription<Payload>} subscription
   */
  follow({ question, what, revision, draw }) {
    const state = box("", waiting(`Loading ${what}`));
    const content = box("content");
    let drawn = "";
    let wanted = revision();
    let restUntil = 0;
    // The aggregator rests for as long as it has worked, so that an open tab cannot keep a core busy.
    const pacedRevision = () => {
      if (Date.now() >= restUntil) {
        wanted = revision();
      }
      return wanted;
    };
    const refresh = async () => {
      const began = Date.now();
      let answer = this.#answers.get(question.path);
      if (answer?.revision !== wanted) {
        answer = { revision: wanted, text: await this.#text(question) };
        this.#answers.set(question.path, answer);
        restUntil = Date.now() + (Date.now() - began);
      }
      if (answer.text !== drawn) {
        drawn = answer.text;
        fill(content, draw(JSON.parse(drawn)));
      }
    };
    this.repeat({ what, revision: pacedRevision, refresh, state });
    return box("followed", state, content);
  }

  /**
   * Calls `refresh` whenever `revision` changes, one call at a time, and again after a failure that may pass.
   * @param {object} work
   * @param {string} work.what
   * @param {() => string | number} work.revision
   * @param {() => Promise<void>} work.refresh
   * @param {HTMLElement} work.state This shows a failure for as long as it lasts.
   * @returns {() => void} A function that has the revision looked at without delay.
   */
  repeat({ what, revision, refresh, state }) {
    /** @type {string | number | undefined} */
    let tried;
    let busy = false;
    let retryAt = Infinity;
    let retryDelay = FIRST_RETRY_MS;
    const attempt = async () => {
      busy = true;
      tried = revision();
      retryAt = Infinity;
      try {
        await refresh();
        retryDelay = FIRST_RETRY_MS;
        fill(state);
      } catch (error) {
        const failure = asFailure(error);
        fill(state, failureNotice(what, failure, retryNow));
        if (failure.mayPass) {
          retryAt = Date.now() + retryDelay;
          retryDelay = Math.min(retryDelay * 2, LONGEST_RETRY_MS);
        }
      }
      busy = false;
      look();
    };
    const look = () => {
      const due = tried !== revision() || Date.now() >= retryAt;
      const watched = tried === undefined || !document.hidden;
      if (due && watched && !busy && !this.signal.aborted) {
        attempt();
      }
    };
    const retryNow = () => {
      fill(state, waiting(`Loading ${what}`));
      retryAt = 0;
      look();
    };
    const timer = setInterval(look, TICK_MS);
    this.signal.addEventListener("abort", () => clearInterval(timer));
    queueMicrotask(look);
    return look;
  }

  /**
   * Does what the user asked for, once. Its button is disabled meanwhile, and `state` shows the outcome.
   * @param {object} action
   * @param {HTMLButtonElement} action.trigger
   * @param {HTMLElement} action.state
   * @param {string} action.doing Says what is under way, as in "Stopping".
   * @param {() => Promise<Content>} action.work
   */
  async act({ trigger, state, doing, work }) {
    trigger.disabled = true;
    fill(state, waiting(doing));
    try {
      fill(state, await work());
    } catch (error) {
      fill(state, outcomeNotice(asFailure(error)));
    }
    trigger.disabled = false;
  }

  /** @param {Question} question */
  async #text(question) {
    const { content } = await this.send(question);
    const text = await content.text();
    await this.#stillOpen();
    return text;
  }

  async #stillOpen() {
    if (this.signal.aborted) {
      await new Promise(() => {});
    }
  }
}

/** @param {string} doing */
export function waiting(doing) {
  return element("p", { className: "waiting", role: "status" }, `${doing}…`);
}

/**
 * A fault of the page itself is shown too, rather than a wait that never ends.
 * @param {unknown} error
 */
function asFailure(error) {
  if (error instanceof Failure) {
    return error;
  }
  reportError(error);
  return new Failure(`the page failed with ${error}; reload it`, false);
}

/**
 * @param {string} what
 * @param {Failure} failure
 * @param {() => void} retry
 */
function failureNotice(what, failure, retry) {
  return element(
    "p",
    { className: failure.mayPass ? "notice bad may-pass" : "notice bad", role: "alert" },
    `Could not load ${what}: ${failure.message}. `,
    failure.mayPass && "Trying again. ",
    button("Retry", retry, "plain"),
  );
}

/**
 * An action is not repeated, so its failure is dated, lest it be read as the present state, and can be put away.
 * @param {Failure} failure
 */
function outcomeNotice({ message, mayPass }) {
  const notice = element("p", { className: "notice bad", role: "alert" }, sentence(message));
  if (mayPass) {
    const dismiss = button("Dismiss", () => notice.remove(), "plain");
    fill(notice, `At ${new Date().toLocaleTimeString("en-GB")} this was given up: ${message}. `, dismiss);
  }
  return notice;
}
