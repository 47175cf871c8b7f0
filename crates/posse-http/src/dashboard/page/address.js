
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

/** A link that changes some keys of the address. */
function link(changes, ...children) {
  const element = el("a", { href: addressWith(changes) }, ...children);
  element.dataset.changes = JSON.stringify(changes);
  return element;
}

// Other keys may have changed since a link was made, and it must not put them back.
addEventListener("click", ({ target }) => {
  const clicked = target.closest?.("a[data-changes]");
  if (clicked) clicked.href = addressWith(JSON.parse(clicked.dataset.changes));
}, { capture: true });

const panelLink = (panel, name, ...children) => link({ ...NO_PANEL, [panel]: name }, ...(children.length ? children : [name]));
const searchLink = (search, text = search) => link({ search, state: "" }, text);

/** Changes the address without a new entry in the browser's history. */
const choose = (changes) => location.replace(addressWith(changes));

/** A search is for a gang wherever it is in its life, unless a state has been chosen. */
const chosenState = () => chosen("state") || (chosen("search").trim() ? "all" : "waiting");
