/** Saves answers as files. A plain link could not send the token. */

import { element } from "./dom.js";

const KEEP_MS = 60_000;

/**
 * @param {Blob} content
 * @param {string} fileName
 */
export function save(content, fileName) {
  const href = URL.createObjectURL(content);
  element("a", { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEEP_MS);
}
