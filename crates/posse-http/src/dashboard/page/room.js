
// Room in figures: the summary, the table of domains, and the nodes that a search has found.

const domainPager = new Pager($("domain-pager"), 8, () => showDomains());

function showSummary({ held, resource }, { states, waiting }) {
  const { cells } = map.layout;
  const { running = 0, pending = 0, admitted = 0 } = states;
  const [capacity, room, inRepair] = [sumOf(cells, "capacity"), sumOf(cells, "room"), waiting - pending - admitted];
  const overfull = cells.filter(({ flags }) => flags & FLAGS.overfull).length;
  const closedRoom = sumOf(cells, "free") - room;
  const ofResource = [
    `${amount(held.running)} of ${amount(capacity)} ${resource} in use`,
    held.draining && `${amount(held.draining)} held by tasks that are stopping`,
    held.promised && `${amount(held.promised)} idle and promised`,
    held.foreign && `${amount(held.foreign)} used outside posse`,
    closedRoom > 1e-6 && `${amount(closedRoom)} idle on closed or overfull nodes`,
    `${amount(room)} free`,
  ];
  const stateLink = (state, text) => link({ state, search: "" }, text);
  patch($("summary"), separated([
    count(cells.length, "node"),
    overfull && warning(`${amount(overfull)} overfull`),
    capacity && separated(ofResource, ", ").join(""),
    stateLink("running", `${count(running, "gang")} running`),
    stateLink("waiting", `${amount(waiting)} waiting`),
    inRepair > 0 && `${amount(inRepair)} in both lists, running below the minimum`,
  ]));
}

/** The domains of the chosen level, those with the most room first. A search leaves only the nodes that it finds. */
function domainsWithRoom(levels, depth, isSearch) {
  const cells = map.layout.cells.filter(({ flags }) => !isSearch || flags & FLAGS.found);
  const names = new Map(map.racks.map(([{ path }]) => [path, path.length < depth ? `no ${levels[depth - 1]}` : domainName(levels, path.slice(0, depth))]));
  const domain = ([name, own]) => ({
    name: name || "all nodes",
    label: depth && own[0].path.length >= depth ? `${levels[depth - 1]}=${own[0].path[depth - 1]}` : null,
    room: sumOf(own, "room"),
    capacity: sumOf(own, "capacity"),
    tainted: sumOf(own.filter(({ flags }) => flags & FLAGS.tainted), "room"),
    wholeNodes: own.filter(({ room, capacity }) => capacity && room === capacity).length,
    nodes: own.length,
  });
  return [...Map.groupBy(cells, ({ path }) => names.get(path))].map(domain).sort((a, b) => b.room - a.room);
}

function showDomains() {
  const { levels, resource } = map.data;
  const level = levels.includes(chosen("level")) ? chosen("level") : levels[0];
  setOptions($("level"), levels, level);
  $("levels").hidden = levels.length < 2;
  const isSearch = chosen("search").trim() !== "";
  const page = domainPager.pageOf(domainsWithRoom(levels, levels.indexOf(level) + 1, isSearch));
  const cellsOf = ({ name, label, room, capacity, tainted, wholeNodes, nodes }) => [
    label ? searchLink(label, name) : name,
    el("span", {}, amount(room), tainted ? el("div", { className: "warn" }, `${amount(tainted)} tainted`) : null),
    amount(capacity),
    `${amount(wholeNodes)} of ${amount(nodes)}`,
  ];
  const headings = [isSearch ? "Nodes found in" : "Domain", `#Free ${resource}`, "#Total", "#Wholly free nodes"];
  patch($("domains"), page.items.length ? keyedTable(headings, page.items, ({ name }) => name, cellsOf) : null);
  domainPager.show(page);
}

const foundPager = new Pager($("found-pager"), 20, () => showFoundNodes());

function showFoundNodes() {
  $("found").hidden = !chosen("search").trim();
  const page = foundPager.pageOf(map.layout.cells.filter(({ flags }) => flags & FLAGS.found));
  const item = ({ name, room }) => keyed(name, el("li", {}, panelLink("node", name, name, faint(` · ${amount(room)} free`))));
  patch($("found-count"), page.total ? `${count(page.total, "node")} found` : "No node matches.");
  patch($("found-nodes"), page.items.map(item));
  foundPager.show(page);
}
