/** Turns the wheel, the pointer and the keys into movements of the timeline. */

import { isShortcut } from "./keys.js";
import { hideTooltip } from "./tooltip.js";

/** @import { Timeline } from "./timeline.js" */
/** @import { TimeWindow } from "./time-window.js" */

export const ZOOM_STEP = 2;
const MOVE_STEP = 0.2;
/** The wheel's travel, in pixels, that doubles or halves the window. */
const WHEEL_DOUBLING_PX = 150;
/** A pointer that moves less than this between press and release has clicked. */
const CLICK_PX = 4;

/** @type {{keys: string[], act: (time: TimeWindow, anchor: number) => void}[]} */
const KEYS = [
  { keys: ["w", "+", "="], act: (time, anchor) => time.zoom(1 / ZOOM_STEP, anchor) },
  { keys: ["s", "-"], act: (time, anchor) => time.zoom(ZOOM_STEP, anchor) },
  { keys: ["a", "arrowleft"], act: (time) => time.move(-MOVE_STEP) },
  { keys: ["d", "arrowright"], act: (time) => time.move(MOVE_STEP) },
  { keys: ["0"], act: (time) => time.showAll() },
];

/**
 * @param {Timeline} timeline
 * @param {HTMLCanvasElement} canvas
 * @param {AbortSignal} signal Listening ends with it.
 */
export function listen(timeline, canvas, signal) {
  /** Keys zoom about the pointer while it is over the rows. */
  let anchor = 0.5;
  /** @type {{pressedX: number, lastX: number, hasMoved: boolean} | undefined} */
  let drag;

  canvas.onpointerdown = (event) => {
    drag = { pressedX: event.clientX, lastX: event.clientX, hasMoved: false };
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    anchor = event.offsetX / canvas.clientWidth;
    if (!drag) {
      timeline.explain(event);
    } else if (drag.hasMoved || Math.abs(event.clientX - drag.pressedX) >= CLICK_PX) {
      const share = (drag.lastX - event.clientX) / canvas.clientWidth;
      drag = { ...drag, lastX: event.clientX, hasMoved: true };
      timeline.change((time) => time.move(share));
    }
  };
  canvas.onpointerup = (event) => {
    if (drag && !drag.hasMoved) {
      timeline.choose(event);
    }
  };
  canvas.onlostpointercapture = () => {
    drag = undefined;
  };
  canvas.onpointerleave = () => {
    anchor = 0.5;
    hideTooltip();
  };
  canvas.ondblclick = (event) => timeline.zoomTo(event);

  /** @param {WheelEvent} event */
  const onWheel = (event) => {
    const sideways = event.shiftKey ? event.deltaX + event.deltaY : event.deltaX;
    if (event.ctrlKey || event.metaKey) {
      event.preventDefault();
      timeline.change((time) =>
        time.zoom(2 ** (event.deltaY / WHEEL_DOUBLING_PX), event.offsetX / canvas.clientWidth),
      );
    } else if (Math.abs(sideways) >= Math.abs(event.deltaY)) {
      event.preventDefault();
      timeline.change((time) => time.move(sideways / canvas.clientWidth));
    }
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });

  /** @param {KeyboardEvent} event */
  const onKey = (event) => {
    if (!isShortcut(event)) {
      return;
    }
    const binding = KEYS.find(({ keys }) => keys.includes(event.key.toLowerCase()));
    if (binding) {
      event.preventDefault();
      timeline.change((time) => binding.act(time, anchor));
    } else if (event.key === "Escape") {
      timeline.letGo();
    }
  };
  window.addEventListener("keydown", onKey, { signal });
}
