
// Ties the controls to the view, and draws again what a change concerns.

/** For each key of the view that has a control: the control's id, and what to show anew. */
const CONTROLS = {
  resource: ["resource", showAll],
  color: ["color", showTimelineLegend, drawTimelines],
  domain: ["domain", layOutTimelines, drawTimelines],
  search: ["search", showLists, drawTimelines],
  team: ["team", showUsage],
  evictionOrder: ["eviction-order", showEvictions],
};

function choose(key, value) {
  const [id, ...shows] = CONTROLS[key];
  view[key] = value;
  if ($(id).value !== value) $(id).value = value;
  for (const show of shows) show();
  writeAddress();
}

/** Sets a control from the view. An address can name a choice that this report lacks, which is then dropped. */
function syncControl(key) {
  const control = $(CONTROLS[key][0]);
  control.value = view[key];
  if (control.value !== view[key]) control.value = view[key] = FIRST_VIEW[key];
}

function setOptions(id, choices) {
  $(id).replaceChildren(...choices.map(([value, text]) => el("option", { value }, text)));
}

function showDomainChoices() {
  const labels = distinct(runs.flatMap((run) => domainsOf(run, view.resource).map(({ label }) => label)));
  setOptions("domain", [["", "all"], ...labels.map((label) => [label, label])]);
  $("domain-label").hidden = labels.length < 2;
  syncControl("domain");
}

function layOutTimelines() {
  timelines.forEach((timeline) => timeline.layOut());
  $("pointed").replaceChildren(el("span", { className: "faint" }, POINTING_HINT));
}

function drawTimelines() {
  showPeriodControls();
  timelines.forEach((timeline) => timeline.draw());
}

function drawCharts() {
  drawTimelines();
  for (const draws of chartsToDraw.values()) draws.forEach((draw) => draw());
}

function showLists() {
  showResults();
  showWaitLists();
  showEvictions();
}

function showAll() {
  showDomainChoices();
  showSummary();
  showLists();
  showWaits();
  showUsage();
  showLoad();
  showShares();
  showTimelineLegend();
  layOutTimelines();
  drawCharts();
}

function showAddress() {
  readAddress();
  Object.keys(CONTROLS).filter((key) => key !== "domain").forEach(syncControl);
  showAll();
  if (runWithGang(view.gang)) openGang(view.gang);
  else $("gang").close();
}

/** Links within the page move the focus and leave the address alone, since that holds the view. */
function jumpTo(section, event) {
  event.preventDefault();
  section.scrollIntoView();
  Object.assign(section, { tabIndex: -1 }).focus({ preventScroll: true });
}

function showContents() {
  const sections = [...document.querySelectorAll("main > section:not([hidden])")];
  const link = (section) => el("a", { href: `#${section.id}`, onclick: (event) => jumpTo(section, event) }, section.querySelector("h2").textContent);
  $("contents").append(...sections.map(link));
}

function setPrinting(isOn) {
  isPrinting = isOn;
  document.documentElement.classList.toggle("printing", isOn);
  showSetup();
  showAll();
  showPrintedGang();
}

function listenToControls() {
  for (const [key, [id]] of Object.entries(CONTROLS)) $(id).oninput = () => choose(key, $(id).value);
  $("earlier").onclick = () => pan(-0.5);
  $("later").onclick = () => pan(0.5);
  $("zoom-in").onclick = () => zoom(0.5);
  $("zoom-out").onclick = () => zoom(2);
  $("zoom-reset").onclick = () => showPeriod(START, END);
  $("found").onclick = (event) => jumpTo($("results"), event);
  $("search").onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== "ArrowDown") return;
    event.preventDefault();
    if (foundGangs()) $("result-list").querySelector("button")?.focus();
  };
  $("gang-show").onclick = showGangOnTimeline;
  $("gang-close").onclick = () => $("gang").close();
  $("gang").onclose = () => {
    if (!$("gang").open) view.gang = "";
    writeAddress();
  };
  timelines.forEach(listenTo);
}

function listenToBrowser() {
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === $("search") || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    $("search").focus();
    $("search").select();
  });
  addEventListener("hashchange", showAddress);
  addEventListener("beforeprint", () => setPrinting(true));
  addEventListener("afterprint", () => setPrinting(false));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => isPrinting || showAll());
  // The page also narrows when it grows a scroll bar, which is no resize of the window.
  let width = $("timelines").clientWidth;
  new ResizeObserver(() => {
    if (isPrinting || width === $("timelines").clientWidth) return;
    width = $("timelines").clientWidth;
    requestAnimationFrame(drawCharts);
  }).observe($("timelines"));
}

document.title = `${DATA.title} · posse report`;
$("title").textContent = DATA.title;
if (runs.length) {
  setOptions("resource", RESOURCES.map((resource) => [resource, resource]));
  setOptions("team", teamChoices());
  $("timelines").append(...timelines.map(({ element }) => element));
  showContents();
  showSetup();
  showAddress();
  listenToControls();
  listenToBrowser();
} else {
  document.querySelector("main").replaceChildren(el("p", {}, "Nothing was run."));
}
