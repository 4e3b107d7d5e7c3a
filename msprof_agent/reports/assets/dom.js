// Building elements. Strings only ever become text nodes, so no name can be read as markup.

function el(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter((child) => child !== null && child !== undefined && child !== false));
  return element;
}

function scaled(value, units) {
  if (value === null || value === undefined) return "–";
  let power = 0;
  while (power < units.length - 1 && Math.abs(value) >= 1000 ** (power + 1)) power += 1;
  return `${(value / 1000 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

const showTime = (nanoseconds) => scaled(nanoseconds, ["ns", "µs", "ms", "s"]);
const showSize = (bytes) => scaled(bytes, ["B", "kB", "MB", "GB", "TB"]);
const badge = (word) => el("span", { className: `badge ${word}` }, word.replace("_", " "));
const hint = (...text) => el("p", { className: "hint" }, ...text);
const section = (title, ...content) => el("section", {}, el("h2", {}, title), ...content);

function foldNumbers(numbers) {
  const spans = [];
  for (const number of numbers) {
    if (spans.length && spans.at(-1)[1] === number - 1) spans.at(-1)[1] = number;
    else spans.push([number, number]);
  }
  return spans.map(([first, last]) => (first === last ? first : `${first}-${last}`)).join(",");
}

function table(header, rows, numeric = []) {
  const cell = (tag) => (value, n) => el(tag, { className: numeric[n] ? "number" : "" }, value ?? "–");
  const head = el("thead", {}, el("tr", {}, header.map(cell("th"))));
  const body = el("tbody", {}, rows.map((row) => el("tr", {}, row.map(cell("td")))));
  return el("div", { className: "scroll" }, el("table", {}, head, body));
}

function problemList(problems) {
  const item = (problem) => {
    const range = problem.start === null ? "" : `bytes ${problem.start} to ${problem.end ?? "its end"}`;
    const place = [problem.node, problem.source, range].filter(Boolean).join(" ");
    return el("li", {}, place && `${place}: `, problem.cause, problem.fix && el("em", {}, ` (${problem.fix})`));
  };
  const more = problems.length > 10 && el("li", {}, `and ${problems.length - 10} more`);
  return problems.length > 0 && el("ul", { className: "problems" }, problems.slice(0, 10).map(item), more);
}
