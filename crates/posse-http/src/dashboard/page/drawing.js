
// What the views draw with: tables, legends and canvases.

const FONT = "12px system-ui, sans-serif";

/** Columns whose heading starts with `#` hold numbers. The first cell of a row is its heading. */
function table(headings, rows) {
  const kind = (at) => ({ className: headings[at].startsWith("#") ? "number" : "" });
  const head = el("tr", {}, headings.map((text, at) => el("th", kind(at), text.replace(/^#/, ""))));
  const body = rows.map((row) => el("tr", {}, row.map((cell, at) => el(at ? "td" : "th", kind(at), cell))));
  return el("table", {}, el("thead", {}, head), el("tbody", {}, body));
}

const legendItem = ([color, text]) => el("span", {}, el("span", { className: "swatch", style: { background: color } }), text);

/** Sizes a canvas in CSS pixels, and returns a cleared context that draws in them. */
function pen(canvas, width, height) {
  const scale = Math.min(devicePixelRatio, 16000 / height);
  Object.assign(canvas, { width: width * scale, height: height * scale });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const context = canvas.getContext("2d");
  context.scale(scale, scale);
  context.font = FONT;
  return context;
}

function onRestyle(redraw) {
  addEventListener("resize", redraw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
}
