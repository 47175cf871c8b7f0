
// The panel, which shows one gang, node or queue.

const heading = (text) => keyed(text, el("h3", {}, text));
const wide = (key, content) => keyed(key, el("div", { className: "wide" }, content));
const paragraph = (key, ...children) => keyed(key, el("p", {}, ...children));

/** The expected start, with what it rests on. */
function outlook({ expected_start, forecast_at, ahead_without_estimates, place_in_line }) {
  const start = expected_start === null ? "none is in sight" : aheadWithClock(expected_start);
  return separated([
    forecast_at === null ? "No forecast has it yet." : `Expected start: ${start}.`,
    ahead_without_estimates && `Ahead of it with no estimate: ${count(ahead_without_estimates, "gang")}.`,
    forecast_at !== null && `The forecast was made ${ago(forecast_at)}.`,
    place_in_line && `It is number ${place_in_line} in its queue.`,
  ], " ").join("");
}

function explanationParts(reason, explanation) {
  const { no_eviction, victims } = explanation;
  const taken = Object.entries(victims);
  const victim = ([gang, tasks]) => el("span", {}, panelLink("gang", gang), ` (${count(tasks, "task")})`);
  return [
    heading("Why it waits"),
    paragraph("reason", reason),
    paragraph("outlook", outlook(explanation)),
    no_eviction && paragraph("no eviction", `It evicts nobody: ${no_eviction}.`),
    taken.length ? paragraph("victims", no_eviction ? "It waits for these to stop: " : "Its victims: ", separated(taken.slice(0, MOST_LISTED).map(victim), ", ")) : null,
    more(taken.length, MOST_LISTED, "victim"),
  ];
}

function domainParts({ level, domains, total_domains }) {
  const rowsOf = ({ name, roles }) => roles.map(({ role, room, needed, obstacles }) =>
    [name ?? (level ? "(none)" : "(all)"), role, `${room} of ${needed}`, obstacles.join(", ")]);
  const rows = domains.slice(0, MOST_LISTED).flatMap(rowsOf);
  if (!rows.length) return [];
  const headings = [level ?? "Domain", "Role", "#Tasks that fit", "What took the rest (nodes)"];
  return [heading("Room for it"), wide("domains", table(headings, rows)), more(total_domains, MOST_LISTED, "domain")];
}

function historyParts({ arrived, attempts, history, repair_by, retry_at, stops_at }) {
  const step = (time, ...text) => el("li", {}, faint(clock(time)), el("span", {}, ...text));
  const told = ({ t, text, taker, is_setback }) =>
    step(t, is_setback ? warning(text) : text, taker ? [" (see ", panelLink("gang", taker), ")"] : null);
  const coming = [[repair_by, "Will be evicted, unless it is repaired"], [retry_at, "Will be retried"], [stops_at, "Will be stopped by its time limit"]];
  return [
    heading("History"),
    el("ol", { className: "steps" },
      step(arrived, "Arrived"),
      history.steps.map(told),
      coming.filter(([time]) => time !== undefined).map(([time, text]) => step(time, `${text}, ${ahead(time)}`))),
    attempts ? paragraph("attempts", `Attempts: ${attempts}. A retry after a failure counts as one, and an eviction does not.`) : null,
    history.has_gaps ? keyed("gaps", note("Some steps may be missing: only the latest are kept, and fewer from before the scheduler's last start.")) : null,
  ];
}

function taskParts({ tasks, running, draining_count }) {
  const cellsOf = ({ name, node, devices }) => [name, panelLink("node", node), Object.values(devices ?? {}).flat().join(", ")];
  const listed = tasks.slice(0, MOST_LISTED);
  return [
    running || draining_count ? heading("Tasks") : null,
    draining_count ? paragraph("draining", `Still stopping, and holding their room: ${count(draining_count, "task")}.`) : null,
    running ? wide("tasks", keyedTable(["Task", "Node", "Devices"], listed, ({ name }) => name, cellsOf)) : null,
    more(running, MOST_LISTED, "task"),
  ];
}

function gangParts(gang) {
  const { reason, explanation } = gang;
  return [
    paragraph("facts", faint(gangFacts(gang))),
    keyed("setbacks", el("div", {}, gangSetbacks(gang))),
    ...(explanation ? explanationParts(reason, explanation) : []),
    ...historyParts(gang),
    ...(explanation ? domainParts(explanation) : []),
    ...taskParts(gang),
  ];
}

