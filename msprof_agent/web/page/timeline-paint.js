/**
 * Paints the timeline's canvases.
 *
 * The latest picture is painted wherever its times now lie. A zoom therefore shows at once, and sharpens when the
 * server's answer for the new window arrives.
 */

import { element } from "./dom.js";
import { roundInterval } from "./plot.js";
import { bandsOf } from "./timeline-rows.js";

/** @import { TimeWindow } from "./time-window.js" */
/** @import { Band, Row } from "./timeline-rows.js" */

const FONT = "11px system-ui, sans-serif";
const LEAST_NAMED_PX = 40;
const LEAST_NUMBERED_PX = 28;
const LEAST_LABELLED_HEIGHT_PX = 12;
const LEAST_PARTED_PX = 4;
const TICK_PX = 110;
const UNITS = [
  { name: "s", ns: 1e9 },
  { name: "ms", ns: 1e6 },
  { name: "µs", ns: 1e3 },
];

/** A canvas that is cleared and ready to be painted in CSS pixels, with the style sheet's colours. */
class Brush {
  /** @type {Map<string, string>} */
  #colours = new Map();
  #style;

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {TimeWindow} time
   */
  constructor(canvas, time) {
    this.time = time;
    this.width = canvas.clientWidth;
    this.height = canvas.clientHeight;
    canvas.width = this.width * devicePixelRatio;
    canvas.height = this.height * devicePixelRatio;
    this.#style = getComputedStyle(canvas);
    this.pen = penOf(canvas);
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.font = FONT;
    this.pen.textBaseline = "middle";
    this.pen.imageSmoothingEnabled = false;
  }

  /** @param {string} name */
  colour(name) {
    const colour = this.#colours.get(name) ?? this.#style.getPropertyValue(`--${name}`).trim();
    this.#colours.set(name, colour);
    return colour;
  }

  /**
   * Returns where a moment lies. What is far outside is brought near, since a canvas loses huge numbers.
   * @param {number} moment
   */
  x(moment) {
    return Math.min(Math.max(this.time.shareOf(moment) * this.width, -2), this.width + 2);
  }

