
// The queue tree, for one resource.

function showQueues({ items }, resource, capacity) {
  const row = (queue) => {
    const [guarantee, deserved, used, backlog] = ["guarantee", "deserved", "allocated", "backlog"].map((key) => quantity(queue[key][resource]));
    const width = (part) => ({ width: `${Math.min(100, (100 * part) / (capacity || 1))}%` });
    const bar = el("span", { className: "share" },
      el("span", { className: "used above", style: width(used) }),
      el("span", { className: "used", style: width(Math.min(used, deserved)) }),
      deserved ? el("span", { className: "deserved", style: width(deserved) }) : null);
    const name = el("div", { style: { paddingLeft: `${queue.depth * 14}px` } },
      queue.name,
      queue.state === "open" ? null : el("span", { className: "warn" }, ` ${queue.state}`),
      queue.warnings.map((warning) => el("div", { className: "warn" }, warning)));
    return [name, ...[queue.running, queue.waiting, guarantee, deserved, used, backlog].map((figure) => (figure ? amount(figure) : "–")), bar];
  };
  const headings = ["Queue", "#Running", "#Waiting", "#Guarantee", "#Deserved", "#Usage", "#Backlog", resource && `Of all ${resource}`];
  $("queues").replaceChildren(items.length ? table(headings, items.map(row)) : el("p", { className: "faint" }, "No queue matches."));
  const legend = [[themed("accent"), "usage"], [themed("warn"), "usage above the share"], [themed("text"), "deserved share"]];
  $("queue-legend").replaceChildren(...legend.map(legendItem));
}
