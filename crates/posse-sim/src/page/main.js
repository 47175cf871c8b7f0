
// The sections. Each has a column for each run.

const { runs } = DATA;
const MAX_QUEUES = 8;
const highest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);
const percent = (part) => `${+(100 * part).toFixed(1)}%`;
const lastInstant = highest(runs.map(({ end }) => end));
// What starts at the last instant needs some width too.
const END = lastInstant * (runs.some(({ timeline }) => timeline.running.length) ? 1.05 : 1) || 1;

function columns(id, draw) {
  const boxes = runs.map(({ label }) => el("div", {}, runs.length > 1 ? el("h3", {}, label) : null));
  $(id).replaceChildren(...boxes);
  boxes.forEach((box, at) => draw(box, runs[at], at));
}

function showSummary() {
  const wait = (key, title) => [title, (run) => run.waits?.[key], duration];
  const usage = (name, key) => (run) => run.usage.find(({ resource }) => resource === name)?.[key];
  const use = (name) => [
    [`Utilisation of ${name}, kept work only`, usage(name, "utilisation"), percent],
    [`Lost work, of all ${name}`, usage(name, "lost"), percent],
    [`Lost work, in ${name}-hours`, usage(name, "lost_hours"), amount],
  ];
  const figures = [
    ...runs[0].percentages.map(([title], at) => [title, (run) => run.percentages[at][1], (part) => `${part.toFixed(2)}%`]),
    ["Last instant", (run) => run.end, duration],
    ...[["finished", "Gangs finished"], ["running", "Running at the end"], ["waiting", "Waiting at the end"], ["evictions", "Evictions"], ["lost_runs", "Runs lost"]].map(([key, title]) => [title, (run) => run[key], amount]),
    ...runs[0].resources.flatMap(use),
    wait("mean", "Mean wait of those that started"), wait("p50", "Median wait"), wait("p99", "Wait, 99th percentile"), wait("max", "Longest wait"),
  ];
  const row = ([title, of, format]) => {
    const values = runs.map(of);
    const change = values[1] - values[0];
    const difference = change ? `${change > 0 ? "+" : "−"}${format(Math.abs(change))}` : "";
    return [title, ...values.map((value) => (value == null ? "–" : format(value))), ...(runs.length === 2 ? [difference] : [])];
  };
  const headings = ["", ...runs.map(({ label }) => `#${runs.length > 1 ? label : ""}`), ...(runs.length === 2 ? ["#Change"] : [])];
  const notes = [...new Set(runs.flatMap(({ notes }) => notes))].map((note) => el("p", { className: "faint" }, note));
  $("summary").replaceChildren(table(headings, figures.map(row)), ...notes);
}

/** What these spans use over time, as a part of a capacity that comes as times and gains. */
function levelsOf(spans, gains = [[0, 1]]) {
  const moments = [
    ...gains.map(([time, gain]) => [time, 0, gain]),
    ...spans.flatMap(({ from, to, size, isRunning }) => (isRunning ? [[from, size, 0]] : [[from, size, 0], [to, -size, 0]])),
  ].sort((a, b) => a[0] - b[0]);
  let [used, capacity] = [0, 0];
  const points = moments.map(([time, use, gain]) => [time, (used += use) / Math.max((capacity += gain), 1e-9)]);
  return thinned(points.filter(([time], at) => time !== points[at + 1]?.[0]), END);
}

