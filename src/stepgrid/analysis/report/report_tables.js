// Sorts and folds the report's tables, and draws the overview's small curves. It follows report_curves.js.
function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function sparkline({ lines, chance, log }) {
  const [width, height, margin] = [180, 38, 3];
  const lift = (value) => (log ? Math.log(value) : value);
  const { place } = stepAxis(lines);
  const points = lines.map(({ steps, mean }) =>
    steps.flatMap((step, i) => (mean[i] !== null && isFinite(lift(mean[i])) ? [[place(step), lift(mean[i])]] : [])),
  );
  const scale = (values, length) => {
    const [low, high] = [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b), values[0]));
    return (value) => margin + (high > low ? (value - low) / (high - low) : 0.5) * (length - 2 * margin);
  };
  const across = scale(points.flat().map(([x]) => x), width);
  const up = scale([...points.flat().map(([, y]) => y), ...(chance === null ? [] : [chance])], height);
  const picture = svg("svg", { width, height, "aria-hidden": true });
  if (chance !== null) {
    const y = height - up(chance);
    picture.append(svg("line", { x1: 0, x2: width, y1: y, y2: y, stroke: "grey", "stroke-dasharray": "1 2" }));
  }
  points.forEach((own, i) => {
    // The first point is repeated, so that a single checkpoint shows as a dot.
    const path = [...own.slice(0, 1), ...own].map(([x, y]) => `${across(x).toFixed(1)},${(height - up(y)).toFixed(1)}`);
    const stroke = { stroke: looks()[lines[i].model][0], "stroke-width": own.length > 1 ? 1.2 : 4, "stroke-linecap": "round" };
    picture.append(svg("polyline", { points: path.join(" "), fill: "none", ...stroke }));
  });
  return picture;
}

// Numbers go by their value and before text. Cells with no number go last in either direction.
function comparison(column, direction) {
  const isNumeric = column.classList.contains("number");
  const texts = (...rows) => rows.map((row) => row.cells[column.cellIndex].textContent.trim());
  return (one, other) => {
    const [a, b] = texts(one, other);
    if (!isNumeric) return direction * a.localeCompare(b, "en", { numeric: true });
    const [x, y] = [a, b].map((text) => parseFloat(text.replaceAll(",", "")));
    return isNaN(x) || isNaN(y) ? isNaN(x) - isNaN(y) : direction * (x - y);
  };
}

// A group has a body of its own, in which its own row stays first.
function sortBy(column) {
  const table = column.closest("table");
  const direction = column.ariaSort === "ascending" ? -1 : 1;
  table.querySelectorAll("th").forEach((each) => each.removeAttribute("aria-sort"));
  column.ariaSort = direction > 0 ? "ascending" : "descending";
  const compare = comparison(column, direction);
  for (const body of table.tBodies) body.append(...[...body.querySelectorAll("tr:not(.top)")].sort(compare));
  table.append(...[...table.tBodies].sort((one, other) => compare(one.rows[0], other.rows[0])));
}

for (const column of document.querySelectorAll("thead th:not(.unsorted)")) {
  const button = document.createElement("button");
  button.append(...column.childNodes);
  button.onclick = () => sortBy(column);
  column.append(button);
}
for (const button of document.querySelectorAll("button.fold")) {
  button.onclick = () => { button.ariaExpanded = button.closest("tbody").classList.toggle("open"); };
}
for (const link of document.querySelectorAll("a[data-task]")) link.onclick = () => showTask(link.dataset.task);
const mainCharts = new Map(data.tasks.map((task) => [task.name, task.charts[0]]));
for (const cell of document.querySelectorAll("[data-curve]")) cell.append(sparkline(mainCharts.get(cell.dataset.curve)));
