
// The queue tree, for one resource and its parts in pools.

const QUOTA_HEADINGS = ["#Usage", "#Deserved", "#Guarantee", "#Capability", "#Backlog"];

/** A capability of 0 allows nothing, so only one that is left out is a dash. */
function quotaCells(queue, resource) {
  const figure = (key) => (queue[key][resource] === undefined ? "–" : amount(quantity(queue[key][resource])));
  return ["allocated", "deserved", "guarantee", "capability", "backlog"].map(figure);
}

/** The parts of a resource in pools, such as `h100/gpu`, on which a queue has a quota or which it uses. */
function poolsOf(queue, resource) {
  const named = new Set([queue.guarantee, queue.capability, queue.allocated].flatMap(Object.keys));
  return [...named].filter((name) => name.endsWith(`/${resource}`) && !map.data.resources.includes(name)).sort();
}

function shareBar(queue, resource, capacity) {
  const [deserved, used] = [queue.deserved, queue.allocated].map((figures) => quantity(figures[resource]));
  const part = (className, length) => el("span", { className, style: { width: percent(length, capacity) } });
  return el("span", { className: "share" }, part("used above", used), part("used", Math.min(used, deserved)), deserved ? part("deserved", deserved) : null);
}

function queueCells({ queue, resource, isPool }, capacity) {
  const indent = { style: { paddingLeft: `${Math.min(queue.depth + isPool, 6) * 12}px` } };
  if (isPool) return [el("div", indent, faint(resource)), ...quotaCells(queue, resource), "", "", shareBar(queue, resource, capacity)];
  const name = el("div", indent,
    panelLink("queue", queue.name),
    queue.state === "open" ? null : warning(` ${queue.state}`),
    queue.warnings.length ? el("div", { className: "warn" }, count(queue.warnings.length, "warning")) : null);
  return [name, ...quotaCells(queue, resource), amount(queue.running), amount(queue.waiting), shareBar(queue, resource, capacity)];
}

function showQueues({ items }) {
  const [{ resource }, capacity] = [map.data, sumOf(map.layout.cells, "capacity")];
  const rows = items.flatMap((queue) => [
    { queue, resource, isPool: false },
    ...poolsOf(queue, resource).map((pool) => ({ queue, resource: pool, isPool: true })),
  ]);
  const headings = ["Queue", ...QUOTA_HEADINGS, "#Placed gangs", "#Unplaced gangs", resource && `Of all ${resource}`];
  const keyOf = (row) => `${row.queue.name}\n${row.resource}`;
  patch($("queues"), rows.length ? keyedTable(headings, rows, keyOf, (row) => queueCells(row, capacity)) : note("No queue matches."));
  const legend = [["var(--accent)", "usage, with what is promised"], ["var(--warn)", "usage above the share"], ["var(--text)", "deserved share"]];
  patch($("queue-legend"), rows.length ? legend.map(legendItem) : null);
}
