// Polls the command for the state, and shows it. The command also applies the filter.

import { showChart } from "./chart.js";
import { byId, element, fill, setText } from "./dom.js";
import { count, counted, duration } from "./format.js";
import { showGrid } from "./grid.js";
import { showNode } from "./node.js";
import { failureRow, gangRow, listed, nodeRow, podRow, remark, reservationRow } from "./rows.js";

const POLL_MS = 500;
const PATIENCE_MS = 5000;
const PAGE = 25;
const PERIODS = { "24h": "24 hours", "7d": "7 days", "30d": "30 days" };

// The address keeps the choice, so that it survives a reload.
const saved = new URLSearchParams(location.hash.slice(1));
const choice = {
  filter: saved.get("filter") ?? "",
  node: saved.get("node") ?? "",
  period: Object.hasOwn(PERIODS, saved.get("period")) ? saved.get("period") : "7d",
  failures: PAGE,
};
let state, loaded, currentAt, wake, opener;

function showTotals({ fleet: { totals }, ...rest }) {
  const total = (label, number, aside, tone = "") => element("div", "", element("dt", "", label),
    element("dd", number ? tone : "", count(number), element("small", "", aside)));
  fill(byId("totals"), [
    total("Nodes", totals.nodes, `${count(totals.ready)} ready`),
    total("GPUs in use", totals.gpusInUse, `of ${count(totals.gpusUsable)} usable`),
    total("GPUs not usable", totals.gpus - totals.gpusUsable, `of ${count(totals.gpus)}`, "amber"),
    rest.reservations && total("GPUs reserved", rest.gpusReserved, ""),
    total("Quarantined", totals.quarantined, `${count(totals.suspect)} suspect`, "red"),
    total("Waiting gangs", rest.waitingGangs, `${count(rest.runningGangs)} running`),
  ]);
}

function show(status) {
  const { fleet, filtered, failures } = state;
  const list = (id, rows, toRow, whenEmpty, more) =>
    fill(byId(id), listed(rows, toRow, filtered ? "Nothing matches the filter." : whenEmpty, more));
  const period = PERIODS[choice.period];
  const allWell = status.outage !== "" || status.stale
    ? "No node is marked as bad, but that may be out of date." : "Every node is healthy.";
  setText("cluster", state.cluster);
  document.body.classList.toggle("filtered", filtered);
  showTotals(state);
  showGrid(fleet.pools, choice.node);
  setText("troubled-title", filtered ? counted(fleet.nodes.total, "matching node") : "Nodes that need a look");
  list("troubled", fleet.nodes, nodeRow, fleet.totals.nodes ? allWell : "The cluster has no nodes.");
  byId("pods-section").hidden = !fleet.pods?.total;
  list("pods", fleet.pods ?? {}, podRow);
  setText("gangs-title", filtered ? "Gangs" : "Waiting gangs");
  list("gangs", state.gangs, gangRow, "No gang is waiting.");
  if (state.reservations) list("reservations", state.reservations, reservationRow, "No room is reserved.");
  else fill(byId("reservations"), [remark("Reservations are not shown, since you may not read where regang is installed.")]);
  const none = (what) => (status.history && "The history is not complete.") || (filtered ? "Nothing matches the filter." : `No ${what} in the last ${period}.`);
  showChart(state.chart, none("incident"));
  setText("failure-count", failures.total ? `${count(failures.total)} in ${period}` : "");
  fill(byId("verdicts"), listed(failures, failureRow, none("failure is known"),
    failures.rows.length < 1000 && element("button", { id: "more" }, "Show more")));
  if (choice.node) showNode(choice.node, state.node, state.nodeFailures, state.nodeTotal);
  if (choice.node && !byId("node").open) byId("node").show();
}

