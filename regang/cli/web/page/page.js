// Whatever comes from the cluster goes in as text nodes, never as markup.

const POLL_MS = 1000;
const MAX_TROUBLED = 100;
const MAX_POOLS = 12;
const PURPOSES = { Retry: "to restart", Waiting: "to start" };
const LOOKS = ["quarantined", "suspect", "away"];
// The most nodes for which each size of cell and gap, in pixels, keeps the fleet on one screen.
const SIZES = [[100, 34, 6], [400, 22, 4], [1200, 15, 3], [2500, 11, 2], [4000, 8, 2], [Infinity, 7, 2]];

const byId = (id) => document.getElementById(id);
const byName = new Intl.Collator("en", { numeric: true }).compare;
const count = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);

const cells = new Map();
let state, reserved, version, layout, chosen, pointed;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

// Leaves alone what has not changed, so that a selection and a scroll position survive.
function fill(id, children) {
  const old = byId(id).children;
  if (old.length !== children.length) byId(id).replaceChildren(...children);
  else children.forEach((child, index) => child.isEqualNode(old[index]) || old[index].replaceWith(child));
}

function duration(milliseconds) {
  const minutes = Math.max(0, Math.floor(milliseconds / 60000));
  if (minutes < 1) return "<1 min";
  if (minutes < 120) return `${minutes} min`;
  return minutes < 2880 ? `${Math.floor(minutes / 60)} h` : `${Math.floor(minutes / 1440)} d`;
}

const since = (stamp) => duration(Date.now() - Date.parse(stamp));
const left = (stamp) => `${duration(Date.parse(stamp) - Date.now())} left`;

function wanted(...texts) {
  const words = byId("filter").value.trim().toLowerCase();
  return texts.some((text) => text.toLowerCase().includes(words));
}

function look(node) {
  if (node.health !== "Healthy") return node.health.toLowerCase();
  if (!node.ready || node.cordoned) return "away";
  if (!node.gpus) return "plain";
  if (node.gpusInUse >= node.gpusHealthy && node.gpusInUse) return "use-4";
  return `use-${Math.ceil((3 * node.gpusInUse) / (node.gpusHealthy || 1))}`;
}

function status(node) {
  if (node.health !== "Healthy") return node.health;
  if (!node.ready) return "Not ready";
  return node.cordoned ? "Cordoned" : node.reason ? "Degraded" : "Healthy";
}

const holder = (reservation) => `${reservation.namespace}/${reservation.gang}`;
const reservedOn = (node) => reserved.get(node.name) ?? [];

function reservationsByNode() {
  const places = (state.reservations ?? []).flatMap((reservation) =>
    Object.entries(reservation.nodes).map(([node, gpus]) => ({ node, gpus, reservation })));
  return Map.groupBy(places, (place) => place.node);
}

const wantedNode = (node) => wanted(node.name, node.product, node.reason, status(node),
  ...reservedOn(node).map((place) => holder(place.reservation)));

function showTotals() {
  const { nodes } = state;
  const total = (label, number, aside, tone = "") =>
    element("div", "", element("dt", "", label),
      element("dd", number ? tone : "", count(number), element("small", "", aside)));
  const having = (health) => nodes.filter((node) => node.health === health);
  const out = having("Quarantined");
  fill("totals", [
    total("Nodes", nodes.length, `${count(nodes.filter((node) => node.ready).length)} ready`),
    total("GPUs in use", sum(nodes, (n) => n.gpusInUse), `of ${count(sum(nodes, (n) => n.gpusHealthy))}`),
    ...(state.reservations ? [total("GPUs reserved", sum(state.reservations, (each) => each.gpus),
      `for ${counted(state.reservations.length, "gang")}`)] : []),
    total("Quarantined", out.length, counted(sum(out, (node) => node.gpus), "GPU"), "red"),
    total("Suspect", having("Suspect").length, "used last", "amber"),
    total("Waiting gangs", state.waitingGangs, `${count(state.runningGangs)} running`),
  ]);
}

function pools() {
  const kind = (node) => (node.gpus ? node.product || "GPU nodes" : "Without GPUs");
  const bySize = [...Map.groupBy(state.nodes, kind)].sort(
    ([a, first], [b, second]) => !first[0].gpus - !second[0].gpus || second.length - first.length || byName(a, b));
  const rest = bySize.splice(MAX_POOLS).flatMap(([, nodes]) => nodes);
  return rest.length ? [...bySize, ["Other kinds", rest]] : bySize;
}

function layOut(groups) {
  const [, cell, gap] = SIZES.find(([most]) => state.nodes.length <= most);
  byId("fleet").style.setProperty("--cell", `${cell}px`);
  byId("fleet").style.setProperty("--gap", `${gap}px`);
  cells.clear();
  byId("fleet").replaceChildren(...groups.flatMap(([name, nodes]) => {
    const grid = element("div", "grid");
    for (const node of nodes.map((each) => each.name).sort(byName)) {
      cells.set(node, grid.appendChild(element("i", "")));
      cells.get(node).dataset.node = node;
    }
    return [element("h3", "", name, element("span", "", counted(nodes.length, "node"))), grid];
  }));
}