function nodeParts(node) {
  const flags = map.layout.cells.find(({ name }) => name === node.name)?.flags ?? 0;
  const states = [node.cordoned && "cordoned", !node.ready && "not ready", ...nodeStates(flags)].filter(Boolean);
  const resource = ([name, all]) => {
    const [total, held] = [all, node.allocated[name]].map(quantity);
    // Room that is promised while others still hold it is in `allocated` twice.
    return [name, amount(flags & FLAGS.overfull ? held : Math.min(held, total)), amount(total)];
  };
  const [reserver, reservedFrom] = node.reserved_for ?? [];
  const maintenance = ({ from, until }) =>
    el("p", { className: "warn" }, from > schedulerTime ? `Maintenance begins ${aheadWithClock(from)}` : "In maintenance", `, until ${clock(until)}.`);
  const listed = (title, items) => (items.length ? [heading(title), paragraph(title, separated(items, ", "))] : []);
  return [
    states.length ? paragraph("states", warning(states.join(" · "))) : null,
    ...node.windows.slice(0, MOST_LISTED).map(maintenance),
    reserver ? paragraph("reserved", "Reserved for ", panelLink("gang", reserver), reservedFrom === null ? ", with no start in sight." : `, which should start ${aheadWithClock(reservedFrom)}.`) : null,
    wide("resources", table(["Resource", "#Held or promised", "#Total"], Object.entries(node.resources).map(resource))),
    ...listed("Gangs", Object.entries(node.gangs).map(([gang, tasks]) => el("span", {}, panelLink("gang", gang), ` (${count(tasks, "task")})`))),
    ...listed("Taints", node.taints),
    ...listed("Labels", Object.entries(node.labels).map(([key, value]) => searchLink(`${key}=${value}`))),
  ];
}

function queueParts(queue) {
  const named = [queue.guarantee, queue.capability, queue.deserved, queue.allocated, queue.backlog].flatMap(Object.keys);
  const resources = [...new Set(named)].sort();
  const cellsOf = (resource) => [resource, ...quotaCells(queue, resource)];
  return [
    paragraph("facts", faint(separated([queue.state, `weight ${queue.weight}`, queue.parent && el("span", {}, "below ", panelLink("queue", queue.parent))]))),
    ...queue.warnings.map((text) => el("p", { className: "warn" }, text)),
    paragraph("gangs", searchLink(queue.name, count(queue.running + queue.waiting, "live gang")), `, of which ${amount(queue.running)} placed.`),
    resources.length ? wide("quotas", keyedTable(["Resource", ...QUOTA_HEADINGS], resources, (name) => name, cellsOf)) : null,
    keyed("usage", note("The chart of usage now shows this queue.")),
  ];
}

/** Reads what the address names. Something that is gone is an answer too. */
async function readDetails(partition) {
  if (!chosenDetails()) return null;
  const { panel, name } = chosenDetails();
  const found = await read(`dashboard/${panel}`, { partition, name }).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
  return { panel, name, found };
}

/** Where the focus goes back to when the panel closes. */
let opener = null;

/** What the address names, before it has been read. */
function chosenDetails() {
  const panel = PANELS.find(chosen);
  return panel ? { panel, name: chosen(panel) } : null;
}

const keyOfDetails = (details) => details && `${details.panel} ${details.name}`;
const isShown = (details) => keyOfDetails(details) === ($("details").firstChild?.dataset.key ?? null);

function showDetails(details) {
  const [box, key, isNew] = [$("details"), keyOfDetails(details), !isShown(details)];
  box.hidden = !details;
  document.body.classList.toggle("has-details", details !== null);
  if (!details) {
    if (isNew && opener?.isConnected) opener.focus({ preventScroll: true });
    return patch(box);
  }
  const { panel, name, found } = details;
  const missing = {
    gang: "posse has no gang of this name. It may have ended and been forgotten, or be a task that runs outside posse.",
    node: "There is no such node now. It may have been removed, or lost its lease.",
    queue: "There is no such queue now.",
  };
  const instead = found === null ? missing[panel] : "Reading…";
  const parts = found ? { gang: gangParts, node: nodeParts, queue: queueParts }[panel](found) : [note(instead)];
  const title = el("div", { className: "bar" }, faint(panel), el("h2", {}, name), el("span", { className: "push" }, link(NO_PANEL, "Close")));
  if (isNew && !box.contains(document.activeElement)) opener = document.activeElement;
  patch(box, keyed(key, el("div", {}, title, parts)));
  if (!isNew) return;
  box.scrollTop = 0;
  box.focus({ preventScroll: true });
}