function showStatus({ stale, outage, history }) {
  const age = currentAt === undefined ? "" : `The data is ${duration((Date.now() - currentAt) / 1000)} old.`;
  document.body.classList.toggle("live", !stale);
  byId("link").className = stale || outage ? "" : "good";
  setText("link", stale ? (age ? "Stale" : "Connecting") : outage ? "Controller down" : "Live");
  const notice = (tone, text) => text && element("li", tone, text);
  fill(byId("notices"), [
    notice(age ? "red" : "", stale && `${stale.replace(/\.$/, "")}. ${age}`),
    notice("red", outage && `${outage}. Failures are not recorded, and nodes' health is not kept up. Run regang doctor.`),
    notice("", outage === null && "You may not get regang's Lease, so this page cannot tell whether the controller runs."),
    notice("", history),
    notice("", state?.hint),
  ]);
}

async function get(path) {
  const reply = await fetch(path, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!reply.ok) throw new RangeError(await reply.text());
  return reply.json();
}

async function refresh() {
  const asked = String(new URLSearchParams(choice));
  let status;
  try {
    status = await get("status");
    if (status.age === null) return showStatus(status);
    const wanted = JSON.stringify([asked, { ...status, age: 0 }]);
    const fresh = wanted !== loaded && (await get(`state?${asked}`));
    currentAt = Date.now() - 1000 * status.age;
    if (!fresh || asked !== String(new URLSearchParams(choice))) return showStatus(status);
    [state, loaded] = [fresh, wanted];
  } catch (error) {
    const causes = { TimeoutError: "regang dashboard does not answer", RangeError: error.message };
    loaded = undefined;
    return showStatus({ stale: causes[error.name] ?? "regang dashboard has stopped" });
  }
  showStatus(status);
  show(status);
}

async function poll() {
  for (;;) {
    const pause = Promise.withResolvers();
    wake = pause.resolve;
    await refresh().catch(reportError);
    setTimeout(pause.resolve, state ? POLL_MS : POLL_MS / 5);
    await pause.promise;
  }
}

function choose(changes) {
  Object.assign(choice, changes);
  const { filter, node, period } = choice;
  const kept = Object.entries({ filter, node, period: period !== "7d" && period }).filter(([, value]) => value);
  history.replaceState(null, "", kept.length ? `#${new URLSearchParams(kept)}` : location.pathname);
  if (byId("filter").value !== filter) byId("filter").value = filter;
  for (const button of byId("periods").children) button.ariaPressed = button.value === period;
  wake?.();
}

function closeNode() {
  const hadFocus = byId("node").contains(document.activeElement);
  byId("node").close();
  if (hadFocus) opener?.focus({ preventScroll: true });
  choose({ node: "" });
}

function setTheme(theme) {
  document.documentElement.style.colorScheme = theme;
  setText("theme", theme === "dark" ? "Light theme" : "Dark theme");
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const followSystem = () => setTheme(localStorage.getItem("theme") ?? (prefersDark.matches ? "dark" : "light"));
prefersDark.addEventListener("change", followSystem);
byId("theme").addEventListener("click", () => {
  localStorage.setItem("theme", document.documentElement.style.colorScheme === "dark" ? "light" : "dark");
  followSystem();
});
byId("filter").addEventListener("input", ({ target }) => choose({ filter: target.value, failures: PAGE }));
byId("close").addEventListener("click", closeNode);
document.addEventListener("click", ({ target }) => {
  const { open, filter } = target.dataset;
  if (open && !byId("node").contains(target)) opener = target;
  if (open) choose({ node: open });
  else if (filter) choose({ filter, failures: PAGE });
  else if (target.id === "more") choose({ failures: Math.min(1000, choice.failures + 4 * PAGE) });
  else if (target.parentElement?.id === "periods") choose({ period: target.value, failures: PAGE });
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && choice.node) closeNode();
  else if (event.key === "/" && event.target !== byId("filter")) byId("filter").select();
  else return;
  event.preventDefault();
});

followSystem();
choose({});
poll();
