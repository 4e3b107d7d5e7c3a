/** The frame that all charts share: shapes in the data's own units, labels on two axes, and a tooltip. */

import { box, element } from "./dom.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

/** @import { Content } from "./dom.js" */

/** @typedef {{at: number, text: string, marked?: boolean}} Tick */
/** @typedef {{text: string, columns: number}} Bracket It names a run of columns below the axis. */
/** @typedef {{text: Content, href?: string}} Reading What a point of a chart says, and where a click leads. */

const SVG = "http://www.w3.org/2000/svg";
const MOST_TICKS = 16;
const WIDEST_COLUMN_PX = 72;

/**
 * @param {object} chart
 * @param {string} chart.label
 * @param {number} chart.columns The width in the data's units. No column is drawn narrower than a pixel.
 * @param {number} chart.rows The height in the data's units, counted from the top.
 * @param {number} chart.heightPx
 * @param {number} [chart.columnPx] The most that a column may take.
 * @param {Record<string, string>} chart.shapes The outline of everything of one class, as an SVG path.
 * @param {Tick[]} chart.across
 * @param {Tick[]} chart.down
 * @param {string} chart.acrossTitle
 * @param {Bracket[]} [chart.brackets]
 * @param {(column: number, row: number) => Reading | undefined} chart.read
 */
export function plot({
  label,
  columns,
  rows,
  heightPx,
  columnPx,
  shapes,
  across,
  down,
  acrossTitle,
  brackets = [],
  read,
}) {
  const picture = document.createElementNS(SVG, "svg");
  picture.setAttribute("viewBox", `0 0 ${columns} ${rows}`);
  picture.setAttribute("preserveAspectRatio", "none");
  picture.role = "img";
  picture.ariaLabel = label;
  picture.style.height = `${heightPx}px`;
  for (const [className, outline] of Object.entries(shapes)) {
    const path = document.createElementNS(SVG, "path");
    path.setAttribute("class", className);
    path.setAttribute("d", outline);
    picture.append(path);
  }

  /** @param {MouseEvent} event */
  const readAt = (event) => {
    const { left, top, width, height } = picture.getBoundingClientRect();
    const column = Math.floor(((event.clientX - left) / width) * columns);
    return read(column, Math.floor(((event.clientY - top) / height) * rows));
  };
  picture.onpointermove = (event) => {
    const reading = readAt(event);
    picture.classList.toggle("leads-on", Boolean(reading?.href));
    if (reading) {
      showTooltip(event, reading.text);
    } else {
      hideTooltip();
    }
  };
  picture.onpointerleave = hideTooltip;
  picture.onclick = (event) => {
    const href = readAt(event)?.href;
    if (href) {
      location.hash = href;
    }
  };

  const frame = box(
    "plot",
    box("axis down", ticks(down, "top", rows)),
    picture,
    box("axis-title", acrossTitle),
    box("axis across", ticks(across, "left", columns)),
    brackets.length > 0 && box("brackets", brackets.map(bracket)),
  );
  frame.style.setProperty("--narrowest", `${columns}px`);
  frame.style.setProperty("--widest", `${columns * (columnPx ?? WIDEST_COLUMN_PX)}px`);
  return box("scroll", frame);
}

/**
 * Returns the outline of a rectangle.
 * @param {number} x
 * @param {number} y
 * @param {number} width
 * @param {number} height
 */
export function rectangle(x, y, width, height) {
  return `M${x} ${y}h${width}v${height}h${-width}z`;
}

/**
 * Returns labels for a row of cells. Marked cells are labelled first, and the others make room for them.
 * @param {(number | string)[]} names
 * @param {(index: number) => boolean} [isMarked]
 * @returns {Tick[]}
 */
export function cellTicks(names, isMarked = () => false, most = MOST_TICKS) {
  const stride = 2 ** Math.max(Math.ceil(Math.log2(names.length / most)), 0);
  const all = names.map((name, index) => ({ at: index + 0.5, text: String(name), marked: isMarked(index) }));
  const candidates = [
    ...all.filter((tick) => tick.marked),
    ...all.filter((_, index) => index % stride === 0),
  ];
  /** @type {Tick[]} */
  const chosen = [];
  for (const tick of candidates) {
    if (chosen.every((other) => Math.abs(other.at - tick.at) > stride / 2)) {
      chosen.push(tick);
    }
  }
  return chosen;
}

/**
 * Returns the smallest of 1, 2 or 5 times a power of ten that is at least `least`.
 * @param {number} least
 */
export function roundInterval(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

/**
 * Returns labels for an axis that rises from zero at the bottom to `top`.
 * @param {number} top
 * @param {number} rows
 * @param {(amount: number) => string} format
 * @returns {Tick[]}
 */
export function amountTicks(top, rows, format) {
  const interval = roundInterval(top / 5);
  return Array.from({ length: Math.floor(top / interval) + 1 }, (_, index) => ({
    at: rows * (1 - (index * interval) / top),
    text: index ? tickText(format(index * interval)) : "0",
  }));
}

/**
 * Turns `1.50 s` into `1.5 s`, since a tick is a round number.
 * @param {string} amount
 */
export function tickText(amount) {
  return amount.replace(/[\d.]+/, (number) => String(Number(number)));
}

/**
 * Returns a chart's key.
 * @param {Record<string, Content>} meanings What each class of shape stands for.
 */
export function legend(meanings) {
  const entries = Object.entries(meanings).map(([className, meaning]) =>
    element("span", {}, element("i", { className: `swatch ${className}` }), meaning),
  );
  return element("p", { className: "legend" }, entries);
}

/** @param {Bracket} given */
function bracket({ text, columns }) {
  const label = element("span", { title: text }, text);
  label.style.flexGrow = String(columns);
  return label;
}

/**
 * @param {Tick[]} given
 * @param {"left" | "top"} side
 * @param {number} extent
 */
function ticks(given, side, extent) {
  return given.map(({ at, text, marked }) => {
    const label = element("span", { className: marked ? "marked" : "" }, text);
    label.style[side] = `${(100 * at) / extent}%`;
    return label;
  });
}
