const $ = (id) => document.getElementById(id);
const DATA = JSON.parse($("data").textContent);
const FONT = "12px system-ui, sans-serif";
const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/** Makes an element. Strings among the children become text, never markup. */
function el(tag, { style, ...properties } = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  Object.assign(element.style, style);
  element.append(...children.flat().filter((child) => child != null));
  return element;
}

/** Columns whose heading starts with `#` hold numbers. The first cell of a row is its heading. */
function table(headings, rows) {
  const kind = (at) => ({ className: headings[at].startsWith("#") ? "number" : "" });
  const head = el("tr", {}, headings.map((text, at) => el("th", kind(at), text.replace(/^#/, ""))));
  const body = rows.map((row) => el("tr", {}, row.map((cell, at) => el(at ? "td" : "th", kind(at), cell))));
  return el("table", {}, el("thead", {}, head), el("tbody", {}, body));
}

const legendItem = ([color, text]) => el("span", {}, el("span", { className: "swatch", style: { background: color } }), text);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** Names that differ in one character get hues that are far apart. */
function colorOf(name) {
  let hash = 0;
  for (const character of name) hash = (hash * 31 + character.codePointAt(0)) % 100003;
  return `oklch(${0.52 + (hash % 3) * 0.06} 0.13 ${(hash * 137.508) % 360})`;
}

/** As in `1h30m`. From a day on it has three units, so that it still tells the minute. */
function duration(seconds) {
  if (seconds < 59.5) return `${+seconds.toFixed(seconds < 10 ? 1 : 0)}s`;
  const whole = Math.round(seconds);
  const parts = [[whole / 86400, "d"], [(whole / 3600) % 24, "h"], [(whole / 60) % 60, "m"], [whole % 60, "s"]];
  const first = parts.findIndex(([amount]) => amount >= 1);
  const shown = parts.slice(first, Math.max(3, first + 2));
  return shown.filter(([amount]) => amount >= 1).map(([amount, unit]) => Math.floor(amount) + unit).join("");
}

const BINARY_UNITS = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/** From 64Mi up in binary units, so that a backlog of GPUs stays a count. */
function amount(number) {
  const power = number < 2 ** 26 ? 0 : Math.min(6, Math.floor(Math.log2(number) / 10));
  return (number / 1024 ** power).toLocaleString("en", { maximumFractionDigits: 2 }) + BINARY_UNITS[power];
}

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

/** Cuts in the middle, since names tend to differ at their ends. */
function shortened(context, text, width) {
  for (let kept = Math.min(text.length, 60); kept > 1; kept--) {
    const cut = kept === text.length ? text : `${text.slice(0, kept >> 1)}…${text.slice(-((kept + 1) >> 1))}`;
    if (context.measureText(cut).width <= width) return cut;
  }
  return "";
}

function onRestyle(redraw) {
  addEventListener("resize", redraw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
}
