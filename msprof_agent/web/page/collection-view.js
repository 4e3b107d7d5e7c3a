/** How far each node has got with a capture. */

import { box, fill, hint, section } from "./dom.js";
import { showDate, showNumber, showSize } from "./format.js";
import { badge } from "./glossary.js";
import { numbers, table } from "./table.js";

/** @param {import("./capture.js").Capture} capture */
export function collectionView({ scope, status }) {
  const content = box("");
  const revision = () => JSON.stringify([status().nodes, status().phase]);
  const refresh = async () => fill(content, nodeProgress(status()));
  const state = box("");
  scope.repeat({ what: "the nodes", revision, refresh, state });
  return [state, content];
}

/** @param {Api.CaptureStatus} status */
function nodeProgress(status) {
  const isWaiting = status.bytes === 0 && status.phase === "running";
  return section(
    "Nodes",
    hint(
      `Begun on ${showDate(status.created_at)}.`,
      isWaiting && " Results appear as soon as a profiler writes.",
    ),
    table("progress", status.nodes, [
      { title: "Node", value: (node) => node.node },
      { title: "State", value: (node) => node.activity, show: (node) => badge(node.activity) },
      numbers("Stored", (node) => node.bytes, showSize),
      numbers("Records", (node) => node.records, showNumber),
      numbers("Not records", (node) => node.bad_bytes, showSize),
      numbers("Lag", lagOf, showSize),
      { title: "Notes", value: (node) => node.notes.join("; ") },
    ]),
  );
}

/**
 * Only a node that is heard from can say how much it has yet to send.
 * @param {Api.NodeProgress} node
 */
function lagOf(node) {
  if (!node.online || node.activity === "offline") {
    return null;
  }
  return Object.values(node.devices).reduce((sum, device) => sum + device.lag_bytes, 0);
}
