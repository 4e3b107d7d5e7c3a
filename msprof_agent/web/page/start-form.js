/** The form that starts a capture. The aggregator reads and checks the fields as they were typed. */

import { addressOf, option } from "./address.js";
import { box, element, section } from "./dom.js";
import { receiptsOf, receiptTable } from "./receipts.js";
import { LONG_SECONDS } from "./scope.js";

/** @param {import("./scope.js").Scope} scope */
export function startForm(scope) {
  const trigger = element("button", { className: "primary" }, "Start");
  const state = element("div", { id: "refusals" });
  const form = element(
    "form",
    { className: "changes" },
    section(
      "New capture",
      box(
        "fields",
        field("Name", { name: "name", required: true, placeholder: "run1" }),
        field("Nodes", { name: "nodes", placeholder: "all, or npu[01-16]" }),
        field("Devices", { name: "devices", placeholder: "all, or 0-3,6" }),
        field("Switches", { name: "switches", placeholder: "all, or hccl" }),
        field("Duration", { name: "duration", placeholder: "10m, or 30s" }),
        field("Job", { name: "job", placeholder: "any, or a watched one", value: option("job") }),
        field("Steps", { name: "steps", placeholder: "no limit, or 5" }),
        field("Level", { name: "level", placeholder: "1, or 0 or 2" }),
        field("Labels", { name: "labels", placeholder: "commit=4f2a, lr=3e-4" }),
      ),
      box(
        "toolbar",
        trigger,
        checkbox("Record memory", "memory"),
        checkbox("Record shapes", "shapes"),
        checkbox("Take finished runs too", "existing"),
      ),
      state,
    ),
  );

  const work = async () => {
    const body = Object.fromEntries(new FormData(form));
    /** @type {Api.Receipts} */
    const receipts = await scope.ask({ path: "start", method: "POST", body, seconds: LONG_SECONDS });
    if (receipts.running && receipts.capture) {
      receiptsOf.set(receipts.capture, receipts);
      location.hash = addressOf(receipts.capture);
    }
    return receiptTable(receipts);
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    scope.act({
      trigger,
      state,
      doing: "Waiting for the nodes' answers. A hook may take until the next step",
      work,
    });
  };
  return form;
}

/**
 * @param {string} label
 * @param {Partial<HTMLInputElement>} properties
 */
function field(label, properties) {
  return element(
    "label",
    {},
    label,
    element("input", { autocomplete: "off", spellcheck: false, ...properties }),
  );
}

/**
 * @param {string} label
 * @param {string} name
 */
function checkbox(label, name) {
  return element(
    "label",
    { className: "inline" },
    element("input", { type: "checkbox", name, value: "true" }),
    label,
  );
}
