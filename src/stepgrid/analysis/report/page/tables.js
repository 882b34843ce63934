// Sorts and folds the report's tables, and draws the overview's small curves.
function svg(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

function sparkline(main) {
  const [width, height] = [180, 38];
  const scales = scalesOf(main);
  const [left, right, ...values] = limitsOf(scales, main.lines.map((line) => ({ ...line, range: null })), main.chance);
  const [bottom, top] = values.map(scales.up);
  const xOf = (step) => ((width * (scales.across(step) - left)) / (right - left)).toFixed(1);
  const yOf = (value) => ((height * (top - scales.up(value))) / (top - bottom)).toFixed(1);
  const picture = svg("svg", { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none", "aria-hidden": true });
  const stroke = (d, style) => picture.append(svg("path", { d, fill: "none", "vector-effect": "non-scaling-stroke", ...style }));
  if (main.chance !== null) stroke(`M0,${yOf(main.chance)}H${width}`, { stroke: "grey", "stroke-dasharray": "1 2" });
  for (const line of main.lines) {
    const style = { stroke: data.looks[`${data.groupings[0]?.name ?? ""}/`][line.model].colour, "stroke-linecap": "round" };
    for (const { steps, mean } of tracesOf(line)) {
      const isKnown = (i) => (mean[i] ?? null) !== null;
      const pathOf = (places) => places.map((i) => `${isKnown(i - 1) ? "L" : "M"}${xOf(steps[i])},${yOf(mean[i])}`);
      const known = [...steps.keys()].filter(isKnown);
      const alone = known.filter((i) => !isKnown(i - 1) && !isKnown(i + 1));
      stroke(pathOf(known).join(""), { ...style, "stroke-width": 1.2 });
      if (alone.length) stroke(pathOf(alone).map((move) => `${move}h0`).join(""), { ...style, "stroke-width": 4 });
    }
  }
  return picture;
}

// A group has a body of its own, in which its own row stays first. Blanks go last in either direction.
function sortBy(column) {
  const table = column.closest("table");
  const direction = column.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  table.querySelectorAll("th").forEach((each) => each.removeAttribute("aria-sort"));
  column.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
  const compare = (...rows) => {
    const [a, b] = rows.map((row) => Number(row.cells[column.cellIndex].dataset.order));
    return isNaN(a) || isNaN(b) ? isNaN(a) - isNaN(b) : direction * (a - b);
  };
  for (const body of table.tBodies) body.append(...[...body.querySelectorAll("tr:not(.top)")].sort(compare));
  table.append(...[...table.tBodies].sort((one, other) => compare(one.rows[0], other.rows[0])));
}

for (const column of document.querySelectorAll("thead th:not(.unsorted)")) {
  column.append(element("button", { onclick: () => sortBy(column) }, ...column.childNodes));
}
for (const button of document.querySelectorAll("button.fold")) {
  button.onclick = () => button.setAttribute("aria-expanded", button.closest("tbody").classList.toggle("open"));
}
const mainCharts = new Map(data.tasks.map((task) => [task.name, task.charts[0]]));
for (const cell of document.querySelectorAll("[data-curve]")) {
  if (mainCharts.has(cell.dataset.curve)) cell.append(sparkline(mainCharts.get(cell.dataset.curve)));
}
