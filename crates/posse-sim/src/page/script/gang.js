
// Finding a gang, and its history under each configuration.

function resultCell(gang) {
  return gang ? `${OUTCOMES.get(gang.outcome)}; waited ${lasting(gang.waited)}` : "Not yet arrived";
}

function showResults() {
  const found = foundGangs();
  $("results").hidden = $("found").hidden = !found;
  if (!found) return;
  const gangs = [...new Map([...found].map((gang) => [gang.name, gang])).values()];
  // A gang whose whole name was typed comes before those whose names only contain it.
  const isExact = (gang) => Number(gang.name === view.search.trim());
  gangs.sort((a, b) => isExact(b) - isExact(a));
  $("found").textContent = `${counted(gangs.length, "gang")} found`;
  const outcomes = runs.map((run) => [isComparison ? `Under ${run.letter}` : "At the end", "text"]);
  const table = simpleTable({
    name: "Search results",
    className: "list",
    items: gangs,
    columns: [["Gang", "text"], ["Queue", "text"], ["User", "text"], ["Asks for", "number"], ["Arrived", "number"], ...outcomes],
    cellsOf: (gang) => [
      gangLink(gang), gang.queue, gang.user ?? NOTHING, sizeText(gang), clock(gang.arrived),
      ...runs.map((run) => resultCell(run.gangsByName.get(gang.name))),
    ],
  });
  $("result-list").replaceChildren(gangs.length ? table : faint(`No gang, queue or user matches ${sought()}.`));
}

/** What happened to a gang, as pairs of a time and a sentence. */
function historyOf(run, gang) {
  const entries = [[gang.arrived, `Arrived in queue ${gang.formerQueues[0]?.[1] ?? gang.queue}.`]];
  gang.formerQueues.forEach(([time], at) => entries.push([time, `Moved to queue ${gang.formerQueues[at + 1]?.[1] ?? gang.queue}.`]));
  for (const interruption of run.interruptions.filter((interruption) => interruption.gang === gang)) {
    entries.push([interruption.time, capitalised(interruptionText(interruption))]);
  }
  for (const [time, evictions] of grouped(run.evictions.filter(({ taker }) => taker === gang), ({ time }) => time)) {
    const victims = distinct(evictions.map(({ gang }) => gang)).flatMap((victim) => [", ", gangLink(victim)]).slice(1);
    entries.push([time, [`Evicted ${counted(sumOf(evictions, ({ tasks }) => tasks), "task")} of `, ...victims, "."]]);
  }
  for (const [time, spans] of grouped(gang.spans.filter(({ work }) => work !== "draining"), ({ from }) => from)) {
    // Tasks whose node or queue has changed begin new spans, and were not placed anew.
    const before = sumOf(gang.spans.filter((span) => span.to === time && span.from < time && !span.interruption), ({ tasks }) => tasks);
    const placed = sumOf(spans, ({ tasks }) => tasks) - before;
    const where = run.level === null ? "" : ` in ${distinct(spans.map(({ domain }) => domainLabel(run, domain))).join(", ")}`;
    if (placed > 0) entries.push([time, `${counted(placed, "task")} started${where}.`]);
  }
  for (const [from, to] of gang.waits) {
    entries.push([from, to === null ? `Waited from here to the end, for ${lasting(run.end - from)}.` : `Waited for ${lasting(to - from)}.`]);
  }
  const state = `${OUTCOMES.get(gang.outcome)}${gang.ended === null ? " at the end" : ""}`;
  const why = gang.why && gang.outcome !== "finished" && gang.outcome !== "running" ? `: ${gang.why}` : "";
  entries.push([gang.ended ?? run.end, `${state}${why}${forecastText(gang) || "."}`]);
  return entries.sort((a, b) => a[0] - b[0]);
}

const capitalised = (text) => text[0].toUpperCase() + text.slice(1);

function storyOf(run, gang) {
  if (!gang) return faint("It had not arrived by the end.");
  const hours = (work) => sumOf(gang.spans.filter((span) => span.work === work), ({ amounts, from, to }) => (amounts.get(view.resource) ?? 0) * (to - from)) / 3600;
  const facts = definitions([
    ["Waited", lasting(gang.waited)],
    ["Why", gang.reasons.length > 0 && el("div", { className: "reasons" }, reasonLines(gang))],
    ["Work", `${hoursText(hours("kept"))} kept, ${quantity(hours("lost"), view.resource)} lost`],
  ]);
  const history = simpleTable({
    name: `History of ${gang.name} ${run.letter}`,
    className: "history",
    items: historyOf(run, gang),
    first: 30,
    columns: [["Time", "text"], ["What happened", "text"]],
    cellsOf: ([time, text]) => [clock(time), text],
  });
  return [el("dl", {}, facts), history];
}

const runWithGang = (name) => runs.find((run) => run.gangsByName.has(name));

function gangDetails(name) {
  const gang = runWithGang(name).gangsByName.get(name);
  const asked = [counted(gang.tasks, "task"), amountText(gang.amounts), gang.within && `all in one ${gang.within}`];
  const facts = definitions([["Asks for", asked.filter(Boolean).join("; ")], ["User", gang.user], ["Priority", `${gang.priority}`]]);
  return [el("dl", {}, facts), ...runs.map((run) => el("div", {}, runHeading(run), storyOf(run, run.gangsByName.get(name))))];
}

function openGang(name) {
  view.gang = name;
  writeAddress();
  $("gang-name").textContent = name;
  $("gang-story").replaceChildren(...gangDetails(name));
  if (!$("gang").open) $("gang").showModal();
  $("gang-close").focus();
}

/** Highlights the open gang, and zooms to its life under every configuration. */
function showGangOnTimeline() {
  const name = view.gang;
  const having = runs.filter((run) => run.gangsByName.has(name));
  const end = highestOf(having, (run) => run.gangsByName.get(name).ended ?? END);
  $("gang").close();
  if (view.domain) choose("domain", "");
  choose("search", `"${name}"`);
  const timeline = timelineOf(having[0]);
  showOnTimeline(timeline, having[0].gangsByName.get(name).arrived, end);
}

/** A dialog does not print well, so on paper the open gang is a section. */
function showPrintedGang() {
  const isShown = isPrinting && $("gang").open;
  $("printed-gang").hidden = !isShown;
  $("printed-gang").replaceChildren(...(isShown ? [el("h2", {}, `Gang ${view.gang}`), ...gangDetails(view.gang)] : []));
}
