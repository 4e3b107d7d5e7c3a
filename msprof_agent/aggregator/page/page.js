// The aggregator's page: it polls the API, and redraws what has changed.

const POLL_MS = 1000;
const LIVE_REPORT_MS = 3000;
const MAX_RESULT_ROWS = 1000;
const $ = (id) => document.getElementById(id);
const openCapture = () => decodeURIComponent(location.hash.slice(1));
const captureUrl = (name, rest = "") => `captures/${encodeURIComponent(name)}${rest}`;

let shown = {};
const receipts = new Map();

async function call(path, method = "GET", body = undefined) {
  const headers = { "Content-Type": "application/json" };
  if (sessionStorage.token) headers.Authorization = `Bearer ${encodeURIComponent(sessionStorage.token)}`;
  const response = await fetch(`api/${path}`, { method, headers, body: JSON.stringify(body) });
  $("login").hidden = response.status !== 401;
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

const api = async (...request) => (await call(...request)).json();

function say(id, message) {
  Object.assign($(id), { textContent: message, hidden: !message });
}

// Redrawing only on a change keeps scroll positions and selections.
function redraw(id, data, view) {
  const key = JSON.stringify(data);
  if (shown[id] === key) return;
  shown[id] = key;
  $(id).replaceChildren(view(data) || "");
}

function action(work) {
  return async (event) => {
    event.preventDefault();
    const button = event.submitter ?? event.target;
    button.disabled = true;
    say("error", "");
    try {
      await work(event.target);
    } catch (error) {
      say("error", error.message);
    }
    button.disabled = false;
  };
}

function capturesView([captures, current]) {
  const link = ([name, verdict]) => el(
    "a", { href: `#${encodeURIComponent(name)}`, ariaCurrent: name === current ? "page" : null }, name, badge(verdict));
  return captures.length ? el("div", {}, captures.map(link)) : hint("None yet.");
}

function nodeRow(node) {
  const held = Map.groupBy(Object.entries(node.devices), ([, device]) =>
    (device.capture ? `${device.capture} (${device.switches.join(", ")})` : "idle"));
  const devices = [...held].map(([use, entries]) =>
    `${entries.length > 64 ? "all" : foldNumbers(entries.map(([id]) => Number(id)))}: ${use}`);
  return [node.node, node.online, devices.join("; ") || "idle", node.uplink, showSize(node.counters.spool_bytes), node.version];
}

function nodesView(rows) {
  if (!rows.length) return hint("No agent has reported. Start one on each node with “msprof-agent agent”.");
  const cells = rows.map(([name, online, ...rest]) => [name, badge(online ? "online" : "offline"), ...rest]);
  return table(["node", "state", "devices", "uplink", "spool", "version"], cells);
}

function receiptsView(answers) {
  if (!answers) return null;
  const alike = Map.groupBy(answers.nodes, (receipt) => `${receipt.outcome} ${receipt.message}`);
  const rows = [...alike.values()].map((same) => [
    same.length > 8 ? `${same[0].node} and ${same.length - 1} more` : same.map((receipt) => receipt.node).join(", "),
    badge(same[0].outcome),
    same[0].message,
  ]);
  return section("The nodes' answers", table(["nodes", "answer", "message"], rows));
}

function progressView(status) {
  const lag = (node) => Object.values(node.devices).reduce((sum, device) => sum + device.lag_bytes, 0);
  const rows = status.nodes.map((node) => [
    node.node, badge(node.state), showSize(node.bytes), node.records.toLocaleString("en"),
    showSize(node.bad_bytes), showSize(lag(node)), node.notes.join("; "),
  ]);
  const totals = `${status.records.toLocaleString("en")} records in ${showSize(status.bytes)} from ${rows.length} nodes`;
  return el(
    "section",
    {},
    el("details", { open: status.verdict !== "complete" }, el("summary", {}, totals),
      table(["node", "state", "bytes", "records", "bad", "lag", "notes"], rows, [0, 0, 1, 1, 1, 1]),
      problemList(status.undecoded)),
    problemList(status.problems),
  );
}

async function refreshReport(name, status) {
  const page = shown;
  const live = status.verdict === "collecting";
  const key = live ? Math.floor(Date.now() / LIVE_REPORT_MS) : `${status.verdict} ${status.bytes} ${status.queryable}`;
  if (page.loading || page.reportKey === key) return;
  Object.assign(page, { loading: true, reportKey: key });
  try {
    const report = await api(captureUrl(name, "/report?heat=true"));
    const loadTimeline = (group, seq) => api(captureUrl(name, `/timeline?group=${group}&seq=${seq}`));
    if (page === shown) redraw("report", report, () => reportView(report, loadTimeline, page));
  } catch (error) {
    if (page === shown) redraw("report", error.message, (message) => el("p", { className: "error" }, message));
  }
  page.loading = false;
}

async function refresh() {
  const [name, page] = [openCapture(), shown];
  const captures = await api("captures");
  const detail = await api(name ? captureUrl(name) : "nodes").catch((error) => error);
  if (page !== shown) return;
  redraw("captures", [captures.toReversed().map((capture) => [capture.capture, capture.verdict]), name], capturesView);
  $("home-link").ariaCurrent = name ? null : "page";
  $("home").hidden = Boolean(name);
  $("capture").hidden = !name || detail instanceof Error;
  if (detail instanceof Error) throw detail;
  if (!name) return redraw("nodes", detail.map(nodeRow), nodesView);
  redraw("title", detail.verdict, (verdict) => el("span", {}, `${name} `, badge(verdict)));
  redraw("receipts", receipts.get(name) ?? null, receiptsView);
  redraw("progress", detail, progressView);
  $("stop").hidden = detail.stopped;
  $("resend").hidden = !["incomplete", "unknown"].includes(detail.verdict);
  if (detail.bytes) refreshReport(name, detail);
}

async function update() {
  try {
    await refresh();
    say("offline", "");
  } catch (error) {
    const message = error instanceof TypeError ? "The aggregator does not answer. Trying again." : error.message;
    say("offline", $("login").hidden || sessionStorage.token ? message : "");
  }
}

async function poll() {
  await update();
  setTimeout(poll, POLL_MS);
}

window.onhashchange = () => {
  shown = {};
  for (const id of ["report", "result", "refusals"]) $(id).replaceChildren();
  say("error", "");
  update();
};

$("login").onsubmit = action(async (form) => {
  sessionStorage.token = form.elements.token.value.trim();
  await update();
});

$("start").onsubmit = action(async (form) => {
  const given = (field) => form.elements[field].value.trim() || undefined;
  const answers = await api("commands", "POST", {
    type: "start",
    capture: given("capture"),
    nodes: given("nodes") === "all" ? undefined : given("nodes"),
    devIdList: given("devices"),
    profSwitch: given("switches"),
    durationSeconds: Number(given("seconds")),
    existing: form.elements.existing.checked,
  });
  receipts.set(answers.capture, answers);
  if (answers.running) location.hash = encodeURIComponent(answers.capture);
  else $("refusals").replaceChildren(receiptsView(answers));
});

for (const type of ["stop", "resend"]) {
  $(type).onclick = action(async () => {
    const capture = openCapture();
    receipts.set(capture, await api("commands", "POST", { type, capture }));
  });
}

$("delete").onclick = action(async () => {
  const name = openCapture();
  if (!confirm(`Delete ${name} and all its data?`)) return;
  await call(captureUrl(name), "DELETE");
  if (openCapture() === name) location.hash = "";
});

for (const button of $("downloads").children) {
  button.onclick = action(async () => {
    const [name, { format }] = [openCapture(), button.dataset];
    const response = await call(captureUrl(name, format === "html" ? "/report.html" : `/export?format=${format}`));
    const href = URL.createObjectURL(await response.blob());
    el("a", { href, download: `${name}-${format}.${{ html: "html", trace: "json" }[format] ?? "zip"}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
    say("error", JSON.parse(response.headers.get("Msprof-Export"))?.note);
  });
}

$("sql").onsubmit = action(async (form) => {
  try {
    const { columns, numeric, rows } = await api(captureUrl(openCapture(), "/query"), "POST", { sql: form.elements.sql.value });
    const some = rows.length > MAX_RESULT_ROWS ? `, of which the first ${MAX_RESULT_ROWS} are shown` : "";
    $("result").replaceChildren(table(columns, rows.slice(0, MAX_RESULT_ROWS), numeric), hint(`${rows.length} rows${some}`));
  } catch (error) {
    $("result").replaceChildren(el("p", { className: "error" }, error.message));
  }
});

poll();
