
// Usage over time: of the queue in the panel and those directly below it, or else of the queues at the top.

/** A long period may be many rows of a database, so it is read again only after this many times what that took. */
const [USAGE_PERIOD_MS, USAGE_REST_FACTOR] = [10000, 50];
const usageReading = { question: "", dueAt: 0 };

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  element.append(...children);
  return element;
}

const bandColor = ({ queue }, at) => (queue === null ? "var(--other)" : kindColor(at));

/** The bands, stacked, and the height of the highest stack. */
function usageChart(bands, label) {
  const stacks = bands[0].means.map(() => 0);
  const paths = bands.map((band, at) => {
    const columns = band.means.map((mean, column) => {
      stacks[column] += mean;
      return { column, mean, top: stacks[column] };
    });
    return { color: bandColor(band, at), columns };
  });
  const peak = Math.max(...stacks);
  const path = ({ color, columns }) => {
    const rectangle = ({ column, mean, top }) => `M${column} ${1 - top / peak}h1v${mean / peak}h-1z`;
    return svg("path", { fill: color, d: columns.map(rectangle).join(""), "shape-rendering": "crispEdges" });
  };
  const attributes = { viewBox: `0 0 ${stacks.length} 1`, preserveAspectRatio: "none", role: "img", "aria-label": label };
  return { chart: svg("svg", attributes, ...paths.map(path)), peak };
}

function usageParts({ from, to, bands }, { resource, queue }) {
  const subject = `${queue ? `Queue ${queue}` : "All queues"}, since ${clock(from)}`;
  if (!bands.length) return [note(`${subject}: ${resource ? `no ${resource}` : "nothing"} was used.`)];
  const { chart, peak } = usageChart(bands, `Usage of ${resource} over time. The table below has the sums.`);
  const all = bands.reduce((sum, { hours }) => sum + hours, 0);
  const cellsOf = (band, at) => [
    legendItem([bandColor(band, at), band.queue === null ? "other queues" : panelLink("queue", band.queue)]),
    band.hours < 0.01 ? "<0.01" : amount(band.hours),
    amount((band.hours * 3600) / (to - from)),
    `${Math.round((100 * band.hours) / all)}%`,
  ];
  return [
    el("div", { className: "axis" }, el("span", {}, `${amount(peak)} ${resource} at the top`), el("span", {}, subject)),
    chart,
    el("div", { className: "axis" }, [from, (from + to) / 2, to].map((time) => el("span", {}, clock(time)))),
    keyedTable(["Queue", `#${resource}-hours`, `#Mean ${resource}`, "#Part"], bands, (band) => band.queue ?? "", cellsOf),
  ];
}

/** It keeps its own pace, so that it holds up no other figure. */
async function refreshUsage(partition) {
  const query = { partition, resource: map.data.resource, queue: chosen("queue"), period: chosen("period") };
  const [question, began] = [JSON.stringify(query), performance.now()];
  if (question === usageReading.question && began < usageReading.dueAt) return;
  Object.assign(usageReading, { question, dueAt: Infinity });
  let rest = 0;
  let parts;
  try {
    parts = usageParts(await read("dashboard/usage", query, LONGEST_PATIENCE_MS), query);
    rest = Math.max(USAGE_PERIOD_MS, Math.min(30 * USAGE_PERIOD_MS, USAGE_REST_FACTOR * (performance.now() - began)));
  } catch (error) {
    parts = [el("p", { className: "warn" }, `Usage cannot be read: ${error.message}.`)];
  }
  // Another question may have been asked meanwhile.
  if (question !== usageReading.question) return;
  usageReading.dueAt = performance.now() + rest;
  patch($("usage"), parts);
}
