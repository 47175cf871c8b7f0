
// Who waited, for how long, and why.

const REASONS = new Map([
  ["no-room", "No room"],
  ["scattered", "Enough nodes, but not in one domain"],
  ["out-of-service", "Nodes were out of service"],
  ["never", "It could never fit"],
  ["quota", "A limit of its queue or user"],
  ["guaranteed", "Room guaranteed to other queues"],
  ["reserved", "Room reserved for another gang"],
  ["order", "Held back by the queue's order"],
  ["draining", "Tasks were still draining"],
  ["backing-off", "Backing off after a failure"],
  ["other", "Another reason"],
  ["not-asked", "Not sampled"],
]);
const WAIT_LIMITS = [0, 60, 600, 3600, 6 * 3600, 86400, 7 * 86400];
const PRINTED_WAITS = 25;

/** Percentiles are by nearest rank, as in the text and the JSON output. */
function waitFigures(gangs) {
  const started = gangs.filter((gang) => gang.started !== null);
  const waits = Float64Array.from(started, ({ waited }) => waited).sort();
  const percentile = (part) => waits[Math.ceil((waits.length * part) / 100) - 1];
  return {
    gangs: gangs.length,
    notStarted: gangs.length - started.length,
    mean: started.length ? sumOf(started, ({ waited }) => waited) / started.length : undefined,
    median: percentile(50),
    p90: percentile(90),
    p99: percentile(99),
    longest: waits.at(-1),
  };
}

/** The waits of each group of gangs, under each configuration. */
function waitTable({ name, title, keyOf, order, headingOf }) {
  const figuresByRun = new Map(runs.map((run) => [run, new Map([...grouped(run.gangs, keyOf)].map(([key, gangs]) => [key, waitFigures(gangs)]))]));
  const all = [...figuresByRun.values()].flatMap((figures) => [...figures]);
  if (!all.length) return faint("No gang arrived.");
  const highestMean = highestOf(all, ([, { mean }]) => mean ?? 0);
  const cellsOf = (key, run) => {
    const { gangs, notStarted, mean, median, p90, longest } = figuresByRun.get(run).get(key) ?? waitFigures([]);
    const times = [median, p90, longest].map((time) => orNothing(time, lasting));
    return [figure(gangs), withMeter(orNothing(mean, lasting), mean / highestMean), ...times, figure(notStarted)];
  };
  const columns = ["Gangs", "Mean", "Median", "90th percentile", "Longest", "Not started"].map((title) => [title, "number"]);
  return comparisonTable({ name, title, columns, items: distinct(all.map(([key]) => key)).sort(order), first: 20, headingOf, cellsOf });
}

/** Sizes are grouped by the power of two at or above them. The groups of 0 and of fractions are 0 and 0.5. */
function sizeGroup(gang) {
  const size = gang.amounts.get(view.resource) ?? 0;
  if (size < 1) return size > 0 ? 0.5 : 0;
  return 2 ** Math.ceil(Math.log2(size));
}

function sizeHeading(group) {
  const { resource } = view;
  if (group < 1) return `${group ? "under 1" : "no"} ${resource}`;
  const sizes = distinct(runs.flatMap((run) => run.gangs.filter((gang) => sizeGroup(gang) === group).map(({ amounts }) => amounts.get(resource))));
  sizes.sort((a, b) => a - b);
  return `${distinct([sizes[0], sizes.at(-1)]).map((size) => quantity(size, resource)).join("–")} ${resource}`;
}

function reasonTable() {
  const totals = runs.map((run) => {
    const byKind = grouped(run.gangs.flatMap(({ reasons }) => reasons), ({ kind }) => kind);
    return new Map([...byKind].map(([kind, reasons]) => [kind, sumOf(reasons, ({ seconds }) => seconds)]));
  });
  const inAll = (kind) => sumOf(totals, (total) => total.get(kind) ?? 0);
  const kinds = [...REASONS.keys()].filter(inAll).sort((a, b) => inAll(b) - inAll(a));
  if (!kinds.length) return [faint("No gang had to wait.")];
  const share = (kind, total) => {
    const seconds = total.get(kind) ?? 0;
    const part = seconds && seconds / sumOf([...total.values()], (time) => time);
    return [el("span", { className: "faint hours" }, `${figure(seconds / 3600)} h `), withMeter(percent(part), part)];
  };
  const table = simpleTable({
    name: "Why gangs waited",
    items: kinds,
    first: Infinity,
    columns: [["Reason", "text"], ...runColumns("All gangs' waits")],
    cellsOf: (kind) => [REASONS.get(kind), ...totals.map((total) => share(kind, total))],
  });
  const isSampled = runs.some((run) => run.reasons.isSampled);
  return [table, isSampled ? faint("In a run this large, reasons are sampled. Each wait is exact, and its split into reasons is an estimate.") : ""];
}

