
// Charts over the chosen period: the time axis, dragging to zoom, and quantities that change in steps.

const AXIS_HEIGHT = 22;
const RIGHT_MARGIN = 8;
const TICK_STEPS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 10800, 21600, 43200, 86400];
const LEAST_DRAG = 6;

function tickStep(least) {
  const days = 86400 * 10 ** Math.floor(Math.log10(least / 86400));
  return TICK_STEPS.find((step) => step >= least) ?? [days, 2 * days, 5 * days, 10 * days].find((step) => step >= least);
}

/** Paper is finer than most screens, so a printed canvas has twice the pixels. */
function contextOf(canvas, width, height) {
  const scale = Math.max(devicePixelRatio, isPrinting ? 2 : 1);
  Object.assign(canvas, { width: Math.round(width * scale), height: Math.round(height * scale) });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const context = canvas.getContext("2d");
  context.scale(scale, scale);
  context.font = "12px system-ui, sans-serif";
  return context;
}

const fitted = (context, text, width) => (context.measureText(text).width <= width ? text : shortened(context, text, width));

/** A canvas with a time axis. It stays in the page while it is drawn anew, and so keeps the keyboard's focus. */
class Chart {
  constructor(label) {
    this.canvas = el("canvas", { role: "img", ariaLabel: label });
    this.dragged = el("div", { className: "dragged", hidden: true });
    this.box = el("div", { className: "chart" }, this.canvas, this.dragged);
    this.onTap = () => {};
    this.followDrags();
  }

  /** Clears the canvas, and draws the axis below `height` pixels. */
  begin(height) {
    const width = Math.max(200, this.box.clientWidth);
    this.context = contextOf(this.canvas, width, height + AXIS_HEIGHT);
    this.left = width > 600 ? 96 : 60;
    this.right = width - RIGHT_MARGIN;
    this.drawAxis(height, width);
    return this.context;
  }

  x(time) {
    return this.left + ((time - view.from) / (view.to - view.from)) * (this.right - this.left);
  }

  timeAt(x) {
    const part = (x - this.left) / (this.right - this.left);
    return view.from + Math.max(0, Math.min(1, part)) * (view.to - view.from);
  }

  drawAxis(height, width) {
    const { context } = this;
    const labelWidth = (step) => context.measureText(clock(Math.floor(view.to / step) * step - step)).width;
    const secondsPerPixel = (view.to - view.from) / (this.right - this.left);
    let step = tickStep(70 * secondsPerPixel);
    // Deep in a long run the labels are long, and need more room.
    step = Math.max(step, tickStep((labelWidth(step) + 30) * secondsPerPixel));
    const [line, text] = [themed("line"), themed("faint")];
    context.textAlign = "center";
    for (let tick = Math.ceil(view.from / step); tick * step <= view.to; tick++) {
      const label = clock(tick * step);
      const x = this.x(tick * step);
      context.fillStyle = line;
      context.fillRect(Math.round(x), 0, 1, height + 4);
      context.fillStyle = text;
      context.fillText(label, Math.min(x, width - context.measureText(label).width / 2), height + 17);
    }
  }

  /** Writes in the margin on the left. */
  label(text, y) {
    Object.assign(this.context, { textAlign: "right", fillStyle: themed("faint") });
    this.context.fillText(fitted(this.context, text, this.left - 8), this.left - 6, y + 4);
  }

  followDrags() {
    const { canvas, dragged } = this;
    let start = null;
    const stop = () => {
      start = null;
      dragged.hidden = true;
    };
    canvas.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      start = event.offsetX;
      canvas.setPointerCapture(event.pointerId);
    });
    canvas.addEventListener("pointermove", ({ offsetX }) => {
      if (start === null) return;
      const x = Math.max(this.left, Math.min(offsetX, this.right));
      dragged.hidden = Math.abs(offsetX - start) < LEAST_DRAG;
      Object.assign(dragged.style, { left: `${Math.min(start, x)}px`, width: `${Math.abs(x - start)}px` });
    });
    let wasDragged = false;
    canvas.addEventListener("pointerup", ({ offsetX }) => {
      if (start === null) return;
      const [from, to] = [Math.min(start, offsetX), Math.max(start, offsetX)];
      stop();
      wasDragged = to - from >= LEAST_DRAG;
      if (wasDragged && to > this.left) showPeriod(this.timeAt(from), this.timeAt(to));
    });
    canvas.addEventListener("click", (event) => wasDragged || this.onTap(event));
    canvas.addEventListener("pointercancel", stop);
    // A pinch on a touchpad arrives as a wheel with Ctrl. The plain wheel is left to scroll the page.
    canvas.addEventListener("wheel", (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      zoom(Math.exp(Math.max(-50, Math.min(event.deltaY, 50)) / 100), this.timeAt(event.offsetX));
    }, { passive: false });
  }
}

