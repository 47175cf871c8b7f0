
// The runs, with their lists unpacked and linked to each other. A run is the input under one configuration.

function unpacked({ keys, rows }) {
  return rows.map((row) => {
    const item = {};
    keys.forEach((key, at) => (item[key] = row[at]));
    return item;
  });
}

function readRun(written, place) {
  // Users choose the names of resources and queues, so those are keys of maps, and never of objects.
  const amounts = written.amounts.map((pairs) => new Map(pairs));
  const [gangs, spans, capacity, interruptions] = [written.gangs, written.spans, written.capacity, written.interruptions].map(unpacked);
  for (const list of [gangs, spans, capacity, interruptions]) {
    for (const item of list) item.amounts = amounts[item.amounts];
  }
  const areReasonsSampled = written.reasons.isSampled;
  gangs.forEach((gang, at) => Object.assign(gang, { place: at, spans: [], reasons: [], areReasonsSampled }));
  for (const interruption of interruptions) {
    interruption.gang = gangs[interruption.gang];
    interruption.taker = gangs[interruption.taker] ?? null;
    interruption.lostHours = new Map(interruption.lostHours);
    interruption.spans = [];
  }
  for (const span of spans) {
    span.gang = gangs[span.gang];
    span.gang.spans.push(span);
    span.interruption = interruptions[span.interruption] ?? null;
    span.interruption?.spans.push(span);
  }
  for (const { gang, kind, seconds, text } of unpacked(written.reasons.spent)) {
    gangs[gang].reasons.push({ kind, seconds, text: written.reasons.texts[text] });
  }
  return {
    ...written,
    letter: String.fromCharCode(65 + place),
    gangs,
    spans,
    capacity,
    interruptions,
    evictions: interruptions.filter(({ isEviction }) => isEviction),
    gangsByName: new Map(gangs.map((gang) => [gang.name, gang])),
    usage: new Map(written.usage.map((usage) => [usage.resource, usage])),
    parents: new Map(written.parents),
    clusterResources: new Map(written.setup.clusterResources),
    level: written.setup.levels[0] ?? null,
  };
}

const runs = DATA.runs.map(readRun);
const isComparison = runs.length > 1;

/** Every resource of every run: GPUs first, and then the busiest. */
function allResources() {
  const isGpu = (name) => Number(name.endsWith("gpu"));
  const busiest = (name) => highestOf(runs, (run) => run.usage.get(name)?.occupancy ?? 0);
  const asked = runs.flatMap((run) => distinct(run.gangs.map(({ amounts }) => amounts))).flatMap((amounts) => [...amounts.keys()]);
  const names = distinct([...runs.flatMap((run) => [...run.usage.keys()]), ...asked]);
  const isUsed = (name) => Number(busiest(name) > 0);
  return names.sort((a, b) => isUsed(b) - isUsed(a) || isGpu(b) - isGpu(a) || busiest(b) - busiest(a) || byName(a, b));
}

/** Nothing says which resources are bytes, but no node has millions of anything else. */
function resourcesInBytes() {
  const found = new Set(["memory"]);
  for (const { nodes, amounts } of runs.flatMap((run) => run.capacity)) {
    for (const [resource, amount] of amounts) {
      if (nodes > 0 && amount / nodes >= 2 ** 26) found.add(resource);
    }
  }
  return found;
}

const RESOURCES = allResources();
const IN_BYTES = resourcesInBytes();
const quantity = (number, resource) => (IN_BYTES.has(resource) ? inBinaryUnits(number) : figure(number));
const amountText = (amounts) => [...amounts].map(([resource, number]) => `${quantity(number, resource)} ${resource}`).join(", ");

const LAST_INSTANT = highestOf(runs, (run) => run.end);
const START = Math.min(LAST_INSTANT, ...runs.map((run) => run.gangs[0]?.arrived ?? 0));
// What still runs is drawn a little past the end, so that a gang which starts at the last instant can be seen.
const OVERHANG = runs.some((run) => run.gangs.some(({ ended }) => ended === null)) ? (LAST_INSTANT - START) * 0.03 : 0;
const END = LAST_INSTANT > START ? LAST_INSTANT + OVERHANG : START + 1;
const drawnEnd = (run) => run.end + END - LAST_INSTANT;

/** A queue and those above it, from the leaf up. */
function lineage(run, queue) {
  const queues = [];
  for (let next = queue; next != null; next = run.parents.get(next)) queues.push(next);
  return queues;
}

const queueAt = (gang, time) => gang.formerQueues.find(([moved]) => time < moved)?.[1] ?? gang.queue;

/** Remembers what a function gives for each run and resource, since a large run takes a while to go through. */
function perResource(compute) {
  const known = new Map();
  return (run, resource) => {
    const key = `${run.letter} ${resource}`;
    if (!known.has(key)) known.set(key, compute(run, resource));
    return known.get(key);
  };
}

const OUTCOMES = new Map([
  ["finished", "Finished"],
  ["running", "Running"],
  ["below-minimum", "Running below the minimum"],
  ["waiting", "Waiting"],
  ["held", "On hold, or after another gang"],
  ["cancelled", "Cancelled"],
  ["failed", "Failed"],
]);
