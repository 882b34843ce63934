// What explains a chart: its legend and caption, on the page and in a saved picture.
const MARKERS = { circle: "●", square: "■", triangle: "▲", diamond: "◆", inverted_triangle: "▼" };
const SWATCH = { width: 44, height: 14 };

// Labels reach the page only as text nodes.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A canvas of twice as many pixels, so that it is sharp on any screen.
function sharpCanvas(width, height) {
  const canvas = element("canvas", { width: 2 * width, height: 2 * height });
  const pen = canvas.getContext("2d");
  pen.scale(2, 2);
  pen.textBaseline = "middle";
  return { canvas, pen };
}

function swatch({ colour, dashes, marker }) {
  const { canvas, pen } = sharpCanvas(SWATCH.width, SWATCH.height);
  Object.assign(pen, { strokeStyle: colour, fillStyle: colour, lineWidth: LINE_WIDTH, font: "11px sans-serif" });
  pen.setLineDash(dashesInPixels(dashes));
  pen.moveTo(8, SWATCH.height / 2);
  pen.lineTo(SWATCH.width, SWATCH.height / 2);
  pen.stroke();
  pen.fillText(MARKERS[marker], 0, SWATCH.height / 2);
  return canvas;
}

// It mentions only what is drawn. `diverged` has the runs of the models that the reader has not hidden.
function caption({ lines, chance, diverged, limits: [, , bottom, top] }) {
  const bands = new Set(lines.map((line) => line.band));
  const gaps = new Set(lines.flatMap((line) => line.gaps));
  const ends = diverged.map(({ run, step }) => `${run} at step ${withCommas(step)}`);
  return [
    bands.has("range of seeds") && "A line is the mean of a model's seeds, and its band is their range.",
    bands.has("± standard error") && "The band around a single seed is one standard error each way.",
    lines.some((line) => line.seeds.length) && "Thin lines are single seeds, since a mean needs a value from each.",
    chance !== null && bottom <= chance && chance <= top && "The grey dotted line is chance.",
    gaps.has("unfinished") && "Some points are missing, since their cells failed or are pending.",
    gaps.has("infinite") && "Some points are missing, since their values are infinite.",
    ends.length && `Diverged, to values that are not finite: ${ends.join("; ")}.`,
  ].filter(Boolean).join(" ");
}

// The panels, one below another, between the title and the legend.
function picture(title, panels, entries, note) {
  const width = Math.max(...panels.map(({ view }) => view.bbox.width));
  const { pen } = sharpCanvas(1, 1); // To measure text with, until the height is known.
  const [margin, lineHeight] = [10, 20];
  const strokes = [];
  let y = margin;

  function write(text, font, x = margin) {
    pen.font = font;
    const rows = [""];
    for (const word of text.split(" ")) {
      if (rows.at(-1) && pen.measureText(`${rows.at(-1)} ${word}`).width > width - x - margin) rows.push("");
      rows.push(`${rows.pop()} ${word}`.trim());
    }
    for (const row of text ? rows : []) {
      const middle = y + lineHeight / 2;
      strokes.push((pen) => Object.assign(pen, { font }).fillText(row, x, middle, width - x - margin));
      y += lineHeight;
    }
  }
  const place = (image, ...box) => strokes.push((pen) => pen.drawImage(image, ...box));

  write(title, "bold 16px sans-serif");
  for (const { title, view } of panels) {
    write(title, "bold 14px sans-serif");
    place(view.export("png").canvas, 0, y, view.bbox.width, view.bbox.height);
    y += view.bbox.height;
  }
  for (const { name, look } of entries) {
    place(swatch(look), margin, y + 3, SWATCH.width, SWATCH.height);
    write(name, "13px sans-serif", 2 * margin + SWATCH.width);
  }
  write(note, "13px sans-serif");

  const whole = sharpCanvas(width, y + margin);
  Object.assign(whole.pen, { fillStyle: "#fff" }).fillRect(0, 0, width, y + margin);
  whole.pen.fillStyle = "#222";
  strokes.forEach((stroke) => stroke(whole.pen));
  return whole.canvas;
}
