
// When the waiting gangs will start, on one axis with the reservations and the maintenance windows.

/** The axis has this many steps, each of one of these lengths or of whole days. */
const AXIS_STEPS = 3;
const STEP_LENGTHS = [5, 10, 20, 30, 60, 120, 180, 240, 360, 480, 720].map((minutes) => minutes * 60);
const DAY = 86400;

/** How far ahead the axis reaches: past the last start, and past the windows that do not come much later. */
function horizonOf({ gangs, windows }) {
  const starts = gangs.flatMap(({ start, reservation }) => [start, reservation?.start]).filter((time) => time != null);
  const lastStart = Math.max(0, ...starts.map((time) => time - schedulerTime));
  const near = windows.filter(({ from }) => !starts.length || from - schedulerTime < 4 * lastStart);
  const windowEnds = near.map(({ until }) => Math.min(until - schedulerTime, starts.length ? 6 * lastStart : Infinity));
  const step = Math.max(1.25 * lastStart, ...windowEnds) / AXIS_STEPS;
  return AXIS_STEPS * (STEP_LENGTHS.find((length) => length >= step) ?? Math.ceil(step / DAY) * DAY);
}

/** A stretch on the axis. Nothing if it begins past the horizon. */
function stretch(className, from, to, horizon) {
  const [start, end] = [from, to].map((time) => Math.max(0, Math.min(horizon, time - schedulerTime)));
  return start < horizon ? el("span", { className, style: { left: percent(start, horizon), width: percent(end - start, horizon) } }) : null;
}

const track = (...stretches) => (stretches.some(Boolean) ? el("div", { className: "track" }, stretches) : null);

function startItem({ gang, tasks, start, estimate, reservation }, horizon) {
  const when = start === null ? "no start in sight" : `starts ${aheadWithClock(start)}`;
  const reserved = reservation && `${count(reservation.nodes, "node")} ${reservation.start === null ? "held" : "reserved"} for it`;
  return keyed(`gang ${gang}`, el("li", {},
    panelLink("gang", gang), " ", faint(separated([count(tasks, "task"), when, reserved])),
    track(
      reservation && stretch("reserved", schedulerTime, reservation.start ?? start ?? Infinity, horizon),
      start === null ? null : stretch(estimate === null ? "runs-on" : "runs", start, start + (estimate ?? Infinity), horizon))));
}

function windowItem({ node, labels, from, until, nodes, gangs }, horizon) {
  const selected = Object.entries(labels ?? {}).map(([key, value]) => searchLink(`${key}=${value}`));
  const subject = node ? [panelLink("node", node)] : selected.length ? separated(selected, ", ") : ["all nodes"];
  const when = from > schedulerTime ? `begins ${aheadWithClock(from)}` : "under way";
  const inTheWay = gangs.slice(0, 3).map((gang) => panelLink("gang", gang));
  return el("li", {},
    "Maintenance of ", subject, " ", faint(separated([count(nodes, "node"), when, `ends ${clock(until)}`])),
    gangs.length ? el("div", {}, warning(`${count(gangs.length, "gang")} will still run there: `), separated(inTheWay, ", "), gangs.length > 3 ? ", …" : null) : null,
    track(stretch("maintenance", from, until, horizon)));
}

function forecastNote({ forecast_at, gangs, waiting, never, without_estimates }) {
  if (forecast_at === null) return note("No forecast is ready yet.");
  if (!waiting) return note(chosen("search").trim() ? "No waiting gang matches." : "The forecast has no gang that waits.");
  return note(separated([
    waiting > gangs.length && `These are ${amount(gangs.length)} of ${amount(waiting)} that wait.`,
    never && `No start is in sight for ${count(never, "gang")}.`,
    without_estimates && `Taken to run for ever, with no estimate or past it: ${count(without_estimates, "gang")}.`,
    `The forecast was made ${ago(forecast_at)}, from the gangs' estimates.`,
  ], " ").join(""));
}

function showTimeline(timeline) {
  const { gangs, windows, all_windows } = timeline;
  const horizon = horizonOf(timeline);
  const items = [...gangs.map((gang) => startItem(gang, horizon)), ...windows.map((window) => windowItem(window, horizon))];
  const ticks = Array.from({ length: AXIS_STEPS + 1 }, (_, tick) => el("span", {}, ahead(schedulerTime + (horizon * tick) / AXIS_STEPS)));
  const legend = [["runs", "runs, by its estimate"], ["runs-on", "runs, with no estimate"], ["reserved", "room reserved"], ["maintenance", "maintenance"]];
  const swatch = ([kind, text]) => el("span", {}, el("span", { className: `swatch ${kind}` }), text);
  const chart = [el("div", { className: "axis" }, ticks), el("ul", {}, items), more(all_windows, windows.length, "window"), el("div", { className: "legend" }, legend.map(swatch))];
  patch($("timeline"), items.length ? chart : null, forecastNote(timeline));
}
