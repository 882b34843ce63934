// The view is kept in the address's fragment alone. A control changes that, and the page then follows it.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const [chart, tooltip] = [byId("chart"), byId("tooltip")];
const asked = () => new URLSearchParams(location.hash.slice(1));
let drawn = { panels: [] };
let drawing = Promise.resolve();

// Back undoes a change of task, and not each zoom or hidden model.
function change(changes) {
  const view = asked();
  for (const [name, values] of Object.entries({ task: byId("task").value, ...changes })) {
    view.delete(name);
    for (const value of [values].flat()) view.append(name, value);
  }
  location["task" in changes ? "assign" : "replace"](`#${view}`);
}

// Fills a menu, and chooses what the address names, or else the first option.
function choose(id, names) {
  const name = names.includes(asked().get(id)) ? asked().get(id) : (names[0] ?? "");
  const options = names.map((each) => new Option(each || "none", each));
  const isFilled = options.length === byId(id).length && names.every((each, i) => byId(id).options[i].value === each);
  if (!isFilled) byId(id).replaceChildren(...options);
  byId(id).value = name;
  return name;
}

function currentView() {
  const taskName = choose("task", data.tasks.map((task) => task.name));
  const { charts } = data.tasks.find((task) => task.name === taskName);
  const metric = choose("metric", charts.map((each) => each.metric));
  const groupings = data.groupings.map((grouping) => grouping.name);
  const [hue, col] = [choose("hue", groupings), choose("col", ["", ...groupings])];
  const chosen = charts.find((each) => each.metric === metric);
  const allLines = chosen.lines.toSorted((one, other) => one.model - other.model);
  const named = asked().getAll("show");
  // A choice of models is passed over if this task has none of them.
  const isChoosing = named.includes("") || allLines.some((line) => named.includes(data.models[line.model]));
  const isShown = (name) => !isChoosing || named.includes(name);
  const lines = allLines.filter((line) => isShown(data.models[line.model]));
  const scales = scalesOf(chosen);
  const zoom = (asked().get("zoom") ?? "").split(",").map(Number);
  const isZoomed = zoom.length === 4 && zoom.every(Number.isFinite) && zoom[0] < zoom[1] && zoom[1] < 20;
  return {
    ...chosen,
    taskName,
    fragment: location.hash,
    title: taskName === data.unnamed ? metric : `${taskName}: ${metric}`,
    looks: data.looks[`${hue}/${col}`],
    grouping: data.groupings.find((grouping) => grouping.name === col),
    diverged: chosen.diverged.filter((run) => isShown(run.model)),
    limits: isZoomed ? zoom : limitsOf(scales, lines.length ? lines : allLines, chosen.chance),
    allLines, lines, scales, isZoomed,
  };
}

function followAddress() {
  if (byId("run")) {
    const run = choose("run", [...byId("run").options].map((option) => option.value));
    for (const box of document.querySelectorAll("[data-run]")) box.hidden = box.dataset.run !== run;
  }
  if (!data.tasks.length) return;
  const view = currentView();
  byId("chart-title").textContent = view.title;
  byId("caption").textContent = caption(view);
  byId("unzoom").hidden = !view.isZoomed;
  byId("show-all").hidden = view.lines.length === view.allLines.length;
  fillLegend(view);
  const redraw = () => draw(view);
  drawing = drawing.then(redraw, redraw);
}

function fillLegend({ allLines, lines, looks }) {
  const shown = lines.map((line) => data.models[line.model]);
  const show = (names) => change({ show: names.length ? names : "" });
  const focused = document.activeElement?.id;
  const entries = allLines.map(({ model }) => {
    const name = data.models[model];
    const box = element("input", { id: `box-${model}`, type: "checkbox", checked: shown.includes(name), ariaLabel: `Show ${name}` });
    box.onchange = () => show(box.checked ? [...shown, name] : shown.filter((other) => other !== name));
    const button = element("button", { id: `model-${model}` }, swatch(looks[model]), name);
    button.onclick = () => change({ show: shown.length === 1 && box.checked ? [] : name });
    return element("span", {}, box, button);
  });
  byId("legend").replaceChildren(...entries);
  byId(focused)?.focus({ preventScroll: true });
}

