/** SQL over one capture. The statement is kept in the address, and its result can be downloaded. */

import { option, remember } from "./address.js";
import { pathOf } from "./capture.js";
import { box, button, element, hint, section } from "./dom.js";
import { save } from "./download.js";
import { count } from "./format.js";
import { LONG_SECONDS } from "./scope.js";
import { table } from "./table.js";

/** @import { Capture } from "./capture.js" */

/** @typedef {{columns: string[], numeric: boolean[], rows: (string | null)[][]}} Result Every cell is text. */

const EXAMPLES = {
  "Who waits least":
    "SELECT job, rank, sum(wait_ns) / 1e6 AS wait_ms\nFROM collectives GROUP BY ALL ORDER BY wait_ms LIMIT 10",
  "Longest kernels":
    "SELECT node, device_id, name, (end_ns - start_ns) / 1e3 AS us\nFROM tasks ORDER BY us DESC LIMIT 20",
  "Steps by rank": "SELECT * FROM step_times ORDER BY job, step, rank LIMIT 1000",
  "List the tables": "SHOW TABLES",
};
const FIRST_ROWS = 100;

/** @param {Capture} capture */
export function queryView(capture) {
  const value = option("sql") || EXAMPLES["Who waits least"];
  const editor = element("textarea", { value, rows: 5, ariaLabel: "SQL", spellcheck: false });
  const trigger = element("button", { className: "primary" }, "Run");
  const state = element("div", { id: "result" });
  const run = () => {
    if (trigger.disabled) {
      return;
    }
    const sql = editor.value;
    remember({ sql });
    const work = async () => resultOf(capture, sql, await capture.scope.ask(question(capture, sql, "table")));
    capture.scope.act({ trigger, state, doing: "Running the query", work });
  };
  const examples = Object.entries(EXAMPLES).map(([label, sql]) => {
    const runExample = () => {
      editor.value = sql;
      run();
    };
    return button(label, runExample, "plain");
  });
  trigger.onclick = run;
  editor.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
      run();
    }
  };
  if (option("sql")) {
    run();
  }
  return section("Query", editor, box("toolbar", trigger, hint("Examples:"), examples), state);
}

/**
 * @param {Capture} capture
 * @param {string} sql
 * @param {string} format
 */
function question(capture, sql, format) {
  return {
    path: pathOf(capture.name, "/query"),
    method: "POST",
    body: { sql, format },
    seconds: LONG_SECONDS,
  };
}

/**
 * @param {Capture} capture
 * @param {string} sql
 * @param {Result} result
 */
function resultOf(capture, sql, { columns, numeric, rows }) {
  const state = box("");
  const downloads = ["csv", "json"].map((format) => {
    const work = async () => {
      const { content } = await capture.scope.send(question(capture, sql, format));
      save(content, `${capture.name}-query.${format}`);
      return null;
    };
    const act = () => capture.scope.act({ trigger, state, doing: "Preparing the download", work });
    const trigger = button(`Save as ${format.toUpperCase()}`, act);
    return trigger;
  });
  /** @type {import("./table.js").Column<(string | null)[]>[]} */
  const layout = columns.map((title, index) => ({
    title,
    numeric: numeric[index],
    value: (row) => (numeric[index] ? asNumber(row[index]) : row[index]),
    show: (row) => row[index] ?? "null",
  }));
  return [
    box("toolbar", element("strong", {}, count(rows.length, "row")), downloads),
    state,
    table("rows", rows, layout, { firstRows: FIRST_ROWS }),
  ];
}

/**
 * Whole numbers are compared in full, since times in nanoseconds have more digits than a float.
 * @param {string | null | undefined} text
 */
function asNumber(text) {
  if (!text || Number.isNaN(Number(text))) {
    return text;
  }
  return /^-?\d+$/.test(text) ? BigInt(text) : Number(text);
}
