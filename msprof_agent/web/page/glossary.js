/** The page's terms. Each explains itself when it is pointed at or has the keyboard focus. */

import { element } from "./dom.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

/** @type {Record<string, string>} */
export const GLOSSARY = {
  compute: "Time in which at least one kernel ran on the device.",
  "exposed communication":
    "Time in which a collective ran and no kernel did. It includes waiting for late peers.",
  idle: "Time in which the device ran neither a kernel nor a collective, mostly because the host was behind.",
  overlapped: "The part of compute during which a collective ran too, so that it cost nothing.",
  cost: "The share of the job's time that mending this alone would save.",
  replay: "The job's dependency graph, played again. Prices are the difference that a mended replay makes.",
  stage:
    "The ranks that hold the same layers of a pipeline. A rank is compared only with those of its stage.",
  role: "What a group is for: tp is tensor, dp is data, pp is pipeline and ep is expert parallelism.",
  plane: "One of the parallel lanes on which a rank carries out its part of a collective.",
  transit: "Time inside collectives in which data moved.",
  wait: "Time inside collectives spent waiting for peers while no data moved.",
  late: "How long after the first member this rank entered its collectives, added up.",
  "bound by":
    "What sets an operator's pace, by the busiest pipe of its cores: compute (mac, vec), memory (mte, fixpipe), " +
    "scalar instructions, or latency if no pipe is busy. It needs hardware counters.",
  allocated: "Device memory that tensors use.",
  reserved: "Device memory that the allocator holds, used or not.",
  lag: "What the profiler has written on the node and the store does not hold yet.",
  spool: "Data on the node's disk that the aggregator has not yet confirmed.",
  uplink: "The node's data connection to the aggregator.",
  "not records": "Stored bytes that are not valid profiler records.",

  "slow rank": "One rank takes longer than the others of its stage for the same work, and they wait for it.",
  "slow node": "The ranks of one node are slow together, which points at the machine.",
  "slow link": "Data moves more slowly between two ranks than over other links of the same kind.",
  hang: "A collective that never ended. The named ranks never entered it; the others wait for them.",
  "missing rank": "A member of the job that gave no data.",
  "stage imbalance": "One stage of the pipeline has more work than the others.",
  "uneven work": "Ranks get unequal work, as with sequences of different lengths or hot experts.",
  pauses: "Now this rank and now that one stands idle, as in garbage collection.",
  "host bound": "The devices wait for the host to launch their next kernel.",
  "pipeline bubble": "Stages wait while the pipeline fills and drains.",
  "small transfers": "Transfers are too small to reach the links' bandwidth.",
  "ai cpu operators": "Operators run on the device's AI CPU, which is far slower than its AI cores.",
  slowdown: "A watched job makes progress more slowly than it did.",

  collecting: "The capture is running.",
  stopping: "The capture was told to stop, and nodes are still sending what they hold.",
  complete: "Every node closed the capture, and every byte that it read is stored.",
  cut: "All that was read is stored, but a profiler was not seen to finish.",
  incomplete: "Some data is known to be missing.",
  empty: "Nothing was collected.",
  unknown: "A node, or the broker, has not been heard from, so nothing can be proved.",
  offline: "The node's agent is not connected to the broker. What it holds arrives when it returns.",
  silent: "The node did not answer.",
};

/** @type {Record<string, string[]>} */
const TONES = {
  good: ["complete", "online", "accepted", "closed", "running"],
  busy: ["collecting", "stopping", "waiting"],
  doubtful: ["cut", "unknown", "empty", "silent", "idle", "slow"],
  bad: ["incomplete", "offline", "refused", "hung", "failed"],
};

/**
 * Returns a term of the glossary, written as `text`.
 * @param {string} name
 */
export function term(name, text = name) {
  return explained(element("span", { className: "term", tabIndex: 0 }, text), name);
}

/**
 * Returns a state or a kind as a coloured word.
 * @param {string} word
 * @param {string} [tone] By default the word has its usual one.
 */
export function badge(word, tone = Object.keys(TONES).find((known) => TONES[known]?.includes(word))) {
  const name = word.replaceAll("_", " ");
  return explained(element("span", { className: `badge ${tone ?? ""}` }, name), name);
}

/**
 * Makes an element show the meaning of a term, if the glossary has it.
 * @param {HTMLElement} target
 * @param {string} name
 */
export function explained(target, name) {
  const meaning = GLOSSARY[name];
  if (meaning) {
    target.ariaDescription = meaning;
    const explain = () => {
      const { left, bottom } = target.getBoundingClientRect();
      showTooltip({ clientX: left, clientY: bottom }, meaning);
    };
    target.onpointerenter = explain;
    target.onfocus = explain;
    target.onpointerleave = hideTooltip;
    target.onblur = hideTooltip;
  }
  return target;
}
