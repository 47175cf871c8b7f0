
// What was run, and the figures of each run as a whole.

/** What the cluster had of a resource over time. */
const capacityOf = perResource((run, resource) => {
  if (run.clusterResources.has(resource)) return [[0, run.clusterResources.get(resource)]];
  return levelsOf(run.capacity.map(({ time, amounts }) => [time, amounts.get(resource) ?? 0]));
});

const peakOf = (points) => highestOf(points, ([, level]) => level);

function clusterText(run) {
  const nodes = levelsOf(run.capacity.map(({ time, nodes }) => [time, nodes]));
  const totals = RESOURCES.map((resource) => [resource, peakOf(capacityOf(run, resource))]).filter(([, total]) => total > 0);
  const hasChanged = distinct(nodes.map(([, number]) => number)).length > 1;
  const size = `${hasChanged ? "up to " : ""}${counted(peakOf(nodes), "node")}`;
  return totals.length ? `${size}, with ${amountText(totals)}` : size;
}

function topologyText(run) {
  if (run.level === null) return "no levels";
  const domains = distinct(run.capacity.map(({ domain }) => domain)).filter((domain) => domain !== null);
  return `${run.setup.levels.join(" › ")}, with ${counted(domains.length, "domain")} of ${run.level}`;
}

function workloadText({ gangs, setup }) {
  const queues = distinct(gangs.map(({ queue }) => queue));
  const events = setup.events ? `, and ${counted(setup.events, "event")}` : "";
  return `${counted(setup.gangs, "gang")}${queues.length ? ` in ${counted(queues.length, "queue")}` : ""}${events}`;
}

function periodText({ end, setup }) {
  return `from 0s to ${clock(end)}, ${setup.until === null ? "when nothing was left to happen" : "the last instant that was asked for"}`;
}

/** One text if it holds for all configurations, and otherwise one for each. */
function sharedOrEach(textOf) {
  const texts = runs.map(textOf);
  if (distinct(texts).length === 1) return texts[0];
  return runs.map((run, at) => el("div", {}, letterOf(run), texts[at]));
}

function showSetup() {
  $("facts").replaceChildren(...definitions([
    ["Command", DATA.command && el("code", {}, DATA.command)],
    ["Version", `posse ${DATA.version}`],
    ["Input", DATA.title],
    [isComparison ? "Configurations" : "Configuration", runs.map((run) => el("div", {}, isComparison ? letterOf(run) : null, run.label))],
    ["Cluster", sharedOrEach(clusterText)],
    ["Topology", sharedOrEach(topologyText)],
    ["Workload", sharedOrEach(workloadText)],
    ["Simulated time", sharedOrEach(periodText)],
  ]));
  showNotes();
  showSettings();
}

function showNotes() {
  const notes = distinct(runs.flatMap((run) => run.notes)).map((note) => {
    const concerned = runs.filter((run) => run.notes.includes(note));
    const whose = concerned.length === runs.length ? "every configuration" : concerned.map((run) => `${run.letter} (${run.label})`).join(" and ");
    return el("p", { className: "warn" }, isComparison ? `With ${whose}: ` : "", note);
  });
  $("notes").replaceChildren(...notes);
}

function showSettings() {
  const defaults = new Map(DATA.defaults);
  const settings = runs.map((run) => new Map(run.setup.settings));
  const keys = distinct(settings.flatMap((values) => [...values.keys()])).sort(byName);
  const differs = (key) => settings.some((values) => values.get(key) !== (isComparison ? settings[0] : defaults).get(key));
  const title = isComparison ? "Settings that differ" : "Settings that are not the defaults";
  const different = keys.filter(differs);
  const table = simpleTable({
    name: title,
    items: different,
    columns: [["Setting", "text"], ...runColumns("Value").map(([title]) => [title, "text"])],
    cellsOf: (key) => [key, ...settings.map((values) => values.get(key) ?? "not set")],
  });
  const others = keys.filter((key) => !differs(key)).map((key) => el("li", {}, `${key} = ${settings[0].get(key)}`));
  $("settings").replaceChildren(
    el("h3", {}, title),
    different.length ? table : faint("None."),
    el("details", { open: isPrinting }, el("summary", {}, "The other settings"), el("ul", {}, others)),
  );
}

