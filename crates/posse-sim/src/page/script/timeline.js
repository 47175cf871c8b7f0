
// Drawing the timeline: a row of marks for evictions and other losses, and below it the bands.

// White text can be read on each of these, and they stand out from both themes' backgrounds.
const PALETTE = ["#2f6fd0", "#1d8a5b", "#9a4fc4", "#a1663a", "#c43d80", "#0f8794", "#6c7f1c", "#4a4fb0", "#86557a", "#3d6f8f"];
const OTHER_COLOR = "#737b88";
const MARKS_HEIGHT = 18;
const BAND_GAP = 5;
const BANDS_HEIGHT = 380;
const LEAST_BAND_HEIGHT = 18;
const MOST_SINGLED_OUT = 50;

/** The queues with the most gangs get colours of their own, which are the same in every configuration. */
function queueColors() {
  const queues = runs.flatMap((run) => run.gangs.flatMap((gang) => [gang.queue, ...gang.formerQueues.map(([, queue]) => queue)]));
  const largest = [...grouped(queues, (queue) => queue)].sort((a, b) => b[1].length - a[1].length || byName(a[0], b[0]));
  return new Map(largest.map(([queue], at) => [queue, PALETTE[at] ?? OTHER_COLOR]));
}

const QUEUE_COLORS = queueColors();
const spanColor = (span) => (view.color === "queue" ? QUEUE_COLORS.get(span.queue) : PALETTE[span.gang.place % PALETTE.length]);

/** A pattern that repeats every six pixels. `isSet` says which pixels have the colour. */
function pattern(context, color, isSet) {
  const tile = el("canvas", { width: 6, height: 6 }).getContext("2d");
  tile.fillStyle = color;
  for (let x = 0; x < 6; x++) {
    for (let y = 0; y < 6; y++) if (isSet(x, y)) tile.fillRect(x, y, 1, 1);
  }
  return context.createPattern(tile.canvas, "repeat");
}

/** Paints boxes and marks in the colours of the present theme. */
class Painter {
  constructor(context) {
    this.context = context;
    for (const name of ["text", "card", "idle", "faint", "lost", "draining"]) this[name] = themed(name);
    this.lostStripes = pattern(context, this.text, (x, y) => x + y === 5);
    this.drainingStripes = pattern(context, this.card, (x, y) => y < 2);
    this.absenceDots = pattern(context, this.faint, (x, y) => x === y && x % 3 === 0);
  }

  work(box, work, color) {
    const { context } = this;
    if (work === "draining") {
      fillBox(context, box, this.draining);
      fillBox(context, box, this.drainingStripes);
    } else if (work === "lost") {
      const alpha = context.globalAlpha;
      context.globalAlpha = alpha * 0.4;
      fillBox(context, box, color);
      context.globalAlpha = alpha * 0.25;
      if (box.width > 2 && box.height > 2) fillBox(context, box, this.lostStripes);
      context.globalAlpha = alpha;
    } else {
      fillBox(context, box, color);
    }
  }

  absence(box) {
    fillBox(this.context, box, this.card);
    fillBox(this.context, box, this.absenceDots);
  }

  /** The bar that ends the tasks which were evicted or lost. It is only as high as they are. */
  edge({ x, y, width, height }) {
    const thickness = Math.min(3, Math.max(1, width / 4));
    fillBox(this.context, { x: x + width - thickness, y, width: thickness, height }, this.lost);
  }

  /** A full triangle for a whole eviction, a hollow one for a partial one, and a cross for another loss. */
  mark(x, y, { isEviction, tasksLeft }) {
    const { context } = this;
    Object.assign(context, { strokeStyle: this.lost, fillStyle: tasksLeft > 0 ? this.card : this.lost, lineWidth: 1.5 });
    context.beginPath();
    if (isEviction) {
      for (const [across, down] of [[-5, 1], [5, 1], [0, 10]]) context.lineTo(x + across, y + down);
      context.closePath();
      context.fill();
    } else {
      for (const side of [-4, 4]) {
        context.moveTo(x + side, y + 2);
        context.lineTo(x - side, y + 10);
      }
    }
    context.stroke();
  }
}