/** Turns pairs of a time and a gain into points: pairs of a time and the level from then on. */
function levelsOf(gains) {
  const points = [];
  let level = 0;
  for (const [time, gain] of gains.sort((a, b) => a[0] - b[0])) {
    level += gain;
    if (points.at(-1)?.[0] === time) points.pop();
    points.push([time, level]);
  }
  return points;
}

/** How much of a resource these spans hold over time. */
function heldBy(spans, resource) {
  const gains = [];
  for (const span of spans) {
    const size = span.amounts.get(resource);
    if (!size) continue;
    gains.push([span.from, size]);
    if (!span.isOpen) gains.push([span.to, -size]);
  }
  return levelsOf(gains);
}

/** The mean level in each pixel of a chart's width. Nothing is known past the end of a run. */
function meansOf(points, chart, run) {
  const means = new Float64Array(Math.round(chart.right - chart.left));
  const slice = (view.to - view.from) / means.length;
  const end = Math.min(view.to, drawnEnd(run));
  for (let at = Math.max(0, firstPlace(points, ([time]) => time > view.from) - 1); at < points.length && points[at][0] < end; at++) {
    const from = (Math.max(points[at][0], view.from) - view.from) / slice;
    const to = (Math.min(points[at + 1]?.[0] ?? end, end) - view.from) / slice;
    for (let pixel = Math.floor(from); pixel < to && pixel < means.length; pixel++) {
      means[pixel] += points[at][1] * (Math.min(to, pixel + 1) - Math.max(from, pixel));
    }
  }
  return means;
}

/** A top for a scale, at or above `highest`, that halves into a round number. */
function roundTop(highest) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(highest, 2) / 2));
  return 2 * unit * Math.ceil(Math.max(highest, 2) / (2 * unit));
}

/** Draws `areas` on top of each other, and a dashed `line` if there is one. Each has points; an area has a colour too. */
function drawLevels(chart, run, { height, top, format, areas, line }) {
  const context = chart.begin(height);
  const y = (value) => height - (Math.min(value, top) / top) * (height - 8);
  for (const value of [0, top / 2, top]) {
    context.fillStyle = themed("line");
    context.fillRect(chart.left, Math.round(y(value)), chart.right - chart.left, 1);
    chart.label(format(value), y(value));
  }
  const below = new Float64Array(Math.round(chart.right - chart.left));
  for (const { points, color } of areas) {
    context.beginPath();
    meansOf(points, chart, run).forEach((mean, pixel) => {
      const bottom = y(below[pixel]);
      below[pixel] += mean;
      if (mean > 0) context.rect(chart.left + pixel, bottom, 1, y(below[pixel]) - bottom);
    });
    context.fillStyle = color;
    context.fill();
  }
  if (!line) return;
  const lastPixel = chart.x(drawnEnd(run)) - chart.left - 1;
  context.beginPath();
  meansOf(line, chart, run).forEach((mean, pixel) => pixel <= lastPixel && context.lineTo(chart.left + pixel, y(mean)));
  Object.assign(context, { strokeStyle: themed("text"), lineWidth: 1.25 });
  context.setLineDash([5, 3]);
  context.stroke();
}

/** An entry of a legend. `draw` paints its sample with the same code as the chart. */
function legendEntry(text, draw) {
  const canvas = el("canvas", { ariaHidden: "true" });
  draw(contextOf(canvas, 16, 12), { x: 0, y: 0, width: 16, height: 12 });
  return el("span", {}, canvas, text);
}

function fillBox(context, { x, y, width, height }, style) {
  context.fillStyle = style;
  context.fillRect(x, y, width, height);
}

const colorEntry = (text, color) => legendEntry(text, (context, box) => fillBox(context, box, color));

function dashedEntry(text) {
  return legendEntry(text, (context) => [0, 9].forEach((x) => fillBox(context, { x, y: 5, width: 6, height: 1.5 }, themed("text"))));
}