function showFleet() {
  const groups = pools();
  const shape = JSON.stringify(groups.map(([name, nodes]) => [name, nodes.map((node) => node.name)]));
  if (shape !== layout) layOut(groups);
  layout = shape;
  for (const node of state.nodes) {
    const classes = [look(node), reserved.has(node.name) && "reserved",
      !wantedNode(node) && "dimmed", node.name === chosen && "chosen"];
    const className = classes.filter(Boolean).join(" ");
    if (cells.get(node.name).className !== className) cells.get(node.name).className = className;
  }
}

function showPicked() {
  const node = state.nodes.find((each) => each.name === (pointed ?? chosen));
  const facts = node && [
    node.name,
    status(node),
    node.gpus && `${node.gpusInUse} of ${counted(node.gpusHealthy, "GPU")} in use`,
    ...reservedOn(node).map(({ gpus, reservation }) =>
      `${gpus ? counted(gpus, "GPU") : "room"} reserved for ${holder(reservation)} ` +
      `${PURPOSES[reservation.purpose]}, until ${reservation.until}`),
    node.strikes.length && counted(node.strikes.length, "strike"),
    node.reason,
  ];
  const hint = state.nodes.length ? "Point at a node to see more." : "The cluster has no nodes.";
  const text = facts ? facts.filter(Boolean).join(" · ") : hint;
  if (byId("picked").textContent !== text) byId("picked").textContent = text;
}

function row(tone, badge, title, aside, text) {
  const head = [element("span", `badge ${tone}`, badge), element("b", "", title), element("small", "", aside)];
  head[1].title = title;
  return element("li", "", element("div", "", ...head), ...(text ? [element("p", "", text)] : []));
}

function showRows(id, rows, unlisted, whenEmpty) {
  const empty = byId("filter").value.trim() ? "Nothing matches the filter." : whenEmpty;
  const remark = unlisted > 0 ? `and ${count(unlisted)} more` : rows.length ? "" : empty;
  fill(id, remark ? [...rows, element("li", "remark", remark)] : rows);
}

function showTroubled() {
  const rank = (node) => (LOOKS.includes(look(node)) ? LOOKS.indexOf(look(node)) : LOOKS.length);
  const nodes = state.nodes
    .filter((node) => status(node) !== "Healthy" && wantedNode(node))
    .sort((a, b) => rank(a) - rank(b) || byName(a.name, b.name));
  const rows = nodes.slice(0, MAX_TROUBLED).map((node) => {
    const aside = [node.strikes.length && counted(node.strikes.length, "strike"),
      node.held ? "until released" : node.until && left(node.until)];
    return row(look(node), status(node), node.name, aside.filter(Boolean).join(" · "), node.reason);
  });
  showRows("troubled", rows, nodes.length - rows.length, "Every node is healthy.");
}

function showGangs() {
  const rows = state.gangs
    .filter((gang) => wanted(`${gang.namespace}/${gang.name}`, gang.workflow, gang.reason))
    .map((gang) => row("waiting", `${gang.placed}/${gang.size} placed`, `${gang.namespace}/${gang.name}`,
      `${counted(gang.gpus, "GPU")} · ${since(gang.createdAt)}`, gang.reason));
  showRows("gangs", rows, state.waitingGangs - state.gangs.length, "No gang is waiting.");
}

function showReservations() {
  const rows = (state.reservations ?? [])
    .filter((each) => wanted(holder(each), each.workflow, ...Object.keys(each.nodes)))
    .map((each) => row("reserved", PURPOSES[each.purpose], holder(each), left(each.until), each.summary));
  const unknown = "Reservations are not shown, since you may not read where regang is installed.";
  showRows("reservations", rows, 0, state.reservations ? "No room is reserved." : unknown);
}

function showVerdicts() {
  const rows = state.failures
    .filter(({ namespace, pod, node, verdict }) => wanted(`${namespace}/${pod}`, node, verdict.rule, verdict.cause))
    .map(({ namespace, pod, at, verdict }) => row(verdict.cause, verdict.cause, `${namespace}/${pod}`,
      `${verdict.rule} · ${since(at)}`, verdict.summary));
  showRows("verdicts", rows, 0, "No pod has failed.");
}

function show() {
  if (!state) return;
  byId("cluster").textContent = state.cluster;
  reserved = reservationsByNode();
  const parts = [showTotals, showFleet, showPicked, showTroubled, showGangs, showReservations, showVerdicts];
  for (const part of parts) part();
}

async function poll() {
  let trouble = "";
  try {
    const reply = await fetch("state", { headers: version ? { "If-None-Match": version } : {} });
    if (reply.ok) [state, version] = [await reply.json(), reply.headers.get("ETag")];
    else if (reply.status !== 304) trouble = await reply.text();
  } catch {
    trouble = "regang dashboard has stopped";
  }
  document.body.classList.toggle("live", !trouble);
  if (byId("link").textContent !== (trouble || "Live")) byId("link").textContent = trouble || "Live";
  setTimeout(poll, POLL_MS);
  show();
}

byId("filter").addEventListener("input", show);
byId("fleet").addEventListener("click", ({ target }) => {
  chosen = target.dataset.node === chosen ? undefined : target.dataset.node;
  show();
});
for (const kind of ["pointerover", "pointerleave"]) {
  byId("fleet").addEventListener(kind, ({ target }) => {
    pointed = target.dataset.node;
    if (state) showPicked();
  });
}
poll();
