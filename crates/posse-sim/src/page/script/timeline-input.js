
// Using the timeline with a pointer or a keyboard, and choosing the period that all charts show.

const POINTING_HINT = "Point at a gang or a mark for its details, and click it for the gang's history.";

let pendingFrame = 0;

function showPeriod(from, to) {
  setPeriod(from, to);
  writeAddress();
  // A wheel or a held key can ask faster than a large run is drawn.
  cancelAnimationFrame(pendingFrame);
  pendingFrame = requestAnimationFrame(drawCharts);
}

/** Makes the period `factor` times as long. The time `fixed` stays where it is on the screen. */
function zoom(factor, fixed = (view.from + view.to) / 2) {
  const allowed = Math.max(factor, SHORTEST_PERIOD / (view.to - view.from));
  showPeriod(fixed - (fixed - view.from) * allowed, fixed + (view.to - fixed) * allowed);
}

/** Moves the period by a part of its length. */
function pan(part) {
  const shift = (view.to - view.from) * part;
  showPeriod(view.from + shift, view.to + shift);
}

/** Zooms to a stretch of time with some room around it, and brings a timeline into sight. */
function showOnTimeline(timeline, from, to) {
  const margin = Math.max((to - from) * 0.1, 5);
  showPeriod(from - margin, to + margin);
  timeline.chart.canvas.focus({ preventScroll: true });
  timeline.element.scrollIntoView({ block: "center" });
}

function showPeriodControls() {
  const period = isZoomed() ? `From ${clock(Math.floor(view.from))} to ${clock(Math.ceil(view.to))}` : "The whole run";
  const highlighted = foundGangs() ? ` Gangs${matching()} stand out.` : "";
  $("period").textContent = `${period}. A box's height is the ${view.resource || "amount"} that it holds, and its place in a row is not its node.${highlighted}`;
  // A button that is really disabled would drop the keyboard's focus.
  $("earlier").ariaDisabled = view.from <= START;
  $("later").ariaDisabled = view.to >= END;
  $("zoom-out").ariaDisabled = $("zoom-reset").ariaDisabled = !isZoomed();
}

function spanText(run, { span, size }) {
  const until = span.isOpen ? "until the end" : `to ${clock(span.to)}`;
  const where = run.level === null ? "" : ` in ${domainLabel(run, span.domain)}`;
  const held = `${counted(span.tasks, "task")} with ${quantity(size, view.resource)} ${view.resource}${where}`;
  const sentences = [`${span.gang.name}, of queue ${span.queue}: ${held}, ${span.work === "draining" ? "draining " : ""}from ${clock(span.from)} ${until}.`];
  if (span.interruption) sentences.push(`At ${clock(span.interruption.time)}: ${interruptionText(span.interruption)}`);
  else if (span.work === "lost") sentences.push("This work was lost.");
  return sentences.join(" ");
}

function moveCursor(timeline, cursor) {
  for (const other of timelines) {
    other.cursor = other === timeline ? cursor : null;
    other.outlineCursor();
  }
  const { span, interruption } = cursor.block;
  const text = span ? spanText(timeline.run, cursor.block) : `${interruption.gang.name}, at ${clock(interruption.time)}: ${interruptionText(interruption)}`;
  $("pointed").replaceChildren(isComparison ? letterOf(timeline.run) : "", text);
}

/** The block under a point. Failing that it is one within a few pixels, since many are thinner than a finger. */
function cursorAt(timeline, { offsetX, offsetY }) {
  const row = timeline.rows.find(({ top, height }) => top <= offsetY && offsetY < top + height);
  if (!row) return null;
  const reach = 8;
  const [from, to] = [timeline.chart.timeAt(offsetX - reach), timeline.chart.timeAt(offsetX + reach)];
  let nearest = { block: null, distance: reach / 2 };
  for (const block of row.blocks) {
    if (block.from > to) break;
    if (block.to < from || !isInPeriod(block)) continue;
    for (const { x, y, width, height } of timeline.boxesOf(row, block)) {
      const distance = Math.max(0, x - offsetX, offsetX - x - width, y - offsetY, offsetY - y - height);
      if (distance < nearest.distance) nearest = { block, distance };
    }
  }
  return nearest.block && { row, block: nearest.block };
}

