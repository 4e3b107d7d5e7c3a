/** The buttons that act on one capture. They are made for that capture, and can reach no other. */

import { pathOf } from "./capture.js";
import { box, button, element, fill } from "./dom.js";
import { save } from "./download.js";
import { sentence } from "./format.js";
import { receiptsOf, receiptTable } from "./receipts.js";
import { LONG_SECONDS } from "./scope.js";

/** @import { Content } from "./dom.js" */

const DOWNLOADS = [
  { label: "HTML report", rest: "/report.html", ending: "report.html" },
  { label: "Perfetto trace", rest: "/export?format=trace", ending: "trace.json" },
  { label: "Parquet", rest: "/export?format=parquet", ending: "parquet.zip" },
  { label: "Ascend folders", rest: "/export?format=ascend", ending: "ascend.zip" },
  { label: "Raw files", rest: "/export?format=raw", ending: "raw.zip" },
];

export class CaptureActions {
  #name;
  #scope;
  #stop = this.#button("Stop", "Stopping", () => this.#command("stop"), "primary changes");
  #resend = this.#button(
    "Resend",
    "Asking the nodes to send again",
    () => this.#command("resend"),
    "changes",
  );
  #delete = button("Delete", () => this.#confirmDeletion(), "changes");
  #downloads = element("details", { className: "dropdown" });
  #situation = "";

  /**
   * @param {string} name
   * @param {import("./scope.js").Scope} scope
   */
  constructor(name, scope) {
    this.#name = name;
    this.#scope = scope;
    const choices = DOWNLOADS.map(({ label, rest, ending }) =>
      this.#button(label, `Preparing the download: ${label}`, () => this.#download(rest, ending)),
    );
    this.#downloads.append(element("summary", {}, "Download"), box("choices", choices));
    this.buttons = box("toolbar", this.#stop, this.#resend, this.#downloads, this.#delete);
    this.buttons.hidden = true;
    const receipts = receiptsOf.get(name);
    receiptsOf.delete(name);
    /** What the last action came to. */
    this.outcomes = element("div", { id: "receipts" }, receipts && receiptTable(receipts));
  }

  /**
   * Offers what can be done in this state. An outcome is taken away when the verdict changes, or a node comes or goes.
   * @param {Api.CaptureStatus} status
   */
  suit(status) {
    this.buttons.hidden = false;
    this.#stop.hidden = status.phase !== "running";
    this.#resend.hidden = !(status.command && ["incomplete", "unknown"].includes(status.verdict));
    this.#downloads.hidden = status.bytes === 0;
    this.#delete.hidden = status.phase !== "ended";
    const away = status.nodes.filter((node) => node.activity === "offline").map((node) => node.node);
    const situation = [status.verdict, ...away].join();
    if (this.#situation && this.#situation !== situation) {
      fill(this.outcomes);
    }
    this.#situation = situation;
  }

  /**
   * @param {string} label
   * @param {string} doing
   * @param {() => Promise<Content>} work
   * @param {string} [className]
   */
  #button(label, doing, work, className) {
    const trigger = button(
      label,
      () => this.#scope.act({ trigger, state: this.outcomes, doing, work }),
      className,
    );
    return trigger;
  }

  /** @param {"stop" | "resend"} type */
  async #command(type) {
    const situation = this.#situation;
    const body = { type, capture: this.#name };
    const receipts = await this.#scope.ask({ path: "commands", method: "POST", body, seconds: LONG_SECONDS });
    return situation === this.#situation && receiptTable(receipts);
  }

  #confirmDeletion() {
    const work = async () => {
      await this.#scope.send({ path: pathOf(this.#name), method: "DELETE", seconds: LONG_SECONDS });
      location.hash = "";
      return null;
    };
    if (confirm(`Delete ${this.#name} and all its data?`)) {
      this.#scope.act({ trigger: this.#delete, state: this.outcomes, doing: "Deleting", work });
    }
  }

  /**
   * @param {string} rest
   * @param {string} ending
   */
  async #download(rest, ending) {
    this.#downloads.open = false;
    const { content, headers } = await this.#scope.send({
      path: pathOf(this.#name, rest),
      seconds: LONG_SECONDS,
    });
    save(content, `${this.#name}-${ending}`);
    /** @type {Api.Exported | null} */
    const exported = JSON.parse(headers.get("Msprof-Export") ?? "null");
    return exported?.note ? element("p", { className: "notice" }, sentence(exported.note)) : null;
  }
}
