/** The nodes that have reported, below the form that starts a capture on them. */

import { addressOf } from "./address.js";
import { box, hint, link, section } from "./dom.js";
import { count, showSize } from "./format.js";
import { badge } from "./glossary.js";
import { every, QUICK_SECONDS } from "./scope.js";
import { startForm } from "./start-form.js";
import { numbers, table } from "./table.js";

/** @param {import("./scope.js").Scope} scope */
export function nodesView(scope) {
  const question = { path: "fleet", seconds: QUICK_SECONDS };
  const nodes = scope.follow({ question, what: "the nodes", revision: every(2), draw: nodeTable });
  return [startForm(scope), nodes];
}

/** @param {Api.NodeRow[]} nodes */
function nodeTable(nodes) {
  if (nodes.length === 0) {
    return section(
      "Agents",
      hint("No agent has reported. Start one on each node with “msprof-agent agent”."),
    );
  }
  const online = nodes.filter((node) => node.state === "online");
  const unknown = nodes.some((node) => node.state === "unknown");
  return section(
    unknown ? count(nodes.length, "node") : `${online.length} of ${count(nodes.length, "node")} online`,
    table("nodes", nodes, [
      { title: "Node", value: (node) => node.node },
      { title: "State", value: (node) => node.state, show: (node) => badge(node.state) },
      { title: "Doing", value: (node) => node.captures.map((use) => use.capture).join(), show: doing },
      { title: "Uplink", value: (node) => node.uplink, term: "uplink" },
      numbers("Spool", (node) => node.spool_bytes, showSize),
      { title: "Version", value: (node) => node.version },
    ]),
  );
}

/** @param {Api.NodeRow} node */
function doing(node) {
  if (node.state !== "online") {
    return "not known";
  }
  if (node.captures.length === 0) {
    return "nothing";
  }
  return node.captures.map((use) => box("", link(addressOf(use.capture), use.capture), `: ${use.doing}`));
}