/** On a large cluster even a large gang is thinner than a pixel. So if a search finds few, they are drawn larger. */
const isSingledOut = (gang) => foundGangs()?.size <= MOST_SINGLED_OUT && isFound(gang);

function enlarged({ x, y, width, height }) {
  const growth = Math.max(0, 3 - height);
  return { x, y: y - growth / 2, width: Math.max(width, 3), height: height + growth };
}

class Timeline {
  constructor(run) {
    this.run = run;
    this.chart = new Chart(isComparison ? `Timeline of configuration ${run.letter}` : "Timeline");
    this.outline = el("div", { hidden: true });
    this.chart.box.append(this.outline);
    this.empty = faint();
    this.element = el("div", {}, runHeading(run), this.empty, this.chart.box);
  }

  /** Divides the height among rows. The first holds the marks if there are any, and the others are bands. */
  layOut() {
    const bands = bandsOf(this.run);
    const isInDomain = ({ spans }) => !view.domain || spans.some(({ domain }) => domainLabel(this.run, domain) === view.domain);
    const marks = this.run.interruptions.filter(isInDomain).map((interruption) => ({ from: interruption.time, to: interruption.time, interruption }));
    this.rows = marks.length ? [{ label: "losses", blocks: marks, top: 0, height: MARKS_HEIGHT, hasMarks: true }] : [];
    const total = sumOf(bands, ({ peak }) => peak);
    let top = marks.length ? MARKS_HEIGHT : 0;
    for (const band of bands) {
      const height = Math.max(LEAST_BAND_HEIGHT, Math.round((band.peak / total) * BANDS_HEIGHT));
      this.rows.push({ ...band, top, height });
      top += height + BAND_GAP;
    }
    this.height = top;
    this.cursor = null;
    this.chart.box.hidden = bands.length === 0;
    this.empty.hidden = bands.length > 0;
    this.empty.textContent = `No node${view.domain ? ` of ${view.domain}` : ""} has ${view.resource || "any resource"}.`;
  }

  /** Where a block is on the canvas, cut to the period. */
  boxesOf(row, block) {
    const x = this.chart.x(Math.max(block.from, view.from));
    if (row.hasMarks) return [{ x: x - 6, y: 0, width: 12, height: MARKS_HEIGHT - 3 }];
    // A grace time is often too short for a pixel, and must still be seen.
    const least = block.span?.work === "draining" || row.blocks.length < 200 ? 2 : 0;
    const width = Math.max(this.chart.x(Math.min(block.to, view.to)) - x, least);
    const scale = row.height / row.peak;
    const boxes = block.pieces.map(([bottom, top]) => ({ x, y: row.top + row.height - top * scale, width, height: (top - bottom) * scale }));
    return block.span && isSingledOut(block.span.gang) ? boxes.map(enlarged) : boxes;
  }

  draw() {
    if (this.chart.box.hidden) return;
    const painter = new Painter(this.chart.begin(this.height));
    for (const row of this.rows) {
      this.chart.label(row.label, row.top + row.height / 2 - (row.hasMarks ? 3 : 0));
      if (row.hasMarks) this.drawMarks(painter, row);
      else this.drawBand(painter, row);
      painter.context.globalAlpha = 1;
    }
    const { end } = this.run;
    if (end < drawnEnd(this.run) && view.from <= end && end <= view.to) {
      for (let y = 0; y < this.height; y += 8) fillBox(painter.context, { x: this.chart.x(end), y, width: 1, height: 4 }, painter.text);
    }
    this.outlineCursor();
  }

  drawMarks(painter, row) {
    // Of many equal marks in one pixel, one is enough.
    const drawn = new Set();
    for (const { interruption } of row.blocks.filter(isInPeriod)) {
      const x = Math.round(this.chart.x(interruption.time));
      const isSought = concernsFound(interruption);
      const key = `${x} ${interruption.isEviction} ${interruption.tasksLeft > 0} ${isSought}`;
      if (drawn.has(key)) continue;
      drawn.add(key);
      painter.context.globalAlpha = isSought ? 1 : 0.12;
      painter.mark(x, 2, interruption);
    }
  }

