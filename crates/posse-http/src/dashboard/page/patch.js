
// Changes only what differs in the page, so that a refresh keeps the focus, the scroll position and selected text.

/** Marks an element as standing for one thing, so that it stays when others come and go before it. */
function keyed(key, element) {
  element.dataset.key = key;
  return element;
}

/** A table whose rows are told apart by their keys. */
function keyedTable(headings, items, keyOf, cellsOf) {
  const element = table(headings, items.map(cellsOf));
  [...element.tBodies[0].rows].forEach((row, at) => keyed(keyOf(items[at]), row));
  return element;
}

/** Makes the children of `parent` equal to these. */
function patch(parent, ...children) {
  patchChildren(parent, el("div", {}, ...children));
}

function patchChildren(parent, model) {
  const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const unused = Map.groupBy(parent.childNodes, identity);
  const children = [...model.childNodes].map((wanted) => {
    const present = unused.get(identity(wanted))?.shift();
    return present ? patchNode(present, wanted) : wanted;
  });
  unused.forEach((nodes) => nodes.forEach((node) => node.remove()));
  children.forEach((child, at) => parent.childNodes[at] !== child && parent.insertBefore(child, parent.childNodes[at] ?? null));
}

function patchNode(present, wanted) {
  if (present.nodeType === Node.TEXT_NODE) {
    // Selected text stays as it is, so that it can be copied.
    const isSelected = () => !getSelection().isCollapsed && getSelection().containsNode(present, true);
    if (present.data !== wanted.data && !isSelected()) present.data = wanted.data;
  } else if (!present.isEqualNode(wanted)) {
    for (const name of new Set([...present.getAttributeNames(), ...wanted.getAttributeNames()])) {
      const value = wanted.getAttribute(name);
      if (present.getAttribute(name) === value) continue;
      // The page's policy refuses `style` as an attribute.
      if (name === "style") present.style.cssText = wanted.style.cssText;
      else if (value === null) present.removeAttribute(name);
      else present.setAttribute(name, value);
    }
    patchChildren(present, wanted);
  }
  return present;
}

function setOptions(select, values, chosen) {
  patch(select, values.map((value) => keyed(value, el("option", { value }, value))));
  if (select.value !== chosen) select.value = chosen;
}
