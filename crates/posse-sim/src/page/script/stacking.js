
// The timeline's layout. Each domain is a band as high as its capacity, and each span gets a box or several in it.
// A piece is a pair of a bottom and a top, in units of the resource.

const MAX_BANDS = 40;
const TINY = 1e-6;

/** The parts of a band's height that are free, from the bottom up. */
class FreeRoom {
  constructor(pieces) {
    this.pieces = pieces.map((piece) => [...piece]).sort((a, b) => a[0] - b[0]);
  }

  /** Takes one piece if there is such a gap, and otherwise the lowest ones. It returns less if there is too little. */
  take(size) {
    const gap = this.pieces.findIndex(([bottom, top]) => top - bottom >= size - TINY);
    const at = Math.max(gap, 0);
    const taken = [];
    for (let left = size; left > TINY && at < this.pieces.length; ) {
      const piece = this.pieces[at];
      const height = Math.min(left, piece[1] - piece[0]);
      taken.push([piece[0], piece[0] + height]);
      piece[0] += height;
      left -= height;
      if (piece[1] - piece[0] < TINY) this.pieces.splice(at, 1);
    }
    return taken;
  }

  give([bottom, top]) {
    const { pieces } = this;
    let at = firstPlace(pieces, (piece) => piece[0] >= bottom);
    if (at > 0 && bottom - pieces[at - 1][1] < TINY) pieces[--at][1] = top;
    else pieces.splice(at, 0, [bottom, top]);
    if (at + 1 < pieces.length && pieces[at + 1][0] - top < TINY) pieces[at][1] = pieces.splice(at + 1, 1)[0][1];
  }
}

/** Gives each block its pieces. Blocks come in the order of their beginnings. */
function stack(blocks, capacity) {
  const free = new FreeRoom([[0, capacity]]);
  const byEnd = blocks.filter(({ from, to }) => from < to).sort((a, b) => a.to - b.to);
  let ended = 0;
  for (const [time, beginning] of grouped(blocks, ({ from }) => from)) {
    // Tasks that go on to drain, or move to another queue, stay where they were drawn.
    const vacated = new Map(beginning.map(({ span }) => [span?.gang, new FreeRoom([])]));
    for (; ended < byEnd.length && byEnd[ended].to <= time; ended++) {
      const { to, span, pieces } = byEnd[ended];
      const room = (to === time && vacated.get(span?.gang)) || free;
      for (const piece of pieces) room.give(piece);
    }
    for (const block of beginning) block.pieces = vacated.get(block.span?.gang).take(block.size);
    for (const room of vacated.values()) room.pieces.forEach((piece) => free.give(piece));
    for (const block of beginning) {
      block.pieces.push(...free.take(block.size - sumOf(block.pieces, ([bottom, top]) => top - bottom)));
    }
  }
}

/** Blocks without a span, for the times when a band had less than its greatest capacity. */
function absences(capacity, peak, end) {
  const levels = [[-1, 0], ...capacity];
  const blocks = levels.map(([from, level], at) => ({ from, to: levels[at + 1]?.[0] ?? end, size: peak - level, span: null }));
  return blocks.filter(({ size }) => size > TINY);
}

function bandOf(run, resource, { label, capacity, spans }) {
  const end = drawnEnd(run);
  const blocks = spans.map((span) => ({ from: span.from, to: span.isOpen ? end : span.to, size: span.amounts.get(resource), span }));
  // Devices that tasks share can be held more than once, so the use may be above the capacity.
  const peak = Math.max(peakOf(capacity), peakOf(heldBy(spans, resource)));
  const all = [...blocks, ...absences(capacity, peak, end)];
  const gangOf = ({ span }) => span?.gang.place ?? run.gangs.length;
  // A gang's blocks lie together, with those that last longest at the bottom.
  all.sort((a, b) => a.from - b.from || gangOf(a) - gangOf(b) || b.to - a.to);
  stack(all, peak);
  return { label, peak, blocks: all.filter(({ span }) => span), absences: all.filter(({ span }) => !span) };
}

function domainLabel(run, domain) {
  if (run.level === null) return "all nodes";
  return domain === null ? `no ${run.level}` : `${run.level}=${domain}`;
}

/** Each domain that ever had the resource, with its gains and its spans. */
const domainsOf = perResource((run, resource) => {
  const spans = run.spans.filter(({ amounts }) => amounts.get(resource) > 0);
  if (run.clusterResources.has(resource)) return [{ label: "cluster", gains: capacityOf(run, resource), spans }];
  const spansByDomain = grouped(spans, ({ domain }) => domain);
  const changes = run.capacity.filter(({ amounts }) => amounts.get(resource));
  const domains = [...grouped(changes, ({ domain }) => domain)].map(([domain, ofDomain]) => ({
    label: domainLabel(run, domain),
    gains: ofDomain.map(({ time, amounts }) => [time, amounts.get(resource)]),
    spans: spansByDomain.get(domain) ?? [],
  }));
  return domains.sort((a, b) => byName(a.label, b.label));
});

function joinedBand(run, resource, label, domains) {
  const capacity = levelsOf(domains.flatMap(({ gains }) => gains));
  return bandOf(run, resource, { label, capacity, spans: domains.flatMap(({ spans }) => spans) });
}

/** A band for each domain. Past `MAX_BANDS` they would be too thin to read, so they all share one. */
const allBands = perResource((run, resource) => {
  const domains = domainsOf(run, resource);
  if (domains.length > MAX_BANDS) return [joinedBand(run, resource, counted(domains.length, "domain"), domains)];
  return domains.map((domain) => joinedBand(run, resource, domain.label, [domain]));
});

function bandsOf(run) {
  if (!view.domain) return allBands(run, view.resource);
  const chosen = domainsOf(run, view.resource).filter(({ label }) => label === view.domain);
  return chosen.map((domain) => joinedBand(run, view.resource, domain.label, [domain]));
}
