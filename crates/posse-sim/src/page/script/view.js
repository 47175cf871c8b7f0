
// What the reader has chosen. It is kept in the address, so that a reload or a link shows the same.

const hasTeams = runs.some((run) => run.gangs.some((gang) => gang.queue !== run.gangs[0].queue));
const FIRST_VIEW = {
  resource: RESOURCES[0] ?? "",
  color: hasTeams ? "queue" : "gang",
  domain: "",
  from: START,
  to: END,
  search: "",
  gang: "",
  team: "queue",
  evictionOrder: "time",
};
const SHORTEST_PERIOD = Math.min(1, END - START);
const view = { ...FIRST_VIEW };
let isPrinting = false;

function readAddress() {
  const stated = new URLSearchParams(location.hash.slice(1));
  for (const [key, first] of Object.entries(FIRST_VIEW)) view[key] = stated.get(key) ?? first;
  setPeriod(Number(view.from), Number(view.to));
}

let addressTimer;

/** Browsers limit how often an address may change, so a burst of changes is written once. */
function writeAddress() {
  clearTimeout(addressTimer);
  addressTimer = setTimeout(() => {
    const changed = Object.entries(view).filter(([key, value]) => value !== FIRST_VIEW[key]);
    history.replaceState(null, "", `#${new URLSearchParams(changed)}`);
  }, 150);
}

/** Sets the period that the charts show, moved and cut so that it lies within the run. */
function setPeriod(from, to) {
  const length = Math.max(to - from, SHORTEST_PERIOD);
  if (!(length < (END - START) * 0.9999)) {
    Object.assign(view, { from: START, to: END });
    return;
  }
  view.from = Math.max(START, Math.min(from, END - length));
  view.to = Math.min(END, view.from + length);
}

const isZoomed = () => view.from > START || view.to < END;

const QUOTED = /^["“](.+)["”]$/s;
let lastSearch = { text: "", found: null };

/** The gangs of all runs that the search finds by name, user or queue, or null if nothing is sought. */
function foundGangs() {
  if (view.search === lastSearch.text) return lastSearch.found;
  const text = folded(view.search.trim());
  // Quotes ask for a whole name, so that "job-1" does not find job-10.
  const whole = text.match(QUOTED)?.[1];
  const has = (name) => name !== null && (whole ? folded(name) === whole : folded(name).includes(text));
  const found = new Set();
  for (const run of text ? runs : []) {
    const queues = new Set([...run.parents.keys()].filter((queue) => lineage(run, queue).some(has)));
    for (const gang of run.gangs) {
      const isInQueue = queues.has(gang.queue) || gang.formerQueues.some(([, queue]) => queues.has(queue));
      if (isInQueue || has(gang.name) || has(gang.user)) found.add(gang);
    }
  }
  lastSearch = { text: view.search, found: text ? found : null };
  return lastSearch.found;
}

const isFound = (gang) => foundGangs()?.has(gang) ?? true;
const sought = () => `“${view.search.trim().replace(QUOTED, "$1")}”`;
const matching = () => (foundGangs() ? ` matching ${sought()}` : "");
