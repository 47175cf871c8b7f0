
// The map: a block for each domain of the widest level, and in it a row or more for each narrowest domain.

const [IS_CLOSED, IS_FOUND] = [1, 2];
const MAX_LABELLED_BLOCKS = 600;
const [BLOCK_GAP, LABEL_HEIGHT] = [14, 18];
const byName = new Intl.Collator("en", { numeric: true }).compare;
const colorOfUse = (percent) => (percent ? `color-mix(in oklab, ${themed("accent")} ${percent}%, ${themed("low")})` : themed("idle"));

const map = { data: null, cells: [], labels: [], step: 0, width: 0, height: 0, hint: "", pointed: null, opened: null };

function blocksOf({ domains, levels }) {
  const isLabelled = levels.length > 0 && new Set(domains.map(({ path }) => path[0])).size <= MAX_LABELLED_BLOCKS;
  const blocks = new Map();
  for (const domain of domains.sort((a, b) => byName(a.path.join(" "), b.path.join(" ")))) {
    const label = !isLabelled ? "" : domain.path.length ? `${levels[0]}=${domain.path[0]}` : `no ${levels[0]}`;
    if (!blocks.has(label)) blocks.set(label, []);
    const nodes = domain.nodes.map(([name, percent, gang, flags]) => ({ name, percent, gang, flags, path: domain.path, block: label }));
    blocks.get(label).push(nodes.sort((a, b) => byName(a.name, b.name)));
  }
  return blocks;
}

function layOutMap() {
  const blocks = blocksOf(map.data);
  const total = map.data.domains.reduce((sum, { nodes }) => sum + nodes.length, 0);
  const width = Math.max(100, $("map-box").clientWidth - 8);
  const step = Math.max(4, Math.min(24, Math.floor(Math.sqrt((width * 230) / Math.max(total, 1)))));
  const most = Math.floor(width / step);
  Object.assign(map, { cells: [], labels: [], step, width, height: 1 });
  let [left, top] = [0, 0];
  for (const [label, racks] of blocks) {
    const sizes = racks.map((rack) => rack.length);
    const [size, largest] = [sizes.reduce((a, b) => a + b), sizes.reduce((a, b) => Math.max(a, b))];
    const hasRacks = racks.length > 1 && largest > 1 && largest <= 64 && racks.length <= 64;
    const columns = Math.min(most, hasRacks ? largest : blocks.size === 1 ? size : Math.ceil(Math.sqrt(size * 2)));
    const span = Math.max(columns * step, label ? Math.min(150, label.length * 7) : 0);
    if (left + span > width) [left, top] = [0, map.height + BLOCK_GAP];
    if (label) map.labels.push({ label, x: left, y: top + 12, span });
    let y = top + (label ? LABEL_HEIGHT : 0);
    for (const row of hasRacks ? racks : [racks.flat()]) {
      row.forEach((cell, at) => map.cells.push(Object.assign(cell, { x: left + (at % columns) * step, y: y + Math.floor(at / columns) * step })));
      y += Math.ceil(row.length / columns) * step;
    }
    [left, map.height] = [left + span + BLOCK_GAP, Math.max(map.height, y)];
  }
}

function drawMap() {
  const { data, cells, step } = map;
  const context = pen($("map"), map.width, map.height);
  const [isByGang, isSearch] = [$("by-gang").checked, $("search").value.trim() !== ""];
  const [idle, faint, warn] = ["idle", "faint", "warn"].map(themed);
  const uses = Array.from({ length: 101 }, (_, percent) => colorOfUse(percent));
  const gangs = isByGang ? data.gangs.map(colorOf) : [];
  const side = step - (step > 10 ? 2 : 1);
  context.fillStyle = faint;
  for (const { label, x, y, span } of map.labels) context.fillText(shortened(context, label, span), x, y);
  for (const { x, y, percent, gang, flags } of cells) {
    context.globalAlpha = isSearch && !(flags & IS_FOUND) ? 0.18 : percent === null && !isByGang ? 0.4 : 1;
    context.fillStyle = (isByGang ? gangs[gang] : uses[percent]) ?? idle;
    context.fillRect(x, y, side, side);
    if (flags & IS_CLOSED) {
      context.fillStyle = warn;
      context.fillRect(x, y + side - Math.ceil(side / 5), side, Math.ceil(side / 5));
    }
  }
  const found = isSearch ? `${count(cells.filter(({ flags }) => flags & IS_FOUND).length, "node")} found. ` : "";
  map.hint = cells.length ? `${found}Point at a node, or move over the map with the arrow keys. A click or Enter opens it.` : "There are no nodes yet.";
  point(cells.find(({ name }) => name === map.pointed));
  const scale = isByGang ? [[idle, "idle"], [colorOf("a"), "the gang with the node's largest task"]] : [0, 25, 50, 100].map((percent) => [uses[percent], `${percent}%`]);
  $("legend").replaceChildren(...[...scale, [warn, "cordoned or tainted"]].map(legendItem));
}