function lengthTable() {
  const longest = highestOf(runs, (run) => highestOf(run.gangs, (gang) => (gang.started === null ? 0 : gang.waited)));
  const within = (limit, { gangs }) => {
    const part = gangs.filter(({ started, waited }) => started !== null && waited <= limit).length / gangs.length;
    return withMeter(orNothing(part, percent), part);
  };
  return simpleTable({
    name: "Waits by length",
    items: WAIT_LIMITS.filter((_, at) => at === 0 || WAIT_LIMITS[at - 1] < longest),
    columns: [["Wait", "text"], ...runColumns("Of all that arrived")],
    cellsOf: (limit) => [clock(limit), ...runs.map((run) => within(limit, run))],
  });
}

function showWaits() {
  $("waits-by-size").replaceChildren(waitTable({ name: "Waits by size", title: "Asks for", keyOf: sizeGroup, order: (a, b) => a - b, headingOf: sizeHeading }));
  $("waits-by-queue").replaceChildren(waitTable({ name: "Waits by queue", title: "Queue", keyOf: ({ queue }) => queue, order: byName, headingOf: (queue) => queue }));
  $("waits-by-reason").replaceChildren(...reasonTable());
  $("waits-by-length").replaceChildren(lengthTable());
}

/** A gang's reasons, longest first, each with the scheduler's own words for it. */
function reasonLines(gang) {
  const line = ({ kind, seconds, text }) => el("p", {},
    `${REASONS.get(kind)}, for ${lasting(seconds)}`,
    text ? el("span", { className: "faint" }, `: ${text}`) : null);
  const lines = [...gang.reasons].sort((a, b) => b.seconds - a.seconds).map(line);
  return gang.areReasonsSampled && lines.length ? [...lines, faint("These reasons are sampled, so their times are estimates.")] : lines;
}

const sizeText = (gang) => `${quantity(gang.amounts.get(view.resource) ?? 0, view.resource)} ${view.resource}`;
const GANG_COLUMNS = [["Gang", "text"], ["Queue", "text"], ["Asks for", "number"], ["Arrived", "number"], ["Waited", "number"]];
const gangCells = (gang) => [gangLink(gang), gang.queue, sizeText(gang), clock(gang.arrived), lasting(gang.waited)];

function longestWaits(run) {
  const gangs = run.gangs.filter((gang) => gang.waited > 0 && isFound(gang)).sort((a, b) => b.waited - a.waited);
  if (!gangs.length) return faint(`No gangs${matching()} had to wait.`);
  return [
    faint(`${counted(gangs.length, "gang")}${matching()} had to wait.`),
    simpleTable({
      name: `Longest waits ${run.letter}`,
      className: "list",
      items: gangs,
      printed: PRINTED_WAITS,
      columns: [...GANG_COLUMNS, ["First start", "number"], ["Why", "wide"]],
      cellsOf: (gang) => [...gangCells(gang), gang.started === null ? "none" : clock(gang.started), reasonLines(gang)],
    }),
  ];
}

const isLeftWaiting = ({ outcome }) => ["waiting", "below-minimum", "held"].includes(outcome);
const forecastText = (gang) => (gang.expectedStart === null ? "" : `. It is expected to start at ${clock(gang.expectedStart)}.`);

function leftWaiting(run) {
  const gangs = run.gangs.filter((gang) => isLeftWaiting(gang) && isFound(gang));
  if (!gangs.length) return faint(`No gangs${matching()} wait at the end.`);
  const counts = [...grouped(gangs, ({ outcome }) => outcome)].map(([outcome, { length }]) => `${figure(length)} ${OUTCOMES.get(outcome).toLowerCase()}`);
  return [
    faint(`${counted(gangs.length, "gang")}${matching()}: ${counts.join("; ")}.`),
    simpleTable({
      name: `Waiting at the end ${run.letter}`,
      className: "list",
      items: gangs,
      columns: [...GANG_COLUMNS, ["State", "text"], ["Why", "wide"]],
      cellsOf: (gang) => [...gangCells(gang), OUTCOMES.get(gang.outcome), `${gang.why ?? NOTHING}${forecastText(gang)}`],
    }),
  ];
}

function showWaitLists() {
  fillByRun("longest-lists", longestWaits);
  fillByRun("left-lists", leftWaiting);
}
