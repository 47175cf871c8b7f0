
// Who used the cluster: in all, by team, and by queue over time.

const FIRST_QUEUE_CHARTS = 4;
const PRINTED_QUEUE_CHARTS = 40;
const ALL_TEAMS = Symbol("all teams");

/** The ways to tell teams apart that this input allows. */
function teamChoices() {
  const choices = [["queue", "a queue"]];
  if (runs.some((run) => [...run.parents.values()].some(Boolean))) choices.push(["top", "a top-level queue"]);
  if (runs.some((run) => run.gangs.some(({ user }) => user !== null))) choices.push(["user", "a user"]);
  return choices;
}

function teamOf(run, gang, queue) {
  if (view.team === "user") return gang.user;
  return view.team === "top" ? lineage(run, queue).at(-1) : queue;
}

const noUsage = () => ({ gangs: 0, waited: 0, evictions: 0, kept: 0, lost: 0, draining: 0 });

/** By team. Work counts for the queue that its gang was in at the time. */
function usageByTeam(run) {
  const teams = new Map([[ALL_TEAMS, noUsage()]]);
  const add = (gang, queue, key, number) => {
    const team = teamOf(run, gang, queue);
    if (!teams.has(team)) teams.set(team, noUsage());
    teams.get(team)[key] += number;
    teams.get(ALL_TEAMS)[key] += number;
  };
  for (const gang of run.gangs) {
    add(gang, gang.queue, "gangs", 1);
    add(gang, gang.queue, "waited", gang.waited / 3600);
  }
  for (const { gang, time } of run.evictions) add(gang, queueAt(gang, time), "evictions", 1);
  for (const { gang, queue, work, amounts, from, to } of run.spans) {
    add(gang, queue, work, ((amounts.get(view.resource) ?? 0) * (to - from)) / 3600);
  }
  return teams;
}

function showUsage() {
  const { resource } = view;
  const byRun = new Map(runs.map((run) => [run, usageByTeam(run)]));
  const usageOf = (team, run) => byRun.get(run).get(team) ?? noUsage();
  const kept = (team) => sumOf(runs, (run) => usageOf(team, run).kept);
  // The total has the most, and so comes first.
  const teams = distinct([...byRun.values()].flatMap((usage) => [...usage.keys()])).sort((a, b) => kept(b) - kept(a));
  const cellsOf = (team, run) => {
    const usage = usageOf(team, run);
    const part = usage.kept / usageOf(ALL_TEAMS, run).kept;
    const [kept, lost, draining] = [usage.kept, usage.lost, usage.draining].map((hours) => quantity(hours, resource));
    return [figure(usage.gangs), kept, withMeter(orNothing(part, percent), part), lost, draining, figure(usage.evictions), figure(usage.waited)];
  };
  const titles = ["Gangs", `Kept ${resource}-hours`, "Of all kept work", `Lost ${resource}-hours`, `Draining ${resource}-hours`, "Times evicted", "Hours waited"];
  $("usage-table").replaceChildren(comparisonTable({
    name: "Usage by team",
    title: view.team === "user" ? "User" : "Queue",
    items: teams,
    first: 20,
    columns: titles.map((title) => [title, "number"]),
    headingOf: (team) => (team === ALL_TEAMS ? "All" : team ?? "(no user)"),
    isTotal: (team) => team === ALL_TEAMS,
    cellsOf,
  }));
}

const WORK_COLORS = [["kept", "accent"], ["lost", "lost"], ["draining", "draining"]];

const loadOf = perResource((run, resource) => {
  const byWork = grouped(run.spans, ({ work }) => work);
  const waits = run.gangs.flatMap((gang) => gang.waits);
  return {
    work: new Map(WORK_COLORS.map(([work]) => [work, heldBy(byWork.get(work) ?? [], resource)])),
    waiting: levelsOf(waits.flatMap(([from, to]) => (to === null ? [[from, 1]] : [[from, 1], [to, -1]]))),
  };
});

