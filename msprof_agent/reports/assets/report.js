// A report's sections, for the web page and for the offline file alike.

function findingsView(report, openCollective) {
  const evidence = (shown) => el(
    "button",
    { className: "link", onclick: () => openCollective(shown.group_id, shown.seq) },
    `${shown.op_name} #${shown.seq}: ${showTime(shown.cost_ns)}`,
    shown.planes.length > 0 && `, planes ${foldNumbers(shown.planes)}`,
  );
  const card = (finding) => el(
    "div",
    { className: "finding" },
    el("p", {}, badge(finding.kind), ` ${finding.summary}.`),
    finding.evidence.map(evidence),
  );
  return section(
    "Findings",
    report.findings.length ? report.findings.map(card) : el("p", {}, "No findings."),
    report.notes.map((note) => hint(`Note: ${note}.`)),
  );
}

function tableView(title, rows, columns) {
  const shown = (key, value) => {
    if (key.endsWith("_ns")) return showTime(value);
    return key === "bytes" ? showSize(value) : value;
  };
  const keys = columns.split(" ");
  return rows.length > 0 && section(title, table(
    keys.map((key) => key.replace(/_ns$|_id$/, "")),
    rows.map((row) => keys.map((key) => shown(key, row[key]))),
    keys.map((key) => !["node", "name"].includes(key)),
  ));
}

// `loadTimeline(group, seq)` promises a collective's tasks. `view` keeps the reader's choices across refreshes.
function reportView(report, loadTimeline, view = {}) {
  const culprits = new Set(report.findings.flatMap((finding) => finding.ranks));
  const timelineBox = el("div", { id: "timeline" }, hint("Click a cell of the heat map to see its collective."));
  const heatBox = el("div", { id: "heat" });

  async function showCollective(group, seq) {
    try {
      const timeline = await loadTimeline(group, seq);
      const ranks = new Set(timeline.tasks.map(([rank]) => rank)).size;
      const some = ranks < timeline.members ? `: the first and last ${ranks} of ${timeline.members} to enter` : "";
      timelineBox.replaceChildren(
        el("h3", {}, `${timeline.op_name} #${seq} of group ${group}${some}`),
        ranks ? planeTimeline(timeline) : hint("It has no measured tasks."),
      );
    } catch (error) {
      timelineBox.replaceChildren(hint(error.message));
    }
  }

  async function openCollective(group, seq) {
    view.collective = [group, seq];
    await showCollective(group, seq);
    timelineBox.scrollIntoView({ block: "nearest" });
  }

  function showHeat(measure) {
    view.measure = measure;
    const choice = (value, label) =>
      el("button", { ariaPressed: String(value === measure), onclick: () => showHeat(value) }, label);
    heatBox.replaceChildren(
      el("p", { className: "choices" }, choice("own", "Own time above peers"), choice("late", "Entered late")),
      heatMap(report.heat, measure, culprits, openCollective),
    );
  }

  const first = report.findings.flatMap((finding) => finding.evidence)[0];
  const collective = view.collective ?? (first && [first.group_id, first.seq]) ?? view.fallback;
  if (collective) showCollective(...collective);
  if (report.heat.columns) showHeat(view.measure ?? "own");
  const charts = report.measured && [
    report.heat.columns > 0 && section("Ranks by collectives", heatBox),
    section("Links", hint("GB/s from the row's rank to the column's. Red is a finding. ",
      "Amber is low too, but within the noise, or from waiting for a late peer."),
      el("div", { id: "links" }, linkMatrix(report.links, report.findings))),
    section("Timeline by rank and plane", timelineBox),
  ];
  return el(
    "div",
    {},
    findingsView(report, openCollective),
    charts,
    tableView("Ranks", report.ranks, "rank node device_id collectives own_ns transit_ns wait_ns late_ns"),
    tableView("Planes", report.planes, "plane_id ranks tasks bytes transit_ns wait_ns"),
    tableView("Top operators", report.operators, "name calls total_ns longest_ns"),
    tableView("Steps", report.steps, "step runs mean_ns longest_ns"),
  );
}

function showOfflineReport() {
  const { report, timelines } = JSON.parse(document.getElementById("data").textContent);
  const load = async (group, seq) => {
    if (`${group}/${seq}` in timelines) return timelines[`${group}/${seq}`];
    throw new Error("This file holds the findings' collectives and the latest ones. The web page has them all.");
  };
  const [latest] = Object.values(timelines);
  document.getElementById("report").append(
    el("h1", {}, `${report.capture} `, badge(report.verdict)),
    problemList(report.problems) || "",
    reportView(report, load, { fallback: latest && [latest.group_id, latest.seq] }),
  );
}
