/** The words of the timeline: each row's name, what a row has to explain, and what a span is. */

import { box, element } from "./dom.js";
import { count, showSize, showTime } from "./format.js";
import { LANE_PX } from "./timeline-rows.js";
import { details } from "./tooltip.js";

/** @import { Row } from "./timeline-rows.js" */

const LABEL_PX = 14;
const TWO_LINE_PX = 28;

/** @type {Record<Api.Label["kind"], string>} */
const KIND_NAMES = {
  kernel: "kernel",
  collective: "communication",
  transit: "data in transit",
  wait: "waiting",
  host: "on the host",
  other: "other task",
};

/**
 * Returns the labels of the rows in view. Thin rows are labelled only as often as there is room.
 * @param {Row[]} rows
 * @param {Api.Collective | undefined} collective
 * @param {(rank: number) => void} toggle Folds or unfolds a rank.
 */
export function rowLabels(rows, collective, toggle) {
  const members = new Map(collective?.members.map((member) => [member.rank, member]));
  const labelled = rows.filter(
    ({ rank, bandPx }) => rank % 2 ** Math.ceil(Math.log2(LABEL_PX / bandPx)) === 0,
  );
  return labelled.map((row) => {
    const { rank, captured, lanes } = row;
    const name = element(
      "button",
      {
        name: `rank ${rank}`,
        disabled: !captured,
        ariaExpanded: String(Boolean(lanes)),
        title: captured ? `${captured.node}, device ${captured.device_id ?? "not known"}` : "",
        onclick: () => toggle(rank),
      },
      `rank ${rank}`,
      captured && row.bandPx >= TWO_LINE_PX && element("small", {}, captured.node),
    );
    name.style.height = `${Math.max(row.bandPx, LABEL_PX)}px`;
    const laneLabels = (lanes ?? []).map((lane) => {
      const label = element("div", { className: "lane", title: lane }, lane);
      label.style.height = `${LANE_PX}px`;
      return label;
    });
    const remark = row.bandPx >= LABEL_PX && remarkOn(row, members.get(rank));
    const label = box(row.marked ? "row marked" : "row", name, laneLabels, remark && box("remark", remark));
    label.style.top = `${row.top}px`;
    return label;
  });
}

/**
 * Returns what explains a row's emptiness, if anything must.
 * @param {Row} row
 * @param {Api.RankPart | undefined} member
 */
function remarkOn({ captured }, member) {
  if (!captured) {
    return "no data came from this rank";
  }
  if (member?.state === "absent") {
    return "never entered this collective";
  }
  if (member?.state === "launched") {
    return "its host launched this collective; its device was not seen to begin it";
  }
  return !captured.has_kernels && "kernels were not recorded";
}

/**
 * @param {number} rank
 * @param {Api.Span} span
 * @param {Api.Label} label
 * @param {Api.Outline} outline
 */
export function spanDetails(rank, span, label, outline) {
  const length = label.is_open ? "never ended" : showTime(span.end_ns - span.start_ns);
  const link = label.link ? ` over ${label.link}` : "";
  return details(
    span.seq === null ? label.name : `${label.name} #${span.seq}`,
    `${KIND_NAMES[label.kind]}, ${length}`,
    `rank ${rank}, at ${showTime(span.start_ns)}`,
    label.group_id && outline.groups[label.group_id],
    label.peer_rank !== null && `with rank ${label.peer_rank}`,
    Boolean(label.bytes) && `${showSize(label.bytes)}${link}`,
    span.seq !== null && "Click to join its members.",
  );
}

/**
 * Returns one line on how a collective went.
 * @param {Api.Collective} collective
 * @param {Api.Outline} outline
 */
export function collectiveCaption({ op_name, seq, group_id, members, last_rank, spread_ns }, outline) {
  /** @param {Api.RankPart["state"]} state */
  const number = (state) => members.filter((member) => member.state === state).length;
  const facts = [
    outline.groups[group_id],
    last_rank !== null && `rank ${last_rank} entered last, ${showTime(spread_ns)} after the first`,
    number("open") > 0 && `${count(number("open"), "rank")} never left it`,
    number("absent") > 0 && `${count(number("absent"), "rank")} never entered`,
    number("not_captured") > 0 && `${count(number("not_captured"), "rank")} gave no data`,
  ];
  return [element("strong", {}, `${op_name} #${seq}`), ` · ${facts.filter(Boolean).join(" · ")} `];
}
