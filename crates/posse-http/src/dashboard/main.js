
// Reads the routes, once a second or as often as the server can spare.

const BASE = location.origin + location.pathname.replace(/\/?$/, "/");
const [PERIOD_MS, REST_FACTOR, TIMEOUT_MS] = [1000, 4, 30000];
let serverTime = 0;

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function quantity(text = "0") {
  const [, digits, unit] = /^([\d.]+)(.*)$/.exec(text) ?? [0, 0, ""];
  return unit === "m" ? digits / 1000 : digits * 1024 ** BINARY_UNITS.indexOf(unit);
}

async function read(path, query = { partition: $("partition").value }) {
  const token = sessionStorage.getItem("posse-token");
  const url = `${BASE}${path}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`;
  const options = { headers: token ? { authorization: `Bearer ${token}` } : {}, signal: AbortSignal.timeout(TIMEOUT_MS) };
  const response = await fetch(url, options).catch(() => Promise.reject(new Error("the server does not answer")));
  serverTime = (Date.parse(response.headers.get("date")) || Date.now()) / 1000;
  const body = await response.json().catch(() => ({ detail: `the server answered ${response.status}` }));
  if (!response.ok) throw Object.assign(new Error(body.detail), { status: response.status });
  return body;
}

function setOptions(select, values, chosen = select.value) {
  if ([...select.options].map(({ value }) => value).join("\n") !== values.join("\n")) {
    select.replaceChildren(...values.map((value) => el("option", { value }, value)));
    if (values.includes(chosen)) select.value = chosen;
  }
}

function pager(box, limit) {
  const [cursors, place] = [[], el("span", { className: "faint" })];
  let next = null;
  const back = el("button", { onclick: () => refresh(cursors.pop()) }, "Previous");
  const on = el("button", { onclick: () => next !== cursors.at(-1) && refresh(cursors.push(next)) }, "Next");
  box.append(place, " ", back, " ", on);
  return {
    reset: () => cursors.splice(0),
    query: () => ({ limit, after: cursors.at(-1) }),
    show(page) {
      next = page.next;
      [back.disabled, on.disabled] = [!cursors.length, next === null];
      back.hidden = on.hidden = back.disabled && on.disabled;
      const before = cursors.length * limit;
      setText(place, back.hidden ? "" : `${amount(before + 1)}–${amount(before + page.items.length)} of ${amount(page.total)}`);
    },
  };
}

const [gangPager, queuePager] = [pager($("gang-pager"), 15), pager($("queue-pager"), 50)];

async function load() {
  const partitions = await read("v1/partitions", {});
  setOptions($("partition"), partitions, $("partition").value || "default");
  $("partitions").hidden = partitions.length < 2;
  const query = { partition: $("partition").value, search: $("search").value.trim() };
  const [nodes, gangs, queues, node] = await Promise.all([
    read("dashboard/map", { ...query, resource: $("resource").value }),
    read("v1/gangs", { ...query, ...gangPager.query(), state: $("state").value }),
    read("v1/queues", { ...query, ...queuePager.query() }),
    map.opened && read(`v1/nodes/${encodeURIComponent(map.opened)}`).catch(() => null),
  ]);
  [$("main").hidden, $("sign-in").hidden] = [false, true];
  setOptions($("resource"), nodes.resources, nodes.resource);
  $("resources").hidden = !nodes.resources.length;
  const [capacity, used] = [nodes.capacity, nodes.used].map(quantity);
  showMap(nodes);
  showNode(node);
  showQueues(queues, nodes.resource, capacity);
  showGangs(gangs, serverTime);
  gangPager.show(gangs);
  queuePager.show(queues);
  const { running = 0, pending = 0, admitted = 0 } = gangs.states;
  const use = capacity ? `${amount(used)} of ${amount(capacity)} ${nodes.resource} in use` : null;
  setText($("summary"), [count(map.cells.length, "node"), use, `${count(running, "gang")} running, ${amount(pending + admitted)} waiting`].filter(Boolean).join(" · "));
  await refreshOpenGangs(serverTime);
}

function showTrouble({ status, message }) {
  if (status === 400) [gangPager, queuePager].forEach((list) => list.reset());
  if (status !== 401) return setText($("trouble"), `Not up to date: ${message}.`);
  setText($("trouble"), sessionStorage.getItem("posse-token") ? "That is not the server's token." : "");
  [$("main").hidden, $("sign-in").hidden] = [true, false];
  $("token").focus();
}

let [timer, isLoading, isOutdated] = [0, false, false];

async function refresh() {
  clearTimeout(timer);
  isOutdated = isLoading;
  if (isLoading) return;
  const began = performance.now();
  isLoading = true;
  await load().then(() => setText($("trouble"), ""), showTrouble);
  isLoading = false;
  if (isOutdated) return refresh();
  const goesOn = $("live").checked && !document.hidden && $("sign-in").hidden;
  if (goesOn) timer = setTimeout(refresh, Math.max(PERIOD_MS, REST_FACTOR * (performance.now() - began)));
}

$("search").oninput = $("state").onchange = $("partition").onchange = () => refresh([gangPager, queuePager].map((list) => list.reset()));
$("resource").onchange = $("live").onchange = document.onvisibilitychange = refresh;
$("token-form").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("posse-token", $("token").value.trim());
  refresh();
};
document.onkeydown = (event) => {
  if (event.key !== "/" || ["search", "password"].includes(event.target.type)) return;
  event.preventDefault();
  $("search").focus();
};
refresh();