  drawBand(painter, row) {
    const { chart } = this;
    const { context } = painter;
    const width = Math.max(0, chart.x(Math.min(view.to, drawnEnd(this.run))) - chart.left);
    fillBox(context, { x: chart.left, y: row.top, width, height: row.height }, painter.idle);
    for (const block of row.absences.filter((block) => block.to > view.from && isInPeriod(block))) {
      this.boxesOf(row, block).forEach((box) => painter.absence(box));
    }
    Object.assign(context, { textAlign: "left", strokeStyle: painter.card, lineWidth: 1 });
    const blocks = row.blocks.filter(isInPeriod);
    // What is drawn larger than it is goes on top, where its neighbours cannot hide it.
    const isOnTop = ({ span }) => span.work === "draining" || isSingledOut(span.gang);
    for (const block of [...blocks.filter((block) => !isOnTop(block)), ...blocks.filter(isOnTop)]) {
      context.globalAlpha = isFound(block.span.gang) ? 1 : 0.12;
      for (const box of this.boxesOf(row, block)) this.drawBox(painter, block, box);
    }
  }

  drawBox(painter, { span, to }, box) {
    const { context } = painter;
    painter.work(box, span.work, spanColor(span));
    if (box.width > 6 && box.height > 3) context.strokeRect(box.x, box.y, box.width, box.height);
    if (span.interruption && span.work !== "draining" && to <= view.to) painter.edge(box);
    if (box.width > 40 && box.height > 13 && span.work !== "draining") {
      context.fillStyle = span.work === "kept" ? "#fff" : painter.text;
      context.fillText(fitted(context, span.gang.name, box.width - 10), box.x + 4, box.y + box.height / 2 + 4);
    }
  }

  /** Frames the block that the pointer or the keyboard is on. */
  outlineCursor() {
    this.outline.hidden = !this.cursor || !isInPeriod(this.cursor.block) || isPrinting;
    if (this.outline.hidden) return;
    const frame = ({ x, y, width, height }) => el("div", {
      className: "outline",
      style: { left: `${x}px`, top: `${y}px`, width: `${width}px`, height: `${height}px` },
    });
    this.outline.replaceChildren(...this.boxesOf(this.cursor.row, this.cursor.block).map(frame));
  }
}

const isInPeriod = ({ from, to }) => from <= view.to && (to > view.from || from >= view.from);

function showTimelineLegend() {
  const entry = (text, paint) => legendEntry(text, (context, box) => paint(new Painter(context), box));
  const mark = (text, interruption) => entry(text, (painter) => painter.mark(8, 0, interruption));
  const ending = (painter, box) => {
    painter.work(box, "kept", OTHER_COLOR);
    painter.edge(box);
  };
  $("timeline-legend").replaceChildren(
    entry("kept work", (painter, box) => painter.work(box, "kept", OTHER_COLOR)),
    entry("lost work", (painter, box) => painter.work(box, "lost", OTHER_COLOR)),
    entry("draining", (painter, box) => painter.work(box, "draining")),
    colorEntry("idle", themed("idle")),
    entry("nodes absent", (painter, box) => painter.absence(box)),
    entry("these tasks were taken", ending),
    mark("whole gang evicted", { isEviction: true, tasksLeft: 0 }),
    mark("part of a gang evicted", { isEviction: true, tasksLeft: 1 }),
    mark("other loss", { isEviction: false }),
    entry("end of the run", (painter) => [0, 8].forEach((y) => fillBox(painter.context, { x: 8, y, width: 1, height: 4 }, painter.text))),
  );
  const queues = [...QUEUE_COLORS].slice(0, PALETTE.length).map(([queue, color]) => colorEntry(queue, color));
  if (QUEUE_COLORS.size > PALETTE.length) queues.push(colorEntry(counted(QUEUE_COLORS.size - PALETTE.length, "other queue"), OTHER_COLOR));
  $("color-legend").replaceChildren(...(view.color === "queue" ? ["Queues:", ...queues] : ["Colours tell gangs apart, and repeat."]));
}
