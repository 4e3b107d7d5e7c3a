/** A table that sorts and filters. Its order and its filter are kept in the address. */

import { option, remember } from "./address.js";
import { box, button, element, fill, hint } from "./dom.js";
import { count, showNumber, UNKNOWN } from "./format.js";
import { explained } from "./glossary.js";

/** @import { Content } from "./dom.js" */

/** @typedef {string | number | bigint | null | undefined} Value */

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => Value} value Rows are sorted and filtered by this.
 * @property {(row: Row) => Content} [show] By default the value is shown as it is.
 * @property {boolean} [numeric]
 * @property {string} [term] The entry of the glossary that explains the column.
 */

const FIRST_ROWS = 16;
const MORE_ROWS = 500;
const FEWEST_ROWS_TO_FILTER = 9;
const TEXT_ORDER = new Intl.Collator("en", { numeric: true });

/**
 * Returns a column of numbers.
 * @template Row
 * @param {string} title
 * @param {(row: Row) => number | null | undefined} value
 * @param {(amount: number | null | undefined) => string} [format]
 * @returns {Column<Row>}
 */
export function numbers(title, value, format = showNumber, term = title.toLowerCase()) {
  return { title, value, show: (row) => format(value(row)), numeric: true, term };
}

/**
 * @template Row
 * @param {string} id This names the table in the address, and so is unique in its view.
 * @param {Row[]} rows They are shown in this order until a column is chosen.
 * @param {Column<Row>[]} columns
 * @param {{isMarked?: (row: Row) => boolean, firstRows?: number}} [settings]
 */
export function table(id, rows, columns, { isMarked, firstRows = FIRST_ROWS } = {}) {
  const grid = element("table", { id });
  const footer = box("table-footer");
  const filter = element("input", {
    type: "search",
    name: `${id} filter`,
    placeholder: "Filter",
    ariaLabel: `Filter ${id}`,
    value: option(`${id}.filter`),
  });

  /** @param {Row} row */
  const line = (row) => {
    const cells = columns.map((column) =>
      element("td", { className: alignment(column) }, shown(column, row)),
    );
    return element("tr", { className: isMarked?.(row) ? "marked" : "" }, cells);
  };

  const draw = () => {
    const limit = Number(option(`${id}.rows`)) || firstRows;
    const chosen = sorted(matching(rows, columns, filter.value), columns, option(`${id}.sort`));
    const headings = columns.map((column) => heading(id, column, draw));
    const lines = chosen.slice(0, limit).map(line);
    fill(grid, element("thead", {}, element("tr", {}, headings)), element("tbody", {}, lines));
    const showMore = () => {
      remember({ [`${id}.rows`]: limit + MORE_ROWS });
      draw();
    };
    fill(
      footer,
      lines.length < rows.length && hint(`${showNumber(lines.length)} of ${count(rows.length, "row")}`),
      lines.length < chosen.length && button("Show more", showMore, "plain"),
    );
  };

  filter.oninput = () => {
    remember({ [`${id}.filter`]: filter.value });
    draw();
  };
  filter.hidden = rows.length < FEWEST_ROWS_TO_FILTER && !filter.value;
  draw();
  return box("table", filter, box("scroll", grid), footer);
}

/**
 * The first click sorts numbers from the largest and text from A, and the next reverses that.
 * @template Row
 * @param {string} id
 * @param {Column<Row>} column
 * @param {() => void} redraw
 */
function heading(id, column, redraw) {
  const ascending = column.title;
  const descending = `-${column.title}`;
  const order = option(`${id}.sort`);
  const sort = () => {
    const [first, second] = column.numeric ? [descending, ascending] : [ascending, descending];
    remember({ [`${id}.sort`]: order === first ? second : first });
    redraw();
  };
  const ariaSort = { [ascending]: "ascending", [descending]: "descending" }[order] ?? null;
  const label = explained(button(column.title, sort), column.term ?? "");
  return element("th", { className: alignment(column), scope: "col", ariaSort }, label);
}

/** @param {{numeric?: boolean}} column */
function alignment(column) {
  return column.numeric ? "number" : "";
}

/**
 * @template Row
 * @param {Column<Row>} column
 * @param {Row} row
 */
function shown(column, row) {
  return column.show?.(row) ?? String(column.value(row) ?? UNKNOWN);
}

/**
 * Returns the rows that hold each word of the filter. A number must be a whole cell, so `5` finds rank 5 alone.
 * @template Row
 * @param {Row[]} rows
 * @param {Column<Row>[]} columns
 * @param {string} filter
 */
function matching(rows, columns, filter) {
  const words = filter.toLowerCase().match(/\S+/g) ?? [];
  return rows.filter((row) =>
    words.every((word) =>
      columns.some((column) => {
        const text = String(column.value(row) ?? "").toLowerCase();
        return column.numeric ? text === word : text.includes(word);
      }),
    ),
  );
}

/**
 * Rows with no value come last in either direction.
 * @template Row
 * @param {Row[]} rows
 * @param {Column<Row>[]} columns
 * @param {string} order A column's title, after a minus sign for a descending order.
 */
function sorted(rows, columns, order) {
  const column = columns.find(({ title }) => order === title || order === `-${title}`);
  if (!column) {
    return rows;
  }
  const direction = order === column.title ? 1 : -1;
  return rows.toSorted((one, other) => {
    const first = column.value(one) ?? null;
    const second = column.value(other) ?? null;
    if (first === null || second === null) {
      return Number(first === null) - Number(second === null);
    }
    if (typeof first === "string" || typeof second === "string") {
      return direction * TEXT_ORDER.compare(String(first), String(second));
    }
    return direction * (Number(first > second) - Number(first < second));
  });
}
