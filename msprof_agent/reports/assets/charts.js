// The heat map, the link matrix and the plane timeline, each on one canvas.

const CHART = { width: 1080, left: 96, top: 22, ink: "#55606e", empty: "#f1f3f6" };
const TASK_COLOURS = { wait: "#eba23f", transfer: "#2f6fd0", other: "#9aa5b4", open: "#c92a2a" };

function warmth(share) {
  const [from, to, part] = share < 0.5
    ? [[255, 250, 235], [245, 170, 70], share * 2]
    : [[245, 170, 70], [165, 20, 30], Math.min(share, 1) * 2 - 1];
  return `rgb(${from.map((value, n) => Math.round(value + (to[n] - value) * part))})`;
}

function median(values) {
  return values.toSorted((a, b) => a - b)[(values.length - 1) >> 1];
}

// `describe(x, y)` gives the text for a point, and perhaps what a click there does.
function chart(label, width, height, draw, describe) {
  const scale = Math.min(window.devicePixelRatio || 1, 2);
  const canvas = el("canvas", { width: width * scale, height: height * scale, role: "img", ariaLabel: label });
  canvas.style.width = `${width}px`;
  const pen = canvas.getContext("2d");
  pen.scale(scale, scale);
  Object.assign(pen, { font: "11px system-ui, sans-serif", textBaseline: "middle" });
  draw(pen);
  const readout = el("p", { className: "readout" }, "Point at the chart for details.");
  const at = (event) => {
    const zoom = width / canvas.clientWidth;
    return describe(event.offsetX * zoom, event.offsetY * zoom);
  };
  canvas.onmousemove = (event) => {
    const found = at(event);
    if (found) readout.textContent = found.text;
    canvas.style.cursor = found?.open ? "pointer" : "default";
  };
  canvas.onclick = (event) => at(event)?.open?.();
  return el("figure", {}, canvas, readout);
}

function write(pen, text, x, y, align = "right", colour = CHART.ink) {
  Object.assign(pen, { fillStyle: colour, textAlign: align });
  pen.fillText(text, x, y);
}

// Culprits are always named; the other labels make room for them.
function labelRanks(pen, ranks, rowHeight, culprits) {
  const middle = (row) => CHART.top + (row + 0.5) * rowHeight;
  const taken = [];
  const label = (row, colour) => {
    if (taken.some((y) => Math.abs(y - middle(row)) < 12)) return;
    taken.push(middle(row));
    write(pen, `rank ${ranks[row]}`, CHART.left - 6, middle(row), "right", colour);
  };
  ranks.forEach((rank, row) => culprits.has(rank) && label(row, TASK_COLOURS.open));
  const every = rowHeight >= 12 ? 1 : 2 ** Math.ceil(Math.log2(24 / rowHeight));
  for (let row = 0; row < ranks.length; row += every) label(row, CHART.ink);
}

// Own time is shown above the median of the column, so that a row stands out against its peers.
function heatValues(heat, measure) {
  if (measure === "late") return heat.late;
  const usual = Array.from({ length: heat.columns }, (_, column) =>
    median(heat.own.filter((value, n) => n % heat.columns === column && value >= 0)));
  return heat.own.map((value, n) => (value < 0 ? -1 : Math.max(value - usual[n % heat.columns], 0)));
}

