
// Evictions, and the other ways in which gangs lost tasks. Both are interruptions.

const CAUSES = new Map([
  ["preempt", "preempted within its queue"],
  ["reclaim", "reclaimed by another queue"],
  ["move", "moved to make room"],
  ["repair-timeout", "not repaired in time"],
  ["node-lost", "its node was lost"],
  ["failed", "failed"],
  ["time-limit", "reached its time limit"],
  ["resized", "resized"],
]);

const LISTED_TAKERS = 10;

const causeText = ({ cause }) => CAUSES.get(cause) ?? cause;
const lostHours = (interruption) => interruption.lostHours.get(view.resource) ?? 0;
const hoursText = (hours) => `${quantity(hours, view.resource)} ${view.resource}-hours`;
const concernsFound = ({ gang, taker }) => isFound(gang) || (taker !== null && isFound(taker));

const notPlacedText = ({ outcome }) => (["finished", "cancelled", "failed"].includes(outcome) ? `no: ${outcome}` : "not by the end");

function tasksText({ tasks, tasksLeft }) {
  if (tasksLeft > 0) return `${figure(tasks)} of ${counted(tasks + tasksLeft, "task")}`;
  return tasks === 1 ? "its only task" : `all ${counted(tasks, "task")}`;
}

/** How long the tasks kept their room after they were told to stop, or null if they left at once. */
function drainText({ spans }) {
  const draining = spans.filter(({ work }) => work === "draining");
  if (!draining.length) return null;
  if (draining.some(({ isOpen }) => isOpen)) return "still draining at the end";
  return `drained until ${clock(highestOf(draining, ({ to }) => to))}`;
}

function interruptionText(interruption) {
  const { isEviction, taker, time, tasksLeft } = interruption;
  const forWhom = taker ? ` for ${taker.name} of queue ${queueAt(taker, time)}` : "";
  const details = [causeText(interruption), drainText(interruption)].filter(Boolean).join("; ");
  const cost = tasksLeft > 0 ? "The gang ran on." : `It lost ${hoursText(lostHours(interruption))} of work.`;
  return `${tasksText(interruption)} ${isEviction ? "evicted" : "stopped"}${forWhom} (${details}). ${cost}`;
}

function showInterruption(run, interruption) {
  const timeline = timelineOf(run);
  if (view.domain) choose("domain", "");
  const { time, spans } = interruption;
  const reach = Math.max(60, 4 * highestOf(spans, ({ to }) => to - time));
  showOnTimeline(timeline, time - reach, time + reach);
  const [row] = timeline.rows;
  moveCursor(timeline, { row, block: row.blocks.find((block) => block.interruption === interruption) });
}

function interruptionTable(run, name, interruptions) {
  const hasTakers = interruptions.some(({ isEviction }) => isEviction);
  const inQueue = (gang, time) => [gangLink(gang), el("div", { className: "faint" }, queueAt(gang, time))];
  const cellsOf = (interruption) => {
    const { gang, taker, time, amounts, tasksLeft, placedAgain } = interruption;
    const held = `${quantity(amounts.get(view.resource) ?? 0, view.resource)} ${view.resource}`;
    return [
      el("button", { className: "link", title: "Show on the timeline", onclick: () => showInterruption(run, interruption) }, clock(time)),
      inQueue(gang, time),
      [`${tasksText(interruption)}, ${held}`, el("div", { className: "faint" }, drainText(interruption))],
      ...(hasTakers ? [taker ? inQueue(taker, time) : NOTHING] : []),
      causeText(interruption),
      tasksLeft > 0 ? "none: it ran on" : hoursText(lostHours(interruption)),
      placedAgain === null ? notPlacedText(gang) : clock(placedAgain),
    ];
  };
  const columns = [
    ...["Time", "Gang", "Took", ...(hasTakers ? ["For"] : []), "Cause"].map((title) => [title, "text"]),
    ["Work lost", "number"],
    ["Placed again", "number"],
  ];
  const items = view.evictionOrder === "lost" ? [...interruptions].sort((a, b) => lostHours(b) - lostHours(a)) : interruptions;
  return simpleTable({ name: `${name} ${run.letter}`, className: "list", items, columns, cellsOf });
}

/** For which queues the evictions were, costliest first. */
function takersText(evictions) {
  const byQueue = grouped(evictions.filter(({ taker }) => taker), ({ taker, time }) => queueAt(taker, time));
  const totals = [...byQueue].map(([queue, taken]) => ({ queue, count: taken.length, hours: sumOf(taken, lostHours) }));
  totals.sort((a, b) => b.hours - a.hours || b.count - a.count);
  const listed = totals.slice(0, LISTED_TAKERS).map(({ queue, count, hours }) => `For queue ${queue}: ${counted(count, "eviction")}, ${hoursText(hours)}.`);
  const others = totals.length > LISTED_TAKERS ? [`The rest were for ${counted(totals.length - LISTED_TAKERS, "other queue")}.`] : [];
  return [...listed, ...others].join(" ");
}

function evictionList(run) {
  const evictions = run.evictions.filter(concernsFound);
  if (!evictions.length) return faint(`No evictions${matching()}.`);
  const partial = evictions.filter(({ tasksLeft }) => tasksLeft > 0).length;
  const kinds = `${figure(evictions.length - partial)} of a whole gang and ${figure(partial)} partial`;
  return [
    faint(`${counted(evictions.length, "eviction")}${matching()}: ${kinds}. Work lost: ${hoursText(sumOf(evictions, lostHours))}.`),
    faint(takersText(evictions)),
    interruptionTable(run, "Evictions", evictions),
  ];
}

function lossList(run) {
  const losses = run.interruptions.filter((interruption) => !interruption.isEviction && concernsFound(interruption));
  if (!losses.length) return faint(`No other losses${matching()}.`);
  return [
    faint(`${counted(losses.length, "event")}${matching()} took tasks without an eviction. Work lost: ${hoursText(sumOf(losses, lostHours))}.`),
    interruptionTable(run, "Other losses", losses),
  ];
}

function showEvictions() {
  fillByRun("eviction-lists", evictionList);
  if (runs.every((run) => run.interruptions.length === run.evictions.length)) return;
  fillByRun("loss-lists", lossList);
  $("loss-lists").prepend(el("h3", {}, "Other losses"));
}
