/** The nodes' answers to a command. */

import { box, element } from "./dom.js";
import { showNames } from "./format.js";
import { badge } from "./glossary.js";

/**
 * The answers to a start, which the form leaves here for the capture's view.
 * @type {Map<string, Api.Receipts>}
 */
export const receiptsOf = new Map();

/**
 * Returns a line for each answer, with the nodes that gave it.
 * @param {Api.Receipts} receipts
 */
export function receiptTable(receipts) {
  const alike = Map.groupBy(receipts.nodes, ({ outcome, message }) => `${outcome} ${message}`);
  const lines = [...alike.values()].map((same) => {
    const [first] = same;
    const nodes = element("strong", {}, showNames(same.map((receipt) => receipt.node)));
    return first && element("p", {}, badge(first.outcome), " ", nodes, " ", first.message);
  });
  return box("receipts", lines);
}
