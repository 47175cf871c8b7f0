
// All that the page shows follows from its address after the `#`. So each view has a link, which survives a reload.

/** At most one of these is open in the panel. */
const PANELS = ["gang", "node", "queue"];
const NO_PANEL = Object.fromEntries(PANELS.map((panel) => [panel, ""]));

const chosen = (key) => new URLSearchParams(location.hash.slice(1)).get(key) ?? "";

/** The present address with some keys changed. An empty value takes a key out. */
function addressWith(changes) {
  const address = new URLSearchParams(location.hash.slice(1));
  for (const [key, value] of Object.entries(changes)) {
    if (value) address.set(key, value);
    else address.delete(key);
  }
  return `#${address}`;
}

const panelAddress = (panel, name) => addressWith({ ...NO_PANEL, [panel]: name });
const panelLink = (panel, name, ...children) => el("a", { href: panelAddress(panel, name) }, ...(children.length ? children : [name]));
const searchLink = (search, text = search) => el("a", { href: addressWith({ search, state: "" }) }, text);

/** Changes the address without a new entry in the browser's history. */
const choose = (changes) => location.replace(addressWith(changes));

/** A search is for a gang wherever it is in its life, unless a state has been chosen. */
const chosenState = () => chosen("state") || (chosen("search").trim() ? "all" : "waiting");
