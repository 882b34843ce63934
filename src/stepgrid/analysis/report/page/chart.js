// Draws one panel of curves with BokehJS, and finds the point that is nearest to the pointer.
const LINE_WIDTH = 1.8;
const TICK_WIDTH = 62; // In pixels. "143,000" needs about 50.
const REACH = 40; // How far from a point the pointer may be, in pixels.

const withCommas = (step) => step.toLocaleString("en");
const extent = (values) => [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b)));

// A model's mean, and each of its seeds if they are drawn apart.
const tracesOf = (line) => [line, ...line.seeds];
const valuesOf = (line) =>
  [...tracesOf(line).flatMap((trace) => trace.mean), ...(line.range ?? []).flat()].filter((value) => value !== null);

// How steps and values are placed. Step 0 is half a decade to the left of the first power of ten.
function scalesOf({ lines, log }) {
  const steps = lines.flatMap(tracesOf).flatMap((trace) => trace.steps);
  const positive = steps.filter((step) => step > 0);
  const firstPower = positive.length ? Math.floor(Math.log10(extent(positive)[0])) : 0;
  const isLog = log && extent(lines.flatMap(valuesOf))[0] > 0;
  return {
    steps,
    firstPower,
    isLog,
    across: (step) => (step > 0 ? Math.log10(step) : firstPower - 0.5),
    up: isLog ? Math.log10 : (value) => value,
  };
}

// The left, right, bottom and top of a panel that holds these lines and chance.
function limitsOf(scales, lines, chance) {
  const padded = (values, least) => {
    const [low, high] = extent(values);
    const margin = 0.04 * (high - low) || least;
    return [low - margin, high + margin];
  };
  const values = [...lines.flatMap(valuesOf), ...(chance === null ? [] : [chance])].map(scales.up);
  const heights = padded(values, 0.05 * Math.abs(values[0]) || 0.5);
  return [...padded(scales.steps.map(scales.across), 0.1), ...heights.map((y) => (scales.isLog ? 10 ** y : y))];
}

// The roundest steps of which three are in sight: powers of ten, then 1, 2 and 5, and then even spacing.
function stepsToLabel({ steps, across, firstPower }, left, right, pixels) {
  const inSight = (candidates) => candidates.filter((step) => left <= across(step) && across(step) <= right);
  const distinct = [...new Set(steps)];
  if (distinct.length === 1) return distinct;
  const upTo = (count) => [...Array(Math.max(0, count)).keys()];
  const powers = upTo(Math.ceil(right) - firstPower + 1).map((n) => 10 ** (firstPower + n));
  const spacing = 10 ** Math.max(0, Math.floor(Math.log10((10 ** right - 10 ** left) / 3)));
  const evenly = (gap) => upTo(40).map((n) => (Math.ceil(10 ** left / gap) + n) * gap);
  const choices = [powers, powers.flatMap((power) => [power, 2 * power, 5 * power]), ...[5, 2, 1].map((n) => evenly(n * spacing))]
    .map((candidates) => inSight([...(distinct.includes(0) ? [0] : []), ...candidates.filter((step) => step >= 10 ** firstPower)]));
  const chosen = choices.find((candidates) => candidates.length >= 3) ?? choices.at(-1);
  const room = (step) => Math.min(TICK_WIDTH, 14 + 7 * withCommas(step).length) * ((right - left) / pixels);
  const labelled = [];
  for (const step of chosen) {
    const last = labelled.at(-1);
    if (last === undefined || across(step) - across(last) >= (room(step) + room(last)) / 2) labelled.push(step);
  }
  return labelled;
}

function figure({ metric, chance, scales, limits: [left, right, bottom, top] }, lines, looks, pixels) {
  const plot = Bokeh.Plotting.figure({
    height: Math.min(440, Math.round(0.9 * pixels)),
    sizing_mode: "stretch_width",
    tools: "box_zoom",
    toolbar_location: null,
    min_border_right: 22,
    x_range: [left, right],
    y_range: [bottom, top],
    x_axis_label: "Training step",
    y_axis_label: metric.replace(/\$\$|\\[[(]/g, " "), // Or Bokeh would take it for mathematics.
    y_axis_type: scales.isLog ? "log" : "linear",
  });
  const labelled = stepsToLabel(scales, left, right, pixels - 90);
  plot.xaxis.ticker = plot.xgrid.ticker = new Bokeh.FixedTicker({ ticks: labelled.map(scales.across) });
  plot.xaxis.major_label_overrides = new Map(labelled.map((step) => [scales.across(step), withCommas(step)]));
  if (chance !== null) {
    const style = { line_color: "grey", line_dash: "dotted", line_width: 1.5 };
    plot.add_layout(new Bokeh.Span({ location: chance, dimension: "width", ...style }));
  }
  for (const line of lines) {
    if (line.range) drawBand(plot, line, scales, looks[line.model].colour);
    for (const seed of line.seeds) drawTrace(plot, seed, scales, looks[line.model], 0.5);
    drawTrace(plot, line, scales, looks[line.model], 1);
  }
  return plot;
}

// Between neighbours it is an area, and at a point that has none it is a bar.
function drawBand(plot, { steps, range: [low, high] }, scales, colour) {
  const x = steps.map(scales.across);
  const isKnown = (i) => (low[i] ?? null) !== null && high[i] !== null;
  const known = [...x.keys()].filter(isKnown);
  const joined = known.filter((i) => isKnown(i + 1));
  const alone = known.filter((i) => !isKnown(i - 1) && !isKnown(i + 1));
  plot.patches({
    xs: joined.map((i) => [x[i], x[i + 1], x[i + 1], x[i]]),
    ys: joined.map((i) => [low[i], low[i + 1], high[i + 1], high[i]]),
    fill_color: colour, fill_alpha: 0.18, line_color: null,
  });
  if (!alone.length) return;
  const [at, y0, y1] = [x, low, high].map((values) => alone.map((i) => values[i]));
  plot.segment({ x0: at, x1: at, y0, y1, line_color: colour, line_alpha: 0.25, line_width: 8 });
}

function drawTrace(plot, { steps, mean }, scales, { colour, dashes, marker }, weight) {
  const [x, y] = [steps.map(scales.across), mean.map((value) => value ?? NaN)];
  const line = { line_width: LINE_WIDTH * weight, line_dash: dashesInPixels(dashes), line_alpha: weight };
  plot.line({ x, y, line_color: colour, ...line });
  plot.scatter({ x, y, marker, size: (x.length > 200 ? 2 : 6) * weight, color: colour });
}

const dashesInPixels = (dashes) => dashes.map((length) => Math.round(length * LINE_WIDTH));

// Of the points in sight, if one is within reach. Its x and y are those in the window.
function nearestPoint({ view, lines }, scales, pointer) {
  const box = view.el.getBoundingClientRect();
  let nearest = null;
  for (const line of lines) {
    for (const trace of tracesOf(line)) {
      trace.mean.forEach((value, i) => {
        if (value === null) return;
        const [x, y] = [view.frame.x_scale.compute(scales.across(trace.steps[i])), view.frame.y_scale.compute(value)];
        const distance = Math.hypot(box.left + x - pointer.clientX, box.top + y - pointer.clientY);
        if (distance > (nearest?.distance ?? REACH) || !view.frame.bbox.contains(x, y)) return;
        nearest = { distance, model: line.model, seed: trace.seed, step: trace.steps[i], value, x: box.left + x, y: box.top + y };
      });
    }
  }
  return nearest;
}