function heatMap(heat, measure, culprits, openCollective) {
  const values = heatValues(heat, measure);
  const typicalOwn = median(heat.own.filter((value) => value >= 0));
  const sorted = values.toSorted((a, b) => b - a);
  const top = Math.max(sorted[Math.min(heat.columns >> 3, sorted.length - 1)], typicalOwn / 4, 1);
  const rowHeight = Math.min(20, Math.max(560 / heat.ranks.length, 0.5));
  const columnWidth = Math.min((CHART.width - CHART.left) / heat.columns, 60);
  const draw = (pen) => {
    // The hottest cells are drawn last and at least two pixels high, so one rank in a thousand shows.
    for (const n of [...values.keys()].sort((a, b) => values[a] - values[b])) {
      pen.fillStyle = values[n] < 0 ? CHART.empty : warmth(values[n] / top);
      const [row, column] = [Math.floor(n / heat.columns), n % heat.columns];
      const height = rowHeight > 6 ? rowHeight - 1 : Math.max(rowHeight, 2);
      pen.fillRect(CHART.left + column * columnWidth, CHART.top + row * rowHeight, Math.ceil(columnWidth), height);
    }
    labelRanks(pen, heat.ranks, rowHeight, culprits);
    write(pen, `${heat.collectives} collectives in order of time →`, CHART.left, 9, "left");
    write(pen, `darkest: ${showTime(top * 1000)} or more`, CHART.width, 9);
  };
  const describe = (x, y) => {
    const column = Math.floor((x - CHART.left) / columnWidth);
    if (column < 0 || column >= heat.columns) return null;
    const reach = rowHeight < 3 ? 2 : 0;
    const rowAt = (offset) => Math.floor((y + offset - CHART.top) / rowHeight);
    const near = Array.from({ length: rowAt(reach) - rowAt(-reach) + 1 }, (_, n) => (rowAt(-reach) + n) * heat.columns + column);
    const [n] = near.filter((cell) => values[cell] >= 0).sort((a, b) => values[b] - values[a]);
    if (n === undefined) return null;
    const [group, seq] = [heat.groups[heat.group[n]], heat.seq[n]];
    return {
      text: `rank ${heat.ranks[Math.floor(n / heat.columns)]}, collective #${seq} of group ${group}: ` +
        `${showTime(heat.own[n] * 1000)} of own time, entered ${showTime(heat.late[n] * 1000)} late`,
      open: () => openCollective(group, seq),
    };
  };
  return chart("ranks by collectives", CHART.width, CHART.top + heat.ranks.length * rowHeight + 8, draw, describe);
}

// A link into a late rank looks slow too, so only those that a finding names are red.
function linkMatrix(allLinks, findings) {
  const named = findings.filter((finding) => finding.kind === "slow_link").map((finding) => finding.ranks);
  const blamed = (link) => named.some((ends) => ends.includes(link.src_rank) && ends.includes(link.dst_rank));
  const known = allLinks.filter((link) => link.gbps && link.src_rank !== null && link.dst_rank !== null);
  if (!known.length) return hint("No measured transfer has both its ends known.");
  const ranks = [...new Set(known.flatMap((link) => [link.src_rank, link.dst_rank]))].sort((a, b) => a - b);
  const place = new Map(ranks.map((rank, n) => [rank, n]));
  const byType = Map.groupBy(known, (link) => link.link);
  const usual = new Map([...byType].map(([type, links]) => [type, median(links.map((link) => link.gbps))]));
  const loss = (link) => Math.max(1 - link.gbps / usual.get(link.link), 0);
  const side = Math.min(34, 600 / ranks.length);
  const centre = (link) => [
    CHART.left + (place.get(link.dst_rank) + 0.5) * side,
    CHART.top + (place.get(link.src_rank) + 0.5) * side,
  ];
  const draw = (pen) => {
    pen.fillStyle = CHART.empty;
    pen.fillRect(CHART.left, CHART.top, ranks.length * side, ranks.length * side);
    for (const link of known.toSorted((a, b) => blamed(a) - blamed(b) || loss(a) - loss(b))) {
      const [slow, [x, y]] = [blamed(link), centre(link)];
      const size = Math.max(side - 1, slow ? 7 : 1.5);
      pen.fillStyle = slow ? warmth(1) : loss(link) > 0.1 ? warmth(0.35) : "#9dc0ee";
      pen.fillRect(x - size / 2, y - size / 2, size, size);
      if (side >= 24) write(pen, link.gbps.toFixed(0), x, y, "center", slow ? "#fff" : "#17202b");
    }
    labelRanks(pen, ranks, side, new Set(named.flat()));
    const every = 2 ** Math.max(Math.ceil(Math.log2(30 / side)), 0);
    ranks.forEach((rank, n) => n % every || write(pen, rank, CHART.left + (n + 0.5) * side, 12, "center"));
  };
  const describe = (x, y) => {
    const reach = Math.max(side / 2, 4);
    const near = known.filter((link) => centre(link).every((value, n) => Math.abs(value - [x, y][n]) <= reach));
    const [link] = near.sort((a, b) => loss(b) - loss(a));
    return link && {
      text: `rank ${link.src_rank} to rank ${link.dst_rank} over ${link.link}: ${link.gbps.toFixed(1)} GB/s ` +
        `(usually ${usual.get(link.link).toFixed(1)}), ${showSize(link.bytes)}`,
    };
  };
  const extent = ranks.length * side + 16;
  return chart("bandwidth between ranks", CHART.left + extent, CHART.top + extent, draw, describe);
}

