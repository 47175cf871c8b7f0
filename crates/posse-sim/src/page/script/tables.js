
// Tables that grow on request. A column is a title and a kind: "number", "text" or "wide".

const FIRST_ROWS = 10;
const MORE_ROWS = 100;
const PRINTED_ROWS = 1000;

const faint = (...text) => el("p", { className: "faint" }, ...text);
const letterOf = (run) => el("span", { className: "letter", title: run.label }, run.letter);

/** A configuration's letter, and its file's name without the folder. */
const shortLabel = (run) => el("span", {}, letterOf(run), el("span", { className: "file" }, run.label.split(/[\\/]/).at(-1)));

/** The heading that says of which configuration a chart or a list is, if there are several. */
const runHeading = (run) => (isComparison ? el("h4", {}, letterOf(run), run.label) : "");

/** A column of numbers for each configuration. */
const runColumns = (titleIfAlone) => runs.map((run) => [isComparison ? shortLabel(run) : titleIfAlone, "number"]);

const gangLink = (gang) => el("button", { className: "link", onclick: () => openGang(gang.name) }, gang.name);

/** A figure with a bar beside it, which is filled to `part`. */
function withMeter(text, part) {
  const filled = el("span", { style: { width: `${100 * Math.min(1, part || 0)}%` } });
  return el("span", {}, text, el("span", { className: "meter" }, filled));
}

function cell([title, kind], content) {
  const element = el("td", { className: kind }, content);
  // A narrow screen shows the title beside each cell of a list.
  if (typeof title === "string") element.dataset.title = title;
  return element;
}

/** The first cell is the row's heading. */
function row(columns, [heading, ...cells], className = "") {
  return el("tr", { className }, el("th", { scope: "row" }, heading), cells.map((content, at) => cell(columns[at + 1], content)));
}

/** How many items the reader has asked to see of each table, so that a redraw does not fold it up again. */
const itemsShown = new Map();

/** Adds `items` to `box` a batch at a time. Returns the line that says how many are shown, and offers more. */
function inBatches(box, { name, items, first = FIRST_ROWS, printed = PRINTED_ROWS, add }) {
  const status = el("span", { className: "faint" });
  const button = el("button", { ariaLabel: `Show more: ${name}` }, "Show more");
  const line = el("p", { className: "more" }, status, button);
  let shown = 0;
  const showUpTo = (number) => {
    for (const item of items.slice(shown, number)) add(item);
    shown = Math.min(number, items.length);
    status.textContent = `These are the first ${figure(shown)} of ${figure(items.length)}.`;
    line.hidden = shown === items.length;
  };
  button.onclick = () => {
    const before = box.children.length;
    // The batches grow, so that the end of a very long list can be reached.
    itemsShown.set(name, shown + Math.max(MORE_ROWS, shown));
    showUpTo(itemsShown.get(name));
    // The keyboard goes on from the first new item, since the button may have gone.
    Object.assign(box.children[before], { tabIndex: -1 }).focus();
  };
  showUpTo(Math.max(itemsShown.get(name) ?? first, isPrinting ? printed : 0));
  return line;
}

/** `rowsOf` gives the rows of one item. */
function tableOf({ name, columns, rowsOf, className = "", ...batches }) {
  const headings = columns.map(([title, kind]) => el("th", { className: kind === "number" ? kind : "", scope: "col" }, title));
  const element = el("table", { ariaLabel: name }, el("thead", {}, el("tr", {}, headings)));
  const more = inBatches(element, { name, ...batches, add: (item) => element.append(el("tbody", {}, rowsOf(item))) });
  return el("div", { className }, el("div", { className: "scroller" }, element), more);
}

/** A table with a row for each item. */
function simpleTable({ columns, cellsOf, ...rest }) {
  return tableOf({ columns, rowsOf: (item) => row(columns, cellsOf(item)), ...rest });
}

/** A table in which each item has a heading, and a row for each configuration. */
function comparisonTable({ title, columns, headingOf, cellsOf, isTotal = () => false, ...rest }) {
  const rowsOf = (item) => runs.map((run, at) => {
    const cells = cellsOf(item, run).map((content, column) => cell(columns[column], content));
    const heading = at === 0 ? el("th", { scope: "rowgroup", rowSpan: runs.length }, headingOf(item)) : null;
    const configuration = isComparison ? el("td", { className: "run" }, letterOf(run)) : null;
    return el("tr", { className: `${at > 0 ? "further" : ""} ${isTotal(item) ? "total" : ""}` }, heading, configuration, cells);
  });
  return tableOf({ columns: [[title, "text"], ...(isComparison ? [["Config.", "text"]] : []), ...columns], rowsOf, ...rest });
}

/** Fills a box with what `contentOf` gives for each configuration. */
function fillByRun(id, contentOf) {
  $(id).replaceChildren(...runs.map((run) => el("div", {}, runHeading(run), contentOf(run))));
}

/** Terms with their descriptions, for a `dl`. A term without one is left out. */
function definitions(pairs) {
  return pairs.filter(([, text]) => text).flatMap(([term, text]) => [el("dt", {}, term), el("dd", {}, text)]);
}
