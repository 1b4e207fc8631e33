// Lost GPU-hours over time, as stacked bars.

import { byId, element, fill } from "./dom.js";
import { cost, counted, hours, minute } from "./format.js";

const [WIDTH, HEIGHT] = [1000, 100];

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// The least round number that is not below this one.
function roundUp(number) {
  const power = 10 ** Math.floor(Math.log10(number));
  return power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= number);
}

export function showChart({ total, bars }, whenEmpty) {
  const key = (look, number, words, title) =>
    element("li", { title }, element("i", look), element("b", "", number), ` ${words}`);
  fill(byId("lost"), [
    key("idle", hours(total.idleGpuHours), "idle", "All members' GPUs, from each failure until the work ran again"),
    key("redone", hours(total.redoneGpuHours), "redone at most", "The failed attempts' GPU time, of which checkpoints save some"),
    element("li", "", `from ${counted(total.failures, "failure")}`),
  ]);
  if (!total.failures) return fill(byId("chart"), [element("p", "remark", whenEmpty)]);

  const top = roundUp(Math.max(0.02, ...bars.map((bar) => bar.idleGpuHours + bar.redoneGpuHours)));
  const slot = WIDTH / bars.length;
  const drawn = bars.map((bar, index) => {
    const part = (look, from, height) =>
      shape("rect", { class: look, x: (index + 0.12) * slot, width: 0.76 * slot, y: HEIGHT - from - height, height });
    const [idle, redone] = [bar.idleGpuHours, bar.redoneGpuHours].map((lost) => lost && Math.max(1, (HEIGHT * lost) / top));
    return shape("g", {}, shape("title", {}, `From ${minute(new Date(bar.start))}: ${cost(bar)}`),
      part("slot", 0, HEIGHT), part("idle", 0, idle), part("redone", idle, redone));
  });
  const lines = [0, HEIGHT / 2, HEIGHT].map((y) => shape("line", { x1: 0, x2: WIDTH, y1: y, y2: y }));
  const labels = (look, texts) => element("div", look, ...texts.map((text) => element("span", "", text)));
  const starts = [0, Math.floor(bars.length / 2)].map((index) => minute(new Date(bars[index].start)));
  const view = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": cost(total) };
  fill(byId("chart"), [
    labels("y", [top, top / 2, 0].map(hours)), shape("svg", view, ...lines, ...drawn), labels("x", [...starts, "now"]),
  ]);
}
