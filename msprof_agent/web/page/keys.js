/** The keys that work on every view, and the help that lists all keys and terms. */

import { box, button, element, section } from "./dom.js";
import { GLOSSARY } from "./glossary.js";
import { hideTooltip } from "./tooltip.js";

const KEYS = {
  "1 to 7": "Open a view of the capture",
  "/": "Filter the first table",
  "?": "Show this help",
  "W, S or +, −": "Zoom the timeline in and out. So does the wheel with Ctrl held",
  "A, D or ←, →": "Move the timeline. So does dragging it",
  "0 (zero)": "Show the whole capture",
  Esc: "Let go of the chosen collective",
  "Ctrl+Enter": "Run the query",
};

export function listenToKeys() {
  window.addEventListener("keydown", (event) => {
    if (!isShortcut(event)) {
      return;
    }
    if (event.key === "?") {
      showHelp();
    } else if (event.key === "/") {
      event.preventDefault();
      find("main input[type=search]:not([hidden])")?.focus();
    } else if (event.key === "Escape") {
      hideTooltip();
    } else if (/^[1-9]$/.test(event.key)) {
      find(`.tabs a:nth-of-type(${event.key})`)?.click();
    }
  });
}

/**
 * Returns whether a key is meant for the page, rather than for a field, a dialog or the browser.
 * @param {KeyboardEvent} event
 */
export function isShortcut(event) {
  const isTyping = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
  return !(isTyping || event.ctrlKey || event.metaKey || event.altKey);
}

export function showHelp() {
  const dialog = element("dialog", { ariaLabel: "Help" });
  const close = button("Close", () => dialog.close());
  dialog.append(box("toolbar end", close), section("Keys", list(KEYS)), section("Terms", list(GLOSSARY)));
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
}

/** @param {Record<string, string>} meanings */
function list(meanings) {
  const entries = Object.entries(meanings).map(([name, meaning]) => [
    element("dt", {}, name),
    element("dd", {}, meaning),
  ]);
  return element("dl", {}, entries);
}

/**
 * @param {string} selector
 * @returns {HTMLElement | null}
 */
function find(selector) {
  return document.querySelector(selector);
}
