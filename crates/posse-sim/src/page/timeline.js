
// The timeline. A group's band is as high as its capacity, and each gang takes the lowest part that is free.

const MAX_BANDS = 60;

function spansOf({ timeline, resources, gangs }, resource, end) {
  const at = resources.indexOf(resource);
  const running = timeline.running.map(([gang, group, from, amounts]) => [gang, group, from, end, amounts, false, true]);
  const isLost = (gang, from) => gangs[gang][4].some(([started, ended]) => started <= from && from < ended);
  const span = ([gang, group, from, to, amounts, isEvicted, isRunning]) => ({ gang, group, from, to, size: amounts[at] ?? 0, isEvicted, isRunning, isLost: isLost(gang, from) });
  return [...timeline.spans, ...running].map(span).filter(({ size }) => size > 0);
}

/** Gives each span its pieces, as pairs of a bottom and a top. */
function stack(spans) {
  const moments = spans.flatMap((span) => [[span.from, 1, span], [span.to, 0, span]]).sort((a, b) => a[0] - b[0] || a[1] - b[1] || b[2].size - a[2].size);
  let free = [[0, Infinity]];
  for (const [, isStart, span] of moments) {
    if (isStart) {
      span.pieces = [];
      for (let left = span.size; left > 1e-6; ) {
        const taken = Math.min(left, free[0][1] - free[0][0]);
        span.pieces.push([free[0][0], free[0][0] + taken]);
        [free[0][0], left] = [free[0][0] + taken, left - taken];
        if (free[0][1] - free[0][0] < 1e-6) free.shift();
      }
    } else {
      free = [...free, ...span.pieces.map((piece) => [...piece])].sort((a, b) => a[0] - b[0]).reduce((merged, piece) => {
        if (merged.length && piece[0] - merged.at(-1)[1] < 1e-6) merged.at(-1)[1] = piece[1];
        else merged.push(piece);
        return merged;
      }, []);
    }
  }
}

function bandsOf({ timeline, resources }, resource, spans) {
  const order = new Intl.Collator("en", { numeric: true }).compare;
  const bands = new Map(timeline.groups.map(([name, group]) => [group, { name, now: 0, capacity: 0, spans: [] }]));
  for (const [, group, gains] of timeline.capacity) {
    const band = bands.get(group);
    band.capacity = Math.max(band.capacity, (band.now += gains[resources.indexOf(resource)] ?? 0));
  }
  for (const span of spans) bands.get(span.group).spans.push(span);
  const label = ({ name }) => (timeline.level === null ? "all nodes" : name === null ? `no ${timeline.level}` : `${timeline.level}=${name}`);
  const all = [...bands.values()].filter(({ capacity }) => capacity > 0).map((band) => ({ ...band, label: label(band) })).sort((a, b) => order(a.label, b.label));
  const rest = all.splice(all.length > MAX_BANDS ? MAX_BANDS - 1 : MAX_BANDS);
  if (rest.length) all.push({ label: `${rest.length} more`, capacity: rest.reduce((sum, { capacity }) => sum + capacity, 0), spans: rest.flatMap(({ spans }) => spans) });
  all.forEach((band) => stack(band.spans));
  return all;
}

function drawTimeline(box, run, bands, resource, end) {
  const total = bands.reduce((sum, { capacity }) => sum + capacity, 0);
  const heights = bands.map(({ capacity }) => Math.max(18, Math.round((capacity / total) * 320)));
  const { canvas, context, x } = plot(box, `Timeline of ${run.label}`, heights.reduce((sum, height) => sum + height + 6, 0), end);
  const [search, colorBy, boxes] = [$("search").value.trim().toLowerCase(), $("color").value, []];
  const [idle, faint, text, card] = ["idle", "faint", "text", "card"].map(themed);
  let top = 0;
  bands.forEach((band, at) => {
    const [height, scale] = [heights[at], heights[at] / band.capacity];
    Object.assign(context, { globalAlpha: 1, textAlign: "right", fillStyle: faint });
    context.fillText(shortened(context, band.label, LEFT - 8), LEFT - 8, top + height / 2 + 4);
    Object.assign(context, { globalAlpha: 0.6, textAlign: "left", fillStyle: idle });
    context.fillRect(LEFT, top, x(end) - LEFT, height);
    for (const span of band.spans) {
      const gang = run.gangs[span.gang];
      context.globalAlpha = search && !`${gang[0]}\n${gang[1]}`.toLowerCase().includes(search) ? 0.12 : span.isLost ? 0.45 : 1;
      for (const [low, high] of span.pieces) {
        const [left, y, wide, tall] = [x(span.from), top + height - high * scale, x(span.to) - x(span.from), (high - low) * scale];
        boxes.push({ left, y, wide, tall, span });
        Object.assign(context, { fillStyle: colorOf(gang[colorBy]), strokeStyle: card, lineWidth: 1 });
        context.fillRect(left, y, Math.max(wide, band.spans.length < 200 ? 1.5 : 0), tall);
        if (wide > 5 && tall > 3) context.strokeRect(left, y, wide, tall);
        context.fillStyle = "#fff";
        if (wide > 40 && tall > 13) context.fillText(shortened(context, gang[0], wide - 8), left + 4, y + tall / 2 + 4);
        context.fillStyle = text;
        if (span.isEvicted) context.fillRect(left + wide - Math.min(3, wide), y, Math.min(3, wide), tall);
      }
    }
    top += height + 6;
  });
  canvas.onpointermove = ({ offsetX, offsetY }) => {
    const { span } = boxes.find(({ left, y, wide, tall }) => offsetX >= left && offsetX <= left + Math.max(wide, 1) && offsetY >= y && offsetY <= y + tall) ?? {};
    if (!span) return;
    const [name, queue, arrived] = run.gangs[span.gang];
    const until = span.isRunning ? "on" : `to ${duration(span.to)}${span.isEvicted ? ", when it was evicted" : ""}`;
    $("pointed").textContent = `${name} in ${queue}, arrived at ${duration(arrived)}: ${amount(span.size)} ${resource} from ${duration(span.from)} ${until}${span.isLost ? "; this work was lost" : ""}`;
  };
}