/** Functions that each draw a chart anew, by the box that holds the charts. */
const chartsToDraw = new Map();

function showLoad() {
  const { resource } = view;
  const format = (number) => quantity(number, resource);
  const top = highestOf(runs, (run) => peakOf(capacityOf(run, resource))) || 1;
  const mostWaiting = roundTop(highestOf(runs, (run) => peakOf(loadOf(run, resource).waiting)));
  const draws = [];
  fillByRun("load-charts", (run) => {
    const { work, waiting } = loadOf(run, resource);
    const [held, queued] = [new Chart(`${resource} in use over time`), new Chart("Gangs that wait, over time")];
    draws.push(() => {
      const areas = WORK_COLORS.map(([kind, color]) => ({ points: work.get(kind), color: themed(color) }));
      drawLevels(held, run, { height: 120, top, format, areas, line: capacityOf(run, resource) });
      drawLevels(queued, run, { height: 80, top: mostWaiting, format: figure, areas: [{ points: waiting, color: OTHER_COLOR }] });
    });
    return [faint(`${resource} in use`), held.box, faint("Gangs that wait"), queued.box];
  });
  chartsToDraw.set("load-charts", draws);
  $("load-legend").replaceChildren(
    colorEntry("kept work", themed("accent")),
    colorEntry("lost work", themed("lost")),
    colorEntry("draining", themed("draining")),
    dashedEntry("capacity"),
  );
}

/** For each leaf queue, what it used and what it deserved over time. */
const sharesOf = perResource((run, resource) => {
  const working = run.spans.filter(({ work }) => work !== "draining");
  const used = new Map([...grouped(working, ({ queue }) => queue)].map(([queue, spans]) => [queue, heldBy(spans, resource)]));
  const series = run.deserved.series.filter((series) => series.resource === resource);
  return { used, deserved: new Map(series.map(({ queue, points }) => [queue, points])) };
});

function showShares() {
  const { resource } = view;
  const peaks = new Map();
  for (const { used, deserved } of runs.map((run) => sharesOf(run, resource))) {
    for (const [queue, points] of [...used, ...deserved]) peaks.set(queue, Math.max(peaks.get(queue) ?? 0, peakOf(points)));
  }
  const queues = [...peaks.keys()].filter((queue) => peaks.get(queue) > 0).sort((a, b) => peaks.get(b) - peaks.get(a));
  const draws = [];
  const box = el("div");
  const chartOf = (queue, run) => {
    const { used, deserved } = sharesOf(run, resource);
    const chart = new Chart(`Usage and deserved share of ${queue}`);
    const draw = () => drawLevels(chart, run, {
      height: 70,
      top: roundTop(peaks.get(queue)),
      format: (number) => quantity(number, resource),
      areas: [{ points: used.get(queue) ?? [], color: themed("used") }],
      line: deserved.get(queue) ?? [],
    });
    draws.push(draw);
    return el("div", {}, el("h4", {}, isComparison ? letterOf(run) : null, queue), chart.box);
  };
  const add = (queue) => box.append(el("div", { className: "columns" }, runs.map((run) => chartOf(queue, run))));
  const more = inBatches(box, { name: "Queues over time", items: queues, first: FIRST_QUEUE_CHARTS, printed: PRINTED_QUEUE_CHARTS, add });
  more.addEventListener("click", drawCharts);
  const limit = highestOf(runs, (run) => run.deserved.queueLimit);
  const note = limit ? faint(`At each instant, only the ${limit} queues with the most gangs have their deserved share drawn.`) : "";
  $("shares").replaceChildren(box, queues.length ? more : faint(`No queue used or deserved any ${resource || "resource"}.`), note);
  chartsToDraw.set("shares", draws);
  $("shares-legend").replaceChildren(colorEntry(`${resource} in use, without draining tasks`, themed("used")), dashedEntry("deserved share"));
}
