
// When the waiting gangs will start, on one axis with the reservations and the maintenance windows.

const SHORTEST_HORIZON = 600;

/** How far ahead the axis reaches: well past the last start, or without any, to the end of the last window. */
function horizonOf({ gangs, windows }) {
  const starts = gangs.flatMap(({ start, reservation }) => [start, reservation?.start]).filter((time) => time != null);
  const last = Math.max(schedulerTime, ...(starts.length ? starts : windows.map(({ until }) => until)));
  return Math.max(SHORTEST_HORIZON, (last - schedulerTime) * 1.5);
}

/** A stretch on the axis. Nothing if it begins past the horizon. */
function stretch(className, from, to, horizon) {
  const [start, end] = [from, to].map((time) => Math.max(0, Math.min(horizon, time - schedulerTime)));
  return start < horizon ? el("span", { className, style: { left: percent(start, horizon), width: percent(end - start, horizon) } }) : null;
}

function startItem({ gang, tasks, start, estimate, reservation }, horizon) {
  const when = start === null ? "no start in sight" : `starts ${aheadWithClock(start)}`;
  const reserved = reservation && `${count(reservation.nodes, "node")} ${reservation.start === null ? "held" : "reserved"} for it`;
  return keyed(`gang ${gang}`, el("li", {},
    panelLink("gang", gang), " ", faint(separated([count(tasks, "task"), when, reserved])),
    el("div", { className: "track" },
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
    el("div", { className: "track" }, stretch("maintenance", from, until, horizon)));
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
  const ticks = [0, 1, 2, 3].map((tick) => el("span", {}, ahead(schedulerTime + (horizon * tick) / 3)));
  const legend = [["runs", "runs, by its estimate"], ["runs-on", "runs, with no estimate"], ["reserved", "room reserved"], ["maintenance", "maintenance"]];
  const swatch = ([kind, text]) => el("span", {}, el("span", { className: `swatch ${kind}` }), text);
  const chart = [el("div", { className: "axis" }, ticks), el("ul", {}, items), more(all_windows, windows.length, "window"), el("div", { className: "legend" }, legend.map(swatch))];
  patch($("timeline"), items.length ? chart : null, forecastNote(timeline));
}