  /**
   * Writes as much of a text as fits.
   * @param {string} text
   * @param {string} colour
   * @param {{left: number, right: number, y: number}} place
   */
  write(text, colour, { left, right, y }) {
    this.pen.save();
    this.pen.beginPath();
    this.pen.rect(left, y - 8, right - left - 3, 16);
    this.pen.clip();
    this.pen.fillStyle = this.colour(colour);
    this.pen.fillText(text, Math.max(left, 0) + 4, y);
    this.pen.restore();
  }
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {object} scene
 * @param {TimeWindow} scene.time
 * @param {Row[]} scene.rows Those in view.
 * @param {number} scene.scrollTop
 * @param {Api.StepSpan[]} scene.steps
 * @param {Api.Picture | undefined} scene.picture
 * @param {Api.Collective | undefined} scene.collective
 */
export function paintRows(canvas, { time, rows, scrollTop, steps, picture, collective }) {
  const brush = new Brush(canvas, time);
  const { pen } = brush;
  pen.fillStyle = brush.colour("line");
  for (const step of partedSteps(brush, steps)) {
    pen.fillRect(Math.round(brush.x(step.start_ns)), 0, 1, brush.height);
  }
  pen.translate(0, -scrollTop);
  pen.fillStyle = brush.colour("bad-ground");
  for (const row of rows.filter(({ marked }) => marked)) {
    pen.fillRect(0, row.top, brush.width, row.bandPx);
  }
  if (picture) {
    const pictures = new Map(picture.ranks.map((found) => [found.rank, found]));
    const bands = rows.flatMap((row) => {
      const found = pictures.get(row.rank);
      return found ? bandsOf(row, found) : [];
    });
    paintBands(brush, bands, picture);
  }
  if (collective) {
    joinMembers(brush, rows, collective);
  }
}

/**
 * @param {Brush} brush
 * @param {Band[]} bands
 * @param {Api.Picture} picture
 */
function paintBands(brush, bands, picture) {
  const strips = coverageStrips(brush, bands, picture.columns);
  const left = brush.time.shareOf(picture.start_ns) * brush.width;
  const width = brush.time.shareOf(picture.end_ns) * brush.width - left;
  for (const [index, band] of bands.entries()) {
    if (band.lane.coverage) {
      brush.pen.drawImage(strips, 0, index, picture.columns, 1, left, band.top, width, band.height);
    }
    paintSpans(brush, band, picture.labels);
  }
}

/**
 * Returns an image with a line of pixels for each band. A pixel is as opaque as its time is busy.
 * @param {Brush} brush
 * @param {Band[]} bands
 * @param {number} columns
 */
function coverageStrips(brush, bands, columns) {
  const image = new ImageData(columns, Math.max(bands.length, 1));
  const pixels = new Uint32Array(image.data.buffer);
  for (const [index, { lane }] of bands.entries()) {
    const coverage = atob(lane.coverage ?? "");
    const colour = asPixel(brush.colour(`span-${lane.kind}`));
    for (let column = 0; column < coverage.length; column += 1) {
      pixels[index * columns + column] = colour | (coverage.charCodeAt(column) << 24);
    }
  }
  const strips = element("canvas", { width: image.width, height: image.height });
  penOf(strips).putImageData(image, 0, 0);
  return strips;
}

/**
 * Turns `#rrggbb` into the low three bytes of a little-endian pixel.
 * @param {string} colour
 */
function asPixel(colour) {
  return Number.parseInt(colour.slice(5, 7) + colour.slice(3, 5) + colour.slice(1, 3), 16);
}

/**
 * @param {Brush} brush
 * @param {Band} band
 * @param {Api.Label[]} labels
 */
function paintSpans(brush, { lane, top, height }, labels) {
  const { pen } = brush;
  for (const { start_ns, end_ns, label } of lane.spans) {
    const { name, kind, is_open } = /** @type {Api.Label} */ (labels[label]);
    const left = brush.x(start_ns);
    const right = brush.x(end_ns);
    const parting = right - left > LEAST_PARTED_PX && height >= LEAST_PARTED_PX ? 1 : 0;
    pen.clearRect(right - parting, top, parting, height);
    pen.fillStyle = brush.colour(is_open ? "span-wait" : `span-${kind}`);
    pen.fillRect(left, top, Math.max(right - left - parting, 0.7), height);
    if (right - left >= LEAST_NAMED_PX && height >= LEAST_LABELLED_HEIGHT_PX) {
      const remark = (is_open && ", never ended") || (kind === "transit" && ", in transit") || "";
      brush.write(name + remark, "span-ink", { left, right, y: top + height / 2 + 0.5 });
    }
  }
}

/**
 * Outlines each member's part in a collective, and draws one line through the moments at which they entered.
 * @param {Brush} brush
 * @param {Row[]} rows
 * @param {Api.Collective} collective
 */
function joinMembers(brush, rows, collective) {
  const members = new Map(collective.members.map((member) => [member.rank, member]));
  const { pen } = brush;
  const line = new Path2D();
  for (const { rank, top, bandPx, marked } of rows) {
    const member = members.get(rank);
    if (member && member.start_ns !== null) {
      const left = brush.x(member.start_ns);
      const width = brush.x(member.end_ns ?? Infinity) - left;
      pen.strokeStyle = brush.colour(marked ? "bad" : "ink");
      pen.lineWidth = marked ? 2 : 1;
      pen.strokeRect(left, top + bandPx / 2 - 1, width, bandPx / 2 - 1);
      line.lineTo(left, top + bandPx / 2 - 1);
      line.moveTo(left, top + bandPx - 2);
    }
  }
  pen.strokeStyle = brush.colour("ink");
  pen.lineWidth = 1;
  pen.setLineDash([3, 3]);
  pen.stroke(line);
}

/**
 * Paints the times in the upper half of the ruler, and the steps in the lower.
 * @param {HTMLCanvasElement} canvas
 * @param {TimeWindow} time
 * @param {Api.StepSpan[]} steps
 */
export function paintRuler(canvas, time, steps) {
  const brush = new Brush(canvas, time);
  const { pen, height } = brush;
  const interval = roundInterval((time.length * TICK_PX) / Math.max(brush.width, 1));
  for (
    let tick = Math.max(Math.ceil(time.start / interval), 0) * interval;
    tick < time.end;
    tick += interval
  ) {
    const left = Math.round(brush.x(tick));
    pen.fillStyle = brush.colour("line");
    pen.fillRect(left, 2, 1, height / 2 - 4);
    brush.write(showMoment(tick, interval, time.end), "quiet", {
      left,
      right: left + TICK_PX,
      y: height / 4,
    });
  }
  for (const step of partedSteps(brush, steps)) {
    const left = Math.round(brush.x(step.start_ns));
    const right = brush.x(step.end_ns);
    pen.fillStyle = brush.colour("ground");
    pen.fillRect(left + 1, height / 2, right - left - 1, height / 2 - 2);
    if (right - left >= LEAST_NUMBERED_PX) {
      const name = right - left > 2 * LEAST_NUMBERED_PX ? `step ${step.step}` : String(step.step);
      brush.write(name, "quiet", { left, right, y: height * 0.75 - 1 });
    }
  }
}

/**
 * Returns the steps that are in view and wide enough to be told apart.
 * @param {Brush} brush
 * @param {Api.StepSpan[]} steps
 */
function partedSteps(brush, steps) {
  return steps.filter((step) => brush.x(step.end_ns) - brush.x(step.start_ns) > 2 * LEAST_PARTED_PX);
}

/**
 * Writes a moment with as many decimals as tell it from the next tick.
 * @param {number} moment
 * @param {number} interval
 * @param {number} latest This decides the unit, so that all ticks have the same.
 */
function showMoment(moment, interval, latest) {
  const unit = UNITS.find(({ ns }) => latest >= ns) ?? { name: "ns", ns: 1 };
  const decimals = Math.max(Math.ceil(Math.log10(unit.ns / interval)), 0);
  return `${(moment / unit.ns).toFixed(decimals)} ${unit.name}`;
}

/** @param {HTMLCanvasElement} canvas */
function penOf(canvas) {
  return /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
}
