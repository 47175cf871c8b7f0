
// Refreshes the page once a second, and says so wherever it is scrolled when the figures are not live.

const [PERIOD_MS, LONGEST_REST_MS, STALE_MS] = [1000, 2000, 4000];
/** A busy server is left alone for so many times what its answers took. */
const REST_FACTOR = 2;

const gangPager = new Pager($("gang-pager"), 15, refresh);
const queuePager = new Pager($("queue-pager"), 50, refresh);

/** When the figures on the page were asked for, and why the latest try failed, if it did. */
const freshness = { askedAt: null, failure: null };

/** Lets the browser handle input between two steps of a refresh. */
const breathe = () => new Promise((resume) => setTimeout(resume));

function setNotice(id, text) {
  $(id).hidden = !text;
  patch($(id), text);
}

async function load() {
  const { partitions, trouble } = await read("dashboard/site");
  setNotice("trouble", trouble && `The scheduler is in trouble: ${trouble}.`);
  const partition = chosen("partition") || (partitions.includes("default") ? "default" : partitions[0]);
  setOptions($("partition"), partitions, partition);
  $("partitions").hidden = partitions.length < 2 && !chosen("partition");

  const query = { partition, search: chosen("search") };
  const [nodes, gangs, queues, timeline, details] = await Promise.all([
    read("dashboard/map", { ...query, resource: chosen("resource") }),
    gangPager.read("v1/gangs", { ...query, state: chosenState() === "all" ? "" : chosenState() }),
    queuePager.read("v1/queues", query),
    read("dashboard/timeline", query),
    readDetails(partition),
  ]);
  await breathe();
  const racks = racksOf(nodes);
  await breathe();
  schedulerTime = nodes.now;
  Object.assign(map, { data: nodes, racks });
  $("body").hidden = false;
  $("sign-in").hidden = true;
  $("sign-out").hidden = !hasToken();
  // The panel takes width from the map. It follows the address, which may have changed since the request.
  if (!isShown(chosenDetails())) showDetails(chosenDetails());
  redrawMap();
  await breathe();
  setOptions($("resource"), nodes.resources, nodes.resource);
  $("resources").hidden = !nodes.resources.length;
  showSummary(nodes, gangs);
  showDomains();
  showFoundNodes();
  showGangs(gangs);
  gangPager.show(gangs);
  showTimeline(timeline);
  showQueues(queues);
  queuePager.show(queues);
  if (isShown(details)) showDetails(details);
  refreshUsage(partition);
}

function showFreshness() {
  const { askedAt, failure } = freshness;
  const age = askedAt === null ? 0 : Date.now() - askedAt;
  const isStale = $("sign-in").hidden && (failure !== null || age > STALE_MS || !$("live").checked);
  // A screen reader should not announce each second of the age.
  const figures = el("span", { ariaLive: "off" }, askedAt === null ? "There are no figures yet" : `These figures are ${duration(Math.round(age / 1000))} old`);
  const cause = failure ?? "the server has not answered yet";
  const notice = $("live").checked ? ["Not live. ", figures, `: ${cause}. Trying again.`] : ["Paused. ", figures, "."];
  setNotice("stale", isStale ? notice : null);
  document.body.classList.toggle("is-stale", isStale && $("live").checked);
}

function askForToken(trouble) {
  forgetToken();
  patch($("token-trouble"), trouble);
  $("body").hidden = $("sign-out").hidden = true;
  $("sign-in").hidden = false;
  $("token").focus();
  $("token").select();
}

let [timer, isLoading, isOutdated] = [0, false, false];

async function refresh() {
  clearTimeout(timer);
  isOutdated = isLoading;
  if (isLoading) return;
  isLoading = true;
  const askedAt = Date.now();
  let isTimeout = false;
  try {
    await load();
    Object.assign(freshness, { askedAt, failure: null });
  } catch (error) {
    freshness.failure = error.message;
    isTimeout = error.isTimeout;
    if (error.status === 401) askForToken(hasToken() ? "The server does not know that token." : null);
  }
  isLoading = false;
  showFreshness();

  const took = Date.now() - askedAt;
  patience.ms = Math.min(LONGEST_PATIENCE_MS, Math.max(SHORTEST_PATIENCE_MS, 2 * took));
  if (!$("sign-in").hidden) return;
  const goesOn = $("live").checked && !document.hidden;
  // After a stall the figures are old already, so there is no rest.
  const isBehind = isTimeout || took > STALE_MS;
  if (isOutdated || (goesOn && isBehind)) return refresh();
  if (goesOn) timer = setTimeout(refresh, Math.max(PERIOD_MS - took, Math.min(LONGEST_REST_MS, REST_FACTOR * took)));
}

/** The keys of the address that decide what the lists hold. */
let listed = "";

function followAddress() {
  if ($("search").value !== chosen("search")) $("search").value = chosen("search");
  $("state").value = chosenState();
  $("color").value = chosen("color");
  $("period").value = chosen("period");
  const panel = PANELS.find(chosen);
  document.title = panel ? `${chosen(panel)} · posse` : "posse";
  // The panel opens and closes at once, even while the server does not answer.
  if (!$("body").hidden && !isShown(chosenDetails())) {
    showDetails(chosenDetails());
    redrawMap();
  }
  const toList = JSON.stringify(["partition", "search", "state", "level"].map(chosen));
  if (toList !== listed) [gangPager, queuePager, domainPager, foundPager].forEach((pager) => pager.reset());
  listed = toList;
  refresh();
}

for (const key of ["state", "color", "period", "resource", "level"]) $(key).onchange = () => choose({ [key]: $(key).value });
$("partition").onchange = () => choose({ ...NO_PANEL, partition: $("partition").value });
$("search").oninput = () => choose({ search: $("search").value });
$("live").onchange = document.onvisibilitychange = refresh;
$("token-form").onsubmit = (event) => {
  event.preventDefault();
  if (!keepToken($("token").value)) return askForToken("A token has only ASCII letters, digits and signs. Copy it again.");
  $("token").value = "";
  refresh();
};
$("sign-out").onclick = () => {
  forgetToken();
  // Nothing that was read with the token stays in the page.
  location.reload();
};
document.onkeydown = (event) => {
  const isTyping = ["search", "password"].includes(event.target.type);
  if (event.key === "Escape" && !isTyping && PANELS.some(chosen)) location.assign(addressWith(NO_PANEL));
  if (event.key !== "/" || isTyping) return;
  event.preventDefault();
  $("search").focus();
};
onhashchange = followAddress;
setInterval(showFreshness, 500);
followAddress();
