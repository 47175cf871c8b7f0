
// Where each node goes on the map: a block for each domain of the widest level, and in it a row for each narrowest domain.

const FLAGS = { closed: 1, tainted: 2, found: 4, overfull: 8, reserved: 16, draining: 32 };
const MOST_LABELLED_BLOCKS = 600;
const [BLOCK_GAP, LABEL_HEIGHT, LABEL_WIDTH] = [14, 32, 110];

/** Sorts `n9` before `n10`. Keys are made once for each name, since a collator is too slow for ten thousand. */
function sortedByName(items, nameOf) {
  const keyOf = (item) => nameOf(item).replace(/\d+/g, (digits) => digits.padStart(12, "0"));
  return items.map((item) => [keyOf(item), item]).sort(([a], [b]) => (a < b ? -1 : +(a > b))).map(([, item]) => item);
}

/** The server's cells as objects, by narrowest domain. A closed or overfull node has no room, whatever is free on it. */
function racksOf({ domains }) {
  return sortedByName(domains, ({ path }) => path.join(" ")).map(({ path, nodes }) => {
    const cell = ([name, capacity, free, flags, gangs]) =>
      ({ name, capacity, free, room: flags & (FLAGS.closed | FLAGS.overfull) ? 0 : free, flags, gangs, path, block: "", x: 0, y: 0 });
    return sortedByName(nodes.map(cell), ({ name }) => name);
  });
}

const domainName = (levels, path) => path.map((value, at) => `${levels[at]}=${value}`).join(", ");

function blocksOf(racks, levels) {
  const label = ([{ path }]) => (path.length ? domainName(levels, path.slice(0, 1)) : `no ${levels[0]}`);
  const blocks = Map.groupBy(racks, label);
  return levels.length && blocks.size <= MOST_LABELLED_BLOCKS ? blocks : Map.groupBy(racks, () => "");
}

/** Gives each cell its place. Returns the cells in the order of reading, the blocks' labels, and the map's measures. */
function layOutMap(racks, levels, width) {
  const blocks = blocksOf(racks, levels);
  const total = racks.reduce((sum, rack) => sum + rack.length, 0);
  const step = Math.max(4, Math.min(28, Math.floor(Math.sqrt((width * 230) / Math.max(total, 1)))));
  const layout = { cells: [], labels: [], step, width, height: 1 };
  let [left, top] = [0, 0];
  for (const [label, block] of blocks) {
    const cells = block.flat();
    const largest = block.reduce((most, rack) => Math.max(most, rack.length), 0);
    const hasRacks = block.length > 1 && block.length <= 64 && largest > 1 && largest <= 64;
    const withoutRacks = blocks.size === 1 ? cells.length : Math.ceil(Math.sqrt(cells.length * 2));
    const columns = Math.min(Math.floor(width / step), hasRacks ? largest : withoutRacks);
    const span = Math.max(columns * step, label ? LABEL_WIDTH : 0);
    if (left > 0 && left + span > width) [left, top] = [0, layout.height + BLOCK_GAP];
    if (label) layout.labels.push({ label, cells, x: left, y: top, span });
    let y = top + (label ? LABEL_HEIGHT : 0);
    for (const row of hasRacks ? block : [cells]) {
      row.forEach((cell, at) => {
        cell.block = label;
        cell.x = left + (at % columns) * step;
        cell.y = y + Math.floor(at / columns) * step;
        layout.cells.push(cell);
      });
      y += Math.ceil(row.length / columns) * step;
    }
    left += span + BLOCK_GAP;
    layout.height = Math.max(layout.height, y);
  }
  return layout;
}

/** The cell that a key leads to. */
function cellAfterKey(cells, from, key) {
  const at = cells.indexOf(from);
  const nearestRow = (sign) => {
    const distance = ({ x, y }) => Math.abs(x - from.x) * 2 + Math.abs(y - from.y);
    const beyond = cells.filter(({ y }) => Math.sign(y - from.y) === sign);
    return beyond.reduce((best, cell) => (distance(best) <= distance(cell) ? best : cell), beyond[0]);
  };
  const blockBefore = cells.findLast((cell, place) => place < at && cell.block !== from.block)?.block;
  const moves = {
    ArrowLeft: () => cells[at - 1],
    ArrowRight: () => cells[at + 1],
    ArrowUp: () => nearestRow(-1),
    ArrowDown: () => nearestRow(1),
    Home: () => cells[0],
    End: () => cells.at(-1),
    PageUp: () => cells.find((cell) => cell.block === blockBefore),
    PageDown: () => cells.find((cell, place) => place > at && cell.block !== from.block),
  };
  return moves[key]() ?? from;
}
