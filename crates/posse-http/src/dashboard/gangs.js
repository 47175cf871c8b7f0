
// The list of gangs. Rows stay in place from one refresh to the next, so that focus and open rows do too.

const MAX_LISTED = 25;
const gangRows = new Map();

function gangRow(name) {
  const row = { facts: el("span", { className: "faint" }), reason: el("span", { className: "reason" }), detail: el("div", { className: "detail" }, "…") };
  row.element = el("details", { ontoggle: () => row.element.open && refresh() }, el("summary", {}, el("b", {}, name), row.facts, row.reason), row.detail);
  return row;
}

/** A runtime on a manual clock counts from zero. */
const ago = (time, now) => (time < 1e9 ? `at ${duration(time)}` : `${duration(Math.max(0, Math.round(now - time)))} ago`);
const ahead = (time, now) => (time < 1e9 ? `at ${duration(time)}` : `in ${duration(Math.max(0, Math.round(time - now)))}`);

function showGangs({ items }, now) {
  const names = new Set(items.map(({ name }) => name));
  for (const [name, { element }] of gangRows) {
    if (!names.has(name)) {
      element.remove();
      gangRows.delete(name);
    }
  }
  $("gangs").querySelector(":scope > p")?.remove();
  items.forEach((gang, at) => {
    if (!gangRows.has(gang.name)) gangRows.set(gang.name, gangRow(gang.name));
    const row = Object.assign(gangRows.get(gang.name), { gang });
    const facts = [gang.queue, gang.state, gang.running && count(gang.running, "task"), gang.priority && `priority ${gang.priority}`, `arrived ${ago(gang.arrived, now)}`, gang.expected_start !== null && `starts ${ahead(gang.expected_start, now)}`];
    setText(row.facts, facts.filter(Boolean).join(" · "));
    setText(row.reason, gang.reason ?? "");
    if ($("gangs").children[at] !== row.element) $("gangs").insertBefore(row.element, $("gangs").children[at] ?? null);
  });
  const none = $("search").value.trim() ? "No gang matches." : $("state").value === "waiting" ? "No gang waits." : "There are none.";
  if (!items.length) $("gangs").append(el("p", { className: "faint" }, none));
}

const more = (total, noun) => (total > MAX_LISTED ? el("p", { className: "faint" }, `and ${count(total - MAX_LISTED, `more ${noun}`)}`) : null);

/** The expected start, with what it rests on. */
function outlook({ expected_start, forecast_at, ahead_without_estimates }, now) {
  if (forecast_at === null) return "No forecast has it yet.";
  const date = expected_start >= 1e9 ? `, at ${new Date(expected_start * 1000).toLocaleString()}` : "";
  const when = expected_start === null ? "no estimate says when" : ahead(expected_start, now) + date;
  const unknown = ahead_without_estimates ? ` Ahead of it with no estimate: ${count(ahead_without_estimates, "gang")}.` : "";
  return `Expected start: ${when}.${unknown} The forecast was made ${ago(forecast_at, now)}.`;
}

function explanationParts({ place_in_line, no_eviction, victims, level, domains, total_domains, ...forecast }, now) {
  const rows = domains.slice(0, MAX_LISTED).flatMap(({ name, nodes, roles }) =>
    roles.map(({ role, room, needed, obstacles }) => [name ?? (level ? "(none)" : "(all)"), amount(nodes), role, `${room} of ${needed}`, obstacles.join(", ")]));
  const taken = Object.entries(victims);
  return [
    el("p", {}, outlook(forecast, now), place_in_line && ` It is number ${place_in_line} in its queue.`),
    no_eviction && el("p", {}, `It evicts nobody: ${no_eviction}.`),
    taken.length ? el("p", {}, `Its victims: ${taken.slice(0, MAX_LISTED).map(([gang, tasks]) => `${gang} (${tasks})`).join(", ")}.`) : null,
    more(taken.length, "victim"),
    rows.length ? table([level ?? "Domain", "#Nodes", "Role", "#Room", "What took the rest (nodes)"], rows) : null,
    more(total_domains, "domain"),
  ];
}

function statusParts({ tasks, draining, evicted, state }, now) {
  const rows = tasks.slice(0, MAX_LISTED).map(({ name, node, devices }) => [name, node, Object.values(devices ?? {}).flat().join(", ")]);
  return [
    evicted ? el("p", {}, `Last evicted ${ago(evicted.t, now)}: ${evicted.message}.`) : null,
    draining.length ? el("p", {}, `${count(draining.length, "evicted task")} not yet released.`) : null,
    rows.length ? table(["Task", "Node", "Devices"], rows) : el("p", {}, `It is ${state}, and has no tasks on nodes.`),
    more(tasks.length, "task"),
  ];
}

function refreshOpenGangs(now) {
  const refreshOne = async ({ gang, detail }) => {
    const path = `v1/gangs/${encodeURIComponent(gang.name)}`;
    const parts = gang.reason ? read(`${path}/explanation`).then((of) => explanationParts(of, now)) : read(path).then((of) => statusParts(of, now));
    detail.replaceChildren(el("div", {}, await parts.catch((error) => error.message)));
  };
  return Promise.all([...gangRows.values()].filter(({ element }) => element.open).map(refreshOne));
}