const gangAt = ({ block }) => (block.span ?? block.interruption).gang;

/** The blocks of a row that the arrow keys stop at. A search narrows them. */
function stopsOf(row) {
  return row.blocks.filter(({ span, interruption }) => (span ? isFound(span.gang) : concernsFound(interruption)));
}

/** Where an arrow key leads: so many blocks along the row, or so many rows down. */
function stepped(timeline, along, down) {
  const { cursor } = timeline;
  const rows = timeline.rows.filter((row) => stopsOf(row).length > 0);
  if (!rows.length) return null;
  if (!cursor || !rows.includes(cursor.row) || !isInPeriod(cursor.block)) {
    const row = rows.find((row) => stopsOf(row).some(isInPeriod)) ?? rows[0];
    return { row, block: stopsOf(row).find(isInPeriod) ?? stopsOf(row)[0] };
  }
  const row = rows[rows.indexOf(cursor.row) + down];
  if (!row) return cursor;
  const stops = stopsOf(row);
  const time = Math.max(cursor.block.from, view.from);
  const at = down ? stops.findIndex(({ to }) => to >= time) : Math.max(0, Math.min(stops.indexOf(cursor.block) + along, stops.length - 1));
  return { row, block: stops.at(at) };
}

function step(timeline, along, down) {
  const cursor = stepped(timeline, along, down);
  if (!cursor) return;
  const half = (view.to - view.from) / 2;
  if (!isInPeriod(cursor.block)) showPeriod(cursor.block.from - half, cursor.block.from + half);
  moveCursor(timeline, cursor);
}

function actionOfKey(timeline, { key, shiftKey }) {
  const { cursor } = timeline;
  const isCursorShown = cursor && isInPeriod(cursor.block);
  const fixed = isCursorShown ? Math.max(cursor.block.from, view.from) : undefined;
  switch (key) {
    case "ArrowLeft": return () => (shiftKey ? pan(-0.25) : step(timeline, -1, 0));
    case "ArrowRight": return () => (shiftKey ? pan(0.25) : step(timeline, 1, 0));
    case "ArrowUp": return () => step(timeline, 0, -1);
    case "ArrowDown": return () => step(timeline, 0, 1);
    case "Home": return () => step(timeline, -Infinity, 0);
    case "End": return () => step(timeline, Infinity, 0);
    case "Enter": return () => cursor && openGang(gangAt(cursor).name);
    case "+": case "=": return () => zoom(0.5, fixed);
    case "-": return () => zoom(2, fixed);
    case "0": return () => showPeriod(START, END);
    default: return null;
  }
}

function listenTo(timeline) {
  const { canvas } = timeline.chart;
  // As an application, it gets the arrow keys that a screen reader would otherwise keep.
  Object.assign(canvas, { tabIndex: 0, role: "application" });
  canvas.setAttribute("aria-describedby", "timeline-keys");
  canvas.onpointermove = (event) => {
    const cursor = cursorAt(timeline, event);
    if (cursor && cursor.block !== timeline.cursor?.block) moveCursor(timeline, cursor);
  };
  timeline.chart.onTap = (event) => {
    const cursor = cursorAt(timeline, event);
    if (!cursor) return;
    moveCursor(timeline, cursor);
    openGang(gangAt(cursor).name);
  };
  canvas.onkeydown = (event) => {
    const action = event.ctrlKey || event.metaKey || event.altKey ? null : actionOfKey(timeline, event);
    if (!action) return;
    event.preventDefault();
    action();
  };
}

const timelines = runs.map((run) => new Timeline(run));
const timelineOf = (run) => timelines[runs.indexOf(run)];
