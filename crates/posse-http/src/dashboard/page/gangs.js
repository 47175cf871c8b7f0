
// The list of gangs.

/** Where a gang is in its life, in one line. */
function gangFacts(gang) {
  const { queue, user, state, running, priority, attempts, arrived, started, ended } = gang;
  return separated([
    panelLink("queue", queue),
    user,
    running ? `${state}, ${count(running, "task")}` : state,
    priority && `priority ${priority}`,
    attempts > 1 && `attempt ${attempts}`,
    ended !== undefined ? `ended ${ago(ended)}` : running ? `started ${ago(started)}` : `arrived ${ago(arrived)}`,
  ]);
}

/** What has set a gang back, and still matters. */
function gangSetbacks({ reason, evicted, repair_by, failure, state }) {
  const hasFailed = failure && (reason || state === "failed" || state === "cancelled");
  const lines = [
    reason && evicted && `Evicted ${ago(evicted.t)}: ${evicted.message}.`,
    repair_by !== undefined && `It runs below its minimum, and is evicted ${aheadWithClock(repair_by)} unless it is repaired.`,
    hasFailed && `${failure.cause === "after" ? "Cancelled" : "Failed"} ${ago(failure.t)}: ${failure.message}.`,
  ];
  return lines.filter(Boolean).map((line) => el("div", { className: "warn" }, line));
}

function gangItem(gang) {
  const start = gang.expected_start === null ? null : ` · starts ${ahead(gang.expected_start)}`;
  return keyed(gang.name, el("li", {},
    panelLink("gang", gang.name),
    faint(gangFacts(gang), start),
    gangSetbacks(gang),
    gang.reason ? keyed("reason", el("div", { className: "reason" }, gang.reason)) : null));
}

function showGangs({ items }) {
  const kind = chosenState() === "all" ? "" : `${chosenState()} `;
  let none = `There is no ${kind}gang.`;
  if (chosen("search").trim()) none = `No ${kind}gang matches.`;
  else if (chosenState() === "waiting") none = "No gang waits.";
  patch($("gangs"), items.length ? el("ul", {}, items.map(gangItem)) : note(none));
}
