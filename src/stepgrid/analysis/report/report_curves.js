// Draws the report's curves with BokehJS. Labels reach the page only as text nodes.
const data = JSON.parse(document.getElementById("data").textContent);
const [taskMenu, metricMenu, hueMenu, colMenu, chart, legend] = ["task", "metric", "hue", "col", "chart", "legend"].map(
  (id) => document.getElementById(id),
);
const DASHES = [["solid", "solid"], ["dashed", "dashed"], ["dotdash", "dotted"]]; // Bokeh's, CSS's
const hidden = new Set();
let shown = Promise.resolve([]);

function fill(menu, names) {
  const before = menu.selectedOptions[0]?.text;
  menu.replaceChildren(...names.map((name, i) => new Option(name, i, false, name === before)));
}

// A log axis that keeps step 0, half a decade to the left of the first power of ten.
function stepAxis(lines) {
  const steps = lines.flatMap((line) => line.steps);
  const positive = steps.filter((step) => step > 0);
  const first = Math.floor(Math.log10(positive.reduce((a, b) => Math.min(a, b), positive[0] ?? 1)));
  const last = Math.log10(positive.reduce((a, b) => Math.max(a, b), 1));
  const place = (step) => (step > 0 ? Math.log10(step) : first - 0.5);
  const ticks = steps.includes(0) ? [0] : [];
  for (let power = first; power <= last; power++) {
    ticks.push(...(last - first < 2 ? [1, 2, 5] : [1]).map((m) => m * 10 ** power));
  }
  return { place, labels: new Map(ticks.map((step) => [place(step), step.toLocaleString("en")])) };
}

// Each model's colour, and the number of its dashes.
function looks() {
  return data.looks[`${hueMenu.value}/${colMenu.value}`];
}

function figure({ metric, log, chance, lines }, isInPanel) {
  const plot = Bokeh.Plotting.figure({
    height: 440,
    sizing_mode: "stretch_width",
    tools: "box_zoom,reset,save",
    x_axis_label: "Training step",
    y_axis_label: metric.replace(/\$\$|\\[[(]/g, " "), // or Bokeh would take it for mathematics
    y_axis_type: log ? "log" : "linear",
  });
  plot.toolbar.logo = null;
  const { place, labels } = stepAxis(lines);
  const ticker = new Bokeh.FixedTicker({ ticks: [...labels.keys()] });
  plot.xaxis.ticker = ticker;
  plot.xgrid.ticker = ticker;
  plot.xaxis.major_label_overrides = labels;
  if (chance !== null) {
    const style = { line_color: "grey", line_dash: "dotted", line_width: 1.5 };
    plot.add_layout(new Bokeh.Span({ location: chance, dimension: "width", ...style }));
  }
  // Unseen points at the extremes of all panels give each the same axes.
  const visible = lines.filter((line) => !hidden.has(line.model));
  const [steps, values] = [(line) => line.steps.map(place), (line) => (line.range ?? [line.mean]).flat()].map(
    (numbersOf) => visible.flatMap(numbersOf).filter((value) => value !== null).sort((a, b) => a - b),
  );
  if (values.length) plot.scatter({ x: [steps[0], steps.at(-1)], y: [values[0], values.at(-1)], alpha: 0 });
  const points = visible.filter((line) => isInPanel(line.model)).map((line) => {
    const [name, [colour, dashes]] = [data.models[line.model], looks()[line.model]];
    const x = line.steps.map(place);
    const y = line.mean.map((value) => value ?? NaN);
    if (line.range) {
      const [low, high] = line.range;
      const isKnown = (i) => low[i] !== null && high[i] !== null;
      const pairs = x.slice(1).map((_, i) => i).filter((i) => isKnown(i) && isKnown(i + 1));
      plot.patches({
        xs: pairs.map((i) => [x[i], x[i + 1], x[i + 1], x[i]]),
        ys: pairs.map((i) => [low[i], low[i + 1], high[i + 1], high[i]]),
        fill_color: colour, fill_alpha: 0.18, line_color: null,
      });
    }
    plot.line({ x, y, line_color: colour, line_width: 1.8, line_dash: DASHES[dashes % 3][0] });
    const source = new Bokeh.ColumnDataSource({
      data: { x, y, model: x.map(() => name), step: line.steps.map((s) => s.toLocaleString("en")), value: y.map(String) },
    });
    return plot.scatter({ x: { field: "x" }, y: { field: "y" }, source, size: x.length > 200 ? 2 : 6, color: colour });
  });
  const tooltips = [["model", "@model"], ["step", "@step"], ["value", "@value"]];
  plot.add_tools(new Bokeh.HoverTool({ renderers: points, tooltips }));
  return plot;
}

function draw() {
  const task = data.tasks[taskMenu.value];
  const chosen = task.charts[metricMenu.value];
  const { titles, groups } = data.groupings.find(({ name }) => name === colMenu.value) ?? { titles: [""] };
  legend.querySelectorAll("span").forEach((line, model) => {
    const [colour, dashes] = looks()[model];
    Object.assign(line.style, { borderTopColor: colour, borderTopStyle: DASHES[dashes % 3][1] });
  });
  document.getElementById("caption").textContent = caption(chosen);
  shown = shown.then(async (old) => {
    old.forEach((view) => view.remove());
    const plots = titles.map((_, group) => figure(chosen, (model) => !groups || groups[model] === group));
    chart.replaceChildren(...titles.map(panel));
    const views = await Promise.all(plots.map((plot, i) => Bokeh.Plotting.show(plot, chart.children[i])));
    chart.dataset.shown = `${task.name}/${chosen.metric}`;
    return views;
  });
}

// It mentions only what this chart has.
function caption({ lines, chance }) {
  const bands = new Set(lines.map((line) => line.band));
  return [
    bands.has("range of seeds") && "A line is the mean of a model's seeds, and its band is their range.",
    bands.has("± standard error") && "The band around a single seed is one standard error each way.",
    chance !== null && "The grey dotted line is chance.",
    lines.some((line) => line.mean.includes(null)) && "A gap is a failed or pending cell.",
  ].filter(Boolean).join(" ");
}

function showTask(name) {
  taskMenu.value = data.tasks.findIndex((task) => task.name === name);
  metricMenu.replaceChildren();
  chooseTask();
}

function panel(title) {
  const [box, heading] = ["div", "h3"].map((tag) => document.createElement(tag));
  heading.textContent = title;
  box.append(heading);
  return box;
}

function chooseTask() {
  fill(metricMenu, data.tasks[taskMenu.value].charts.map((each) => each.metric));
  draw();
}

data.models.forEach((name, i) => {
  const [label, box, line] = ["label", "input", "span"].map((tag) => document.createElement(tag));
  Object.assign(box, { type: "checkbox", checked: true });
  box.onchange = () => { box.checked ? hidden.delete(i) : hidden.add(i); draw(); };
  label.append(box, line, name);
  legend.append(label);
});
taskMenu.onchange = chooseTask;
metricMenu.onchange = hueMenu.onchange = colMenu.onchange = draw;
hueMenu.append(...data.groupings.map(({ name }) => new Option(name, name)));
colMenu.append(new Option("none", ""), ...data.groupings.map(({ name }) => new Option(name, name)));
document.getElementById("grouping").hidden = !data.groupings.length;
fill(taskMenu, data.tasks.map((task) => task.name));
const leading = document.querySelector("#overview [data-task]");
if (leading) showTask(leading.dataset.task);
else if (data.tasks.length) chooseTask();
else chart.textContent = "No cell is done yet.";