/** A figure has a title, a function of a run, and a format. Of two runs, the table also gives the difference. */
function figureTable(name, figures) {
  const hasChange = runs.length === 2;
  const columns = [[name, "text"], ...runColumns(""), ...(hasChange ? [["B\u00a0−\u00a0A", "number"]] : [])];
  const rowsOf = ({ title, of, format = figure, formatChange = format, isTotal }) => {
    const values = runs.map(of);
    const cells = values.map((value) => orNothing(value, format));
    if (hasChange) {
      const change = values[1] - values[0];
      const isShown = !values.includes(undefined) && cells[0] !== cells[1];
      cells.push(isShown ? `${change > 0 ? "+" : "−"}${formatChange(Math.abs(change))}` : "");
    }
    return row(columns, [title, ...cells], isTotal ? "total" : "");
  };
  return tableOf({ name, className: hasChange ? "with-change" : "", columns, items: figures, first: Infinity, rowsOf });
}

const inPoints = (part) => `${figure(part < 0.001 ? 100 * part : Math.round(1000 * part) / 10)} points`;

function gangCounts() {
  const counts = [...OUTCOMES].map(([outcome, title]) => ({ title, of: (run) => run.gangs.filter((gang) => gang.outcome === outcome).length }));
  counts.push({ title: "Not yet arrived", of: (run) => run.setup.gangs - run.gangs.length });
  const isAlwaysShown = ({ title }) => ["Finished", "Running", "Waiting"].includes(title);
  const shown = counts.filter((count) => isAlwaysShown(count) || runs.some(count.of));
  return [...shown, { title: "All gangs", of: (run) => run.setup.gangs, isTotal: true }];
}

function headlineFigures() {
  const { resource } = view;
  const waits = new Map(runs.map((run) => [run, waitFigures(run.gangs)]));
  const wait = (title, key) => ({ title, of: (run) => waits.get(run)[key], format: lasting });
  const percentages = runs[0].percentages.map(([title], at) => (
    { title, of: (run) => run.percentages[at][1] / 100, format: (part) => `${(100 * part).toFixed(2)}%`, formatChange: inPoints }
  ));
  const usage = [
    { title: `Utilisation of ${resource}, kept work only`, of: (run) => run.usage.get(resource)?.utilisation, format: percent, formatChange: inPoints },
    { title: `Lost ${resource}-hours`, of: (run) => run.usage.get(resource)?.lost_hours, format: (hours) => quantity(hours, resource) },
  ];
  return [
    ...percentages,
    ...(resource ? usage : []),
    { title: "Evictions", of: (run) => run.evictions.length },
    { title: "Runs lost, to any cause", of: (run) => run.interruptions.filter(({ tasksLeft }) => tasksLeft === 0).length },
    wait("Mean wait of the gangs that started", "mean"),
    wait("Their median wait", "median"),
    wait("Their 99th percentile", "p99"),
    wait("Their longest wait", "longest"),
  ];
}

function resourceCells(resource, run) {
  const usage = run.usage.get(resource);
  if (!usage) return ["none", NOTHING, NOTHING, NOTHING, NOTHING, NOTHING];
  const { utilisation, lost, occupancy } = usage;
  const parts = [lost, Math.max(0, occupancy - utilisation - lost), Math.max(0, 1 - occupancy)];
  const capacity = quantity(peakOf(capacityOf(run, resource)), resource);
  return [capacity, withMeter(percent(utilisation), utilisation), ...parts.map(percent), quantity(usage.lost_hours, resource)];
}

function showSummary() {
  $("counts").replaceChildren(figureTable("Gangs at the end", gangCounts()));
  $("figures").replaceChildren(figureTable("Over the whole run", headlineFigures()));
  $("resources").replaceChildren(comparisonTable({
    name: "Resources",
    title: "Resource",
    items: RESOURCES,
    first: 20,
    columns: ["Capacity, at most", "Kept", "Lost", "Draining", "Idle", "Lost, as amount × hours"].map((title) => [title, "number"]),
    headingOf: (resource) => resource,
    cellsOf: resourceCells,
  }));
}