function planeTimeline(timeline) {
  const tasks = timeline.tasks.map(([rank, plane, name, start, end, peer, bytes, link]) =>
    ({ rank, plane, name: name ?? "unnamed", start, end, peer, bytes, link }));
  const lanes = [...Map.groupBy(tasks, (task) => `${task.rank}/${task.plane}`).values()];
  const laneHeight = Math.min(16, Math.max(720 / lanes.length, 3));
  const length = Math.max(...tasks.map((task) => task.end ?? task.start * 1.25), 1000);
  const xOf = (time) => CHART.left + ((time ?? length) / length) * (CHART.width - CHART.left - 30);
  const kindOf = (task) => {
    if (task.end === null) return "open";
    if (/wait/i.test(task.name)) return "wait";
    return task.bytes && task.link !== "ON_CHIP" ? "transfer" : "other";
  };
  const draw = (pen) => {
    for (let n = 0; n <= 5; n += 1) write(pen, showTime((length * n) / 5), xOf((length * n) / 5), 9, "center");
    lanes.forEach((lane, row) => {
      const y = CHART.top + row * laneHeight;
      if (lane[0].rank !== lanes[row - 1]?.[0].rank) {
        pen.fillStyle = "#d5dae2";
        pen.fillRect(0, y - 1, CHART.width, 1);
        write(pen, `rank ${lane[0].rank}`, 0, y + 7, "left");
      }
      if (laneHeight >= 11) write(pen, `p${lane[0].plane}`, CHART.left - 6, y + laneHeight / 2);
      for (const task of lane) {
        pen.fillStyle = TASK_COLOURS[kindOf(task)];
        pen.fillRect(xOf(task.start), y, Math.max(xOf(task.end) - xOf(task.start), 1), laneHeight - 1);
      }
    });
  };
  const describe = (x, y) => {
    const lane = lanes[Math.floor((y - CHART.top) / laneHeight)];
    const task = lane?.findLast((found) => xOf(found.start) - 1 <= x && x <= xOf(found.end) + 1);
    return task && {
      text: `rank ${task.rank}, plane ${task.plane}: ${task.name}, ` +
        (task.end === null ? "never ended" : showTime(task.end - task.start)) +
        (task.peer === null ? "" : `, with rank ${task.peer}`) +
        (task.bytes ? `, ${showSize(task.bytes)} over ${task.link}` : ""),
    };
  };
  const key = Object.entries(TASK_COLOURS).map(([kind, colour]) => {
    const swatch = el("i");
    swatch.style.background = colour;
    return el("span", {}, swatch, kind);
  });
  const figure = chart("tasks by rank and plane", CHART.width, CHART.top + lanes.length * laneHeight + 8, draw, describe);
  return el("div", {}, el("p", { className: "key" }, key), figure);
}