function showShares(resource) {
  const series = runs.map(({ shares, resources }) => new Map(shares.queues.map(([queue, samples]) =>
    [queue, [0, 1].map((kind) => shares.times.map((time, at) => [time, samples[at]?.[resources.indexOf(resource)]?.[kind] ?? 0]))])));
  const peak = (queue) => highest(series.flatMap((of) => of.get(queue)?.flat().map(([, value]) => value) ?? []));
  const all = [...new Set(series.flatMap((of) => [...of.keys()]))].map((queue) => [queue, peak(queue)]).filter(([, most]) => most > 0);
  const shown = all.sort((a, b) => b[1] - a[1]).slice(0, MAX_QUEUES);
  columns("shares", (box, run, at) => {
    for (const [queue] of shown) {
      const deserved = thinned(series[at].get(queue)?.[1] ?? [], END);
      const used = levelsOf(layouts[at].spans.filter(({ gang }) => run.gangs[gang][1] === queue));
      const lines = [{ points: used, color: themed("accent") }, { points: deserved, color: themed("text"), isDashed: true }];
      box.append(el("p", { className: "faint" }, `queue ${queue}`));
      stepChart(box, `Usage and share of ${queue}`, { height: 70, end: END, top: 2 * Math.ceil(shown[0][1] / 2), format: amount, lines });
    }
    if (all.length > shown.length) box.append(el("p", { className: "faint" }, `These are the ${MAX_QUEUES} largest queues.`));
  });
  $("shares-legend").replaceChildren(...[[themed("accent"), `usage of ${resource}`], [themed("text"), "deserved share (dashed)"]].map(legendItem));
}

function showWaits() {
  const end = highest(runs.map(({ waits }) => waits?.max ?? 0)) * 1.05;
  if (!end) return $("waits").replaceChildren(el("p", {}, "No gang that started had to wait."));
  columns("waits", (box, { gangs, label }) => {
    const waits = gangs.map(([, , , waited]) => waited).filter((waited) => waited !== null).sort((a, b) => a - b);
    const lines = [{ points: waits.map((wait, at) => [wait, (at + 1) / gangs.length]), color: themed("accent") }];
    stepChart(box, `Waits of ${label}`, { height: 120, end, top: 1, format: percent, lines });
  });
}

let layouts = [];

function showTimelines() {
  columns("timeline", (box, run, at) => drawTimeline(box, run, layouts[at].bands, $("resource").value, END));
  $("timeline-legend").replaceChildren(...[[themed("idle"), `idle ${$("resource").value}`], [themed("text"), "evicted here"]].map(legendItem));
}

function showCharts() {
  showTimelines();
  columns("utilisation", (box, { label }, at) => {
    const lines = [{ points: layouts[at].held, color: themed("text"), isDashed: true }, { points: layouts[at].kept, color: themed("accent") }];
    stepChart(box, `Utilisation of ${label}`, { height: 120, end: END, top: 1, format: percent, lines });
  });
  $("utilisation-legend").replaceChildren(...[[themed("accent"), "kept work"], [themed("text"), "all that is held, lost work too (dashed)"]].map(legendItem));
  showShares($("resource").value);
  showWaits();
}

function showResource() {
  const resource = $("resource").value;
  layouts = runs.map((run) => {
    const spans = spansOf(run, resource, END);
    const gains = run.timeline.capacity.map(([time, , of]) => [time, of[run.resources.indexOf(resource)] ?? 0]);
    const wasted = run.timeline.wasted.map(([from, of]) => ({ from, size: -(of[run.resources.indexOf(resource)] ?? 0), isRunning: true }));
    return { spans, bands: bandsOf(run, resource, spans), held: levelsOf(spans, gains), kept: levelsOf([...spans, ...wasted], gains) };
  });
  showCharts();
}

document.title = `${DATA.title} · posse report`;
$("title").textContent = DATA.title;
if (runs.length) {
  $("resource").append(...runs[0].resources.map((value) => el("option", { value }, value)));
  $("resource").onchange = showResource;
  $("search").oninput = $("color").onchange = showTimelines;
  showSummary();
  $("left").hidden = runs.every(({ reasons }) => !reasons.length);
  columns("reasons", (box, { reasons, waiting }) => box.append(
    reasons.length ? table(["Gang", "Why"], reasons) : el("p", { className: "faint" }, "No gang waits."),
    waiting > reasons.length ? el("p", { className: "faint" }, `and ${amount(waiting - reasons.length)} more`) : ""));
  showResource();
  onRestyle(showCharts);
}
