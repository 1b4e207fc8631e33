// The fleet as a grid of cells. It is one stop for Tab, and the arrow keys move within it.

import { byId, element, setText } from "./dom.js";
import { counted } from "./format.js";

// The most nodes for which each size of cell and gap, in pixels, keeps the fleet on one screen.
const SIZES = [[100, 30, 6], [300, 20, 4], [1200, 14, 3], [2500, 10, 2], [4000, 8, 2], [Infinity, 7, 1]];
const HINT = "Click a node for its pods and history, or use the arrow keys and Enter.";

const byName = new Intl.Collator("en", { numeric: true }).compare;
const fleet = byId("fleet");
const cells = new Map();
let layout, tabStop, pointed;

export function showGrid(pools, chosen) {
  const hadFocus = fleet.contains(document.activeElement);
  const shape = JSON.stringify(pools.map(([name, nodes]) => [name, nodes.map(([node]) => node)]));
  if (shape !== layout) layOut(pools);
  layout = shape;
  for (const [name, look, summary] of pools.flatMap(([, nodes]) => nodes)) {
    const cell = cells.get(name);
    const className = name === chosen ? `${look} chosen` : look;
    if (cell.className !== className) cell.className = className;
    if (cell.ariaLabel !== summary) cell.ariaLabel = summary;
  }
  const same = cells.get(tabStop?.dataset.node);
  setTabStop(same && (hadFocus || matches(same)) ? same : fleet.querySelector("i:not(.dimmed)") ?? same);
  if (hadFocus) tabStop?.focus({ preventScroll: true });
  showPicked();
}

const matches = (cell) => !cell.classList.contains("dimmed");

function layOut(pools) {
  const size = pools.reduce((total, [, nodes]) => total + nodes.length, 0);
  const [, side, gap] = SIZES.find(([most]) => size <= most);
  fleet.style.setProperty("--cell", `${side}px`);
  fleet.style.setProperty("--gap", `${gap}px`);
  cells.clear();
  fleet.replaceChildren(...pools.flatMap(([name, nodes]) => {
    const grid = element("div", "grid");
    for (const node of nodes.map(([each]) => each).sort(byName)) {
      const attributes = { role: "button", tabindex: "-1", "data-node": node, "data-open": node };
      cells.set(node, grid.appendChild(element("i", attributes)));
    }
    return [element("h3", "", name, element("span", "", counted(nodes.length, "node"))), grid];
  }));
}

function setTabStop(cell) {
  if (cell === tabStop) return;
  tabStop?.setAttribute("tabindex", "-1");
  cell?.setAttribute("tabindex", "0");
  tabStop = cell;
}

function showPicked() {
  const cell = cells.get(pointed) ?? (document.activeElement === tabStop ? tabStop : null);
  setText("picked", cell?.ariaLabel ?? (cells.size ? HINT : "The cluster has no nodes."));
}

// Left and right skip the nodes that the filter has dimmed.
function neighbour(from, key) {
  const all = [...cells.values()];
  const [before, after] = [all.slice(0, all.indexOf(from)).reverse(), all.slice(all.indexOf(from) + 1)];
  const inNextRow = (others) => {
    const top = others.find((cell) => cell.offsetTop !== from.offsetTop)?.offsetTop;
    const distance = (cell) => Math.abs(cell.offsetLeft - from.offsetLeft);
    return others.filter((cell) => cell.offsetTop === top).sort((a, b) => distance(a) - distance(b))[0];
  };
  const moves = {
    ArrowLeft: () => before.find(matches),
    ArrowRight: () => after.find(matches),
    ArrowUp: () => inNextRow(before),
    ArrowDown: () => inNextRow(after),
    Home: () => all.find(matches),
    End: () => all.findLast(matches),
  };
  return key in moves ? moves[key]() ?? from : null;
}

fleet.addEventListener("keydown", (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  const next = neighbour(event.target, event.key);
  if (next) next.focus();
  else if (["Enter", " "].includes(event.key)) event.target.click();
  else return;
  event.preventDefault();
});
fleet.addEventListener("focusin", ({ target }) => {
  pointed = undefined;
  setTabStop(target);
  showPicked();
});
for (const kind of ["pointerover", "pointerleave"]) {
  fleet.addEventListener(kind, ({ target }) => {
    pointed = target.dataset.node;
    showPicked();
  });
}