async function draw(view) {
  const { titles, groups } = view.grouping ?? { titles: [""] };
  const panels = titles
    .map((title, group) => ({ title, lines: view.lines.filter((line) => !groups || groups[line.model] === group) }))
    .filter((panel, group) => panel.lines.length || (!view.lines.length && group === 0));
  delete chart.dataset.shown;
  tooltip.hidden = true;
  chart.style.minHeight = `${chart.offsetHeight}px`; // Or the page would jump while it is empty.
  drawn.panels.forEach((panel) => panel.view.remove());
  chart.replaceChildren(...panels.map(({ title }) => element("div", {}, element("h3", {}, title))));
  for (const [i, panel] of panels.entries()) {
    const box = chart.children[i];
    const plot = figure(view, panel.lines, view.looks, box.offsetWidth);
    panel.view = await Bokeh.Plotting.show(plot, box);
    await panel.view.ready;
    const [x, y] = [plot.x_range, plot.y_range];
    const keepZoom = () => change({ zoom: [x.start, x.end, y.start, y.end].map((end) => +end.toPrecision(8)).join() });
    x.change.connect(() => setTimeout(keepZoom)); // By then the other range has changed too.
    box.onclick = box.onpointermove = (event) => showTooltip(nearestPoint(panel, view.scales, event), view);
  }
  chart.style.minHeight = "";
  Object.assign(chart.dataset, { shown: `${view.taskName}/${view.metric}`, view: view.fragment });
  drawn = { ...view, panels, width: chart.offsetWidth };
}

function showTooltip(point, { metric, looks }) {
  tooltip.hidden = !point;
  if (!point) return;
  const name = data.models[point.model] + (point.seed === undefined ? "" : `, seed ${point.seed}`);
  tooltip.textContent = `${name}\nstep ${withCommas(point.step)}\n${metric} ${point.value}`;
  Object.assign(tooltip.style, { left: 0, borderColor: looks[point.model].colour });
  // A lower corner touches the point, on the side that has more room.
  const left = point.x < document.documentElement.clientWidth / 2 ? point.x + 3 : point.x - 3 - tooltip.offsetWidth;
  Object.assign(tooltip.style, { left: `${scrollX + Math.max(0, left)}px`, top: `${scrollY + point.y - 3 - tooltip.offsetHeight}px` });
}

function save() {
  const entries = drawn.lines.map(({ model }) => ({ name: data.models[model], look: drawn.looks[model] }));
  const href = picture(drawn.title, drawn.panels, entries, caption(drawn)).toDataURL();
  element("a", { href, download: `${drawn.title.replace(/[^\p{L}\p{N}]+/gu, "_")}.png` }).click();
}

function showTask(task) {
  change({ task, metric: [], zoom: [] });
  byId("curves").scrollIntoView();
}

byId("task").onchange = ({ target }) => change({ task: target.value, metric: byId("metric").selectedIndex ? byId("metric").value : [], zoom: [] });
byId("metric").onchange = ({ target }) => change({ metric: target.value, zoom: [] });
for (const menu of ["hue", "col", "run"].map(byId).filter(Boolean)) menu.onchange = () => change({ [menu.id]: menu.value });
byId("unzoom").onclick = () => change({ zoom: [] });
byId("show-all").onclick = () => change({ show: [] });
byId("save").onclick = save;
byId("grouping").hidden = !data.groupings.length;
chart.onpointerenter = (event) => chart.classList.toggle("has-mouse", event.pointerType === "mouse");
chart.onpointerleave = (event) => {
  chart.classList.remove("has-mouse");
  if (event.pointerType === "mouse") tooltip.hidden = true;
};
// A link within the page must not wipe out the view.
for (const link of document.querySelectorAll("a[href^='#']")) {
  link.onclick = (event) => {
    event.preventDefault();
    const target = link.hash.slice(1);
    if (byId(target)) byId(target).scrollIntoView();
    else showTask(new URLSearchParams(target).get("task"));
  };
}
addEventListener("hashchange", followAddress);
addEventListener("resize", () => drawn.width !== chart.offsetWidth && followAddress());
if (!data.tasks.length) byId("curves").replaceChildren(element("h2", {}, "Curves"), "No cell has a score to draw.");
followAddress();
// One who was sent a link is taken to its chart. After Back, the browser knows where they were.
if (asked().has("task") && performance.getEntriesByType("navigation")[0]?.type === "navigate") {
  drawing.then(() => byId("curves").scrollIntoView());
}
