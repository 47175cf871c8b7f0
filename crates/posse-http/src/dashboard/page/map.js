
// Draws the map, and follows the pointer and the keys on it. Each node fills from the bottom with what is in use.

const NAMED_GANGS = 10;
const map = { data: null, racks: [], layout: { cells: [], step: 0 }, pointed: null, kinds: new Map() };

const sumOf = (cells, key) => cells.reduce((sum, cell) => sum + cell[key], 0);

/** Gives a colour to the gangs that hold the most of the nodes that are found. A gang keeps its colour while it is among them. */
function nameLargestGangs(cells, names, isSearch) {
  const held = new Float64Array(names.length);
  for (const { gangs, flags } of cells) {
    if (!isSearch || flags & FLAGS.found) gangs.forEach(([gang, part]) => (held[gang] += part));
  }
  const isNamed = (gang) => +map.kinds.has(names[gang]);
  const ranked = [...held.keys()].filter((gang) => held[gang] > 0).sort((a, b) => held[b] - held[a] || isNamed(b) - isNamed(a));
  // The gang in the panel is named, however small it is.
  const opened = names.includes(chosen("gang")) ? [chosen("gang")] : [];
  const largest = [...new Set([...opened, ...ranked.slice(0, NAMED_GANGS).map((gang) => names[gang])])].slice(0, NAMED_GANGS);
  const kept = new Map([...map.kinds].filter(([name]) => largest.includes(name)));
  const spare = [...Array(NAMED_GANGS).keys()].filter((kind) => ![...kept.values()].includes(kind));
  map.kinds = new Map(largest.map((name) => [name, kept.get(name) ?? spare.shift()]));
}

/** The rectangles of a node, each as its colour's name and its part of the node, from the bottom up. */
function partsOf({ capacity, free, gangs }, isByGang) {
  if (!capacity) return [];
  if (!isByGang) return [["accent", 1 - free / capacity]];
  const named = gangs.reduce((sum, [, held]) => sum + held, 0);
  const whole = Math.max(capacity, named);
  const colorOfGang = (gang) => (map.kinds.has(map.data.gangs[gang]) ? `kind-${map.kinds.get(map.data.gangs[gang])}` : "other");
  return [...gangs.map(([gang, held]) => [colorOfGang(gang), held / whole]), ["other", (capacity - free - named) / whole]];
}

function drawMap() {
  const { cells, labels, step, width, height } = map.layout;
  const context = pen($("map"), width, height);
  const [isByGang, isSearch] = [chosen("color") === "gang", chosen("search").trim() !== ""];
  const palette = new Map();
  const setColor = (name) => (context.fillStyle = palette.get(name) ?? palette.set(name, themed(name)).get(name));
  if (isByGang) nameLargestGangs(cells, map.data.gangs, isSearch);

  for (const { label, cells: own, x, y, span } of labels) {
    setColor("text");
    context.fillText(shortened(context, label, span), x, y + 12);
    setColor("faint");
    context.fillText(`${amount(sumOf(own, "room"))} of ${amount(sumOf(own, "capacity"))} free`, x, y + 26, span);
  }
  const side = step - (step > 10 ? 2 : 1);
  const mark = Math.ceil(side / 4);
  // A line between two gangs shows that a node is shared, even where both have one colour.
  const seam = side >= 12 ? 1 : 0;
  for (const cell of cells) {
    const { x, y, flags, capacity } = cell;
    context.globalAlpha = isSearch && !(flags & FLAGS.found) ? 0.15 : capacity ? 1 : 0.4;
    setColor("idle");
    context.fillRect(x, y, side, side);
    let filled = 0;
    for (const [color, part] of partsOf(cell, isByGang)) {
      if (part < 1e-9) continue;
      setColor(color);
      const partHeight = Math.max(1, side * part - (filled ? seam : 0));
      filled += part;
      context.fillRect(x, y + Math.min(side - 1, side * (1 - filled)), side, partHeight);
    }
    if (flags & (FLAGS.closed | FLAGS.tainted | FLAGS.overfull)) {
      setColor("warn");
      context.fillRect(x, y, side, mark);
    }
    if (flags & FLAGS.reserved) {
      setColor("text");
      context.fillRect(x + side - mark, y + side - mark, mark, mark);
    }
  }
  showLegend(isByGang);
  point(cells.find(({ name }) => name === map.pointed));
}

function showLegend(isByGang) {
  const named = [...map.kinds].map(([name, kind]) => keyed(name, legendItem([kindColor(kind), panelLink("gang", name)])));
  const used = isByGang ? [...named, legendItem(["var(--other)", "other gangs"])] : [legendItem(["var(--accent)", "in use"])];
  const rest = [["var(--idle)", "free"], ["var(--warn)", "closed, tainted or overfull"], ["var(--text)", "reserved"]];
  patch($("legend"), used, rest.map(legendItem));
}

function nodeStates(flags) {
  const words = { closed: "takes no tasks", tainted: "tainted", overfull: "overfull", reserved: "reserved", draining: "has tasks that are stopping" };
  return Object.keys(words).filter((flag) => flags & FLAGS[flag]).map((flag) => words[flag]);
}

function describeCell({ name, path, capacity, free, flags, gangs }) {
  const { levels, resource } = map.data;
  const use = capacity ? `${amount(free)} of ${amount(capacity)} ${resource} free` : `no ${resource}`;
  const holders = gangs.map(([gang, held]) => `${map.data.gangs[gang]} (${amount(held)})`).join(", ");
  return separated([name, domainName(levels, path), use, holders, ...nodeStates(flags)]).join("");
}

function point(cell) {
  const { cells, step } = map.layout;
  map.pointed = cell?.name ?? null;
  $("cursor").hidden = !cell;
  if (cell) Object.assign($("cursor").style, { left: `${cell.x}px`, top: `${cell.y}px`, width: `${step}px`, height: `${step}px` });
  const hint = cells.length ? "Point at a node, or move over the map with the arrow keys. A click, a tap or Enter opens it." : "There are no nodes yet.";
  patch($("pointed"), cell ? describeCell(cell) : hint);
}

function redrawMap() {
  if (!map.data) return;
  map.layout = layOutMap(map.racks, map.data.levels, Math.max(100, $("map-box").clientWidth - 8));
  drawMap();
}

function cellAt({ clientX, clientY }) {
  const [{ cells, step }, box] = [map.layout, $("map").getBoundingClientRect()];
  const [left, top] = [clientX - box.left, clientY - box.top];
  return cells.find(({ x, y }) => left >= x && left < x + step && top >= y && top < y + step);
}

function openCell(cell) {
  point(cell);
  if (cell) location.assign(addressWith({ ...NO_PANEL, node: cell.name }));
}

$("map").onkeydown = (event) => {
  const { cells, step } = map.layout;
  const from = cells.find(({ name }) => name === map.pointed);
  if (event.key === "Enter") return openCell(from);
  if (!/^(Arrow|Page|Home|End)/.test(event.key) || !cells.length) return;
  event.preventDefault();
  const cell = from ? cellAfterKey(cells, from, event.key) : (cells.find(({ flags }) => flags & FLAGS.found) ?? cells[0]);
  point(cell);
  const box = $("map-box");
  box.scrollTop = Math.min(cell.y, Math.max(box.scrollTop, cell.y + step + 8 - box.clientHeight));
};
$("map").onpointermove = (event) => point(cellAt(event));
$("map").onpointerleave = () => document.activeElement !== $("map") && point(null);
// A finger leaves the map before its click comes, so the click has to find its own node.
$("map").onclick = (event) => openCell(cellAt(event));
onRestyle(redrawMap);