function describeCell({ name, path, percent, gang, flags }) {
  const { levels, resource, gangs } = map.data;
  const use = percent === null ? `no ${resource}` : `${percent}% of ${resource}`;
  const parts = [name, path.map((value, at) => `${levels[at]}=${value}`).join(", "), use, gangs[gang], flags & IS_CLOSED && "cordoned or tainted"];
  return parts.filter(Boolean).join(" · ");
}

function showMap(data = map.data) {
  if (!data) return;
  map.data = data;
  layOutMap();
  drawMap();
}

function showNode(node) {
  if (!node) return $("node").replaceChildren();
  const listed = (title, items) => (items.length ? el("p", {}, el("span", { className: "faint" }, `${title}: `), items.join(", ")) : null);
  const uses = Object.entries(node.resources).map(([name, all]) => `${name} ${amount(quantity(node.allocated[name]))} of ${amount(quantity(all))}`);
  $("node").replaceChildren(el("div", {},
    el("h3", {}, node.name, node.cordoned ? " (cordoned)" : null),
    listed("In use", uses),
    listed("Gangs", Object.entries(node.gangs).map(([gang, tasks]) => `${gang} (${tasks})`)),
    listed("Taints", node.taints),
    listed("Labels", Object.entries(node.labels).map(([key, value]) => `${key}=${value}`))));
}

function point(cell) {
  [map.pointed, $("cursor").hidden] = [cell?.name ?? null, !cell];
  if (cell) Object.assign($("cursor").style, { left: `${cell.x}px`, top: `${cell.y}px`, width: `${map.step}px`, height: `${map.step}px` });
  setText($("pointed"), cell ? describeCell(cell) : map.hint);
}

function openNode(name) {
  map.opened = name;
  refresh();
}

function neighbour(key) {
  const { cells } = map;
  const at = cells.findIndex(({ name }) => name === map.pointed);
  const from = cells[at];
  if (!from) return cells.find(({ flags }) => flags & IS_FOUND) ?? cells[0];
  const nearest = (sign) => {
    const distance = ({ x, y }) => Math.abs(x - from.x) * 2 + Math.abs(y - from.y);
    return cells.filter(({ y }) => Math.sign(y - from.y) === sign).reduce((best, cell) => (best && distance(best) <= distance(cell) ? best : cell), null);
  };
  const blockBefore = () => cells.findLast((cell, place) => place < at && cell.block !== from.block)?.block;
  const moves = {
    ArrowLeft: () => cells[at - 1], ArrowRight: () => cells[at + 1], ArrowUp: () => nearest(-1), ArrowDown: () => nearest(1),
    Home: () => cells[0], End: () => cells.at(-1),
    PageUp: (block = blockBefore()) => cells.find((cell) => cell.block === block),
    PageDown: () => cells.find((cell, place) => place > at && cell.block !== from.block),
  };
  return moves[key]() ?? from;
}

$("map").onkeydown = (event) => {
  if (event.key === "Enter" || event.key === "Escape") return openNode(event.key === "Enter" ? map.pointed : null);
  if (!/^(Arrow|Page|Home|End)/.test(event.key) || !map.cells.length) return;
  event.preventDefault();
  const [cell, box] = [neighbour(event.key), $("map-box")];
  point(cell);
  box.scrollTop = Math.min(cell.y, Math.max(box.scrollTop, cell.y + map.step + 8 - box.clientHeight));
};
$("map").onpointermove = $("map").onpointerdown = ({ offsetX, offsetY }) =>
  point(map.cells.find(({ x, y }) => offsetX >= x && offsetX < x + map.step && offsetY >= y && offsetY < y + map.step));
$("map").onpointerleave = () => document.activeElement !== $("map") && point(null);
$("map").onclick = () => openNode(map.pointed);
$("by-use").onchange = $("by-gang").onchange = () => showMap();
onRestyle(() => showMap());
