// The rows of the page's lists.

import { element } from "./dom.js";
import { clock, count, counted, dotted, duration, hours } from "./format.js";

const RECOVERIES = {
  Waiting: ["waiting", "Waiting for a retry"],
  NotRetried: ["", "Not retried"],
  Restarted: ["reserved", "Retry running"],
  Succeeded: ["good", "Retry succeeded"],
  FailedAgain: ["quarantined", "Retry failed"],
};
const PHASES = { Running: "good", Succeeded: "good", Failed: "quarantined", Error: "quarantined" };
const PURPOSES = { Retry: "to restart", Waiting: "to start" };

export const badge = (tone, text) => element("span", `badge ${tone}`, text);
export const remark = (...text) => element("li", "remark", ...text);
export const filterLink = (filter, text) => element("button", { class: "link", "data-filter": filter, title: `Filter by ${filter}` }, text);
const nodeLink = (name) => name && element("button", { class: "link", "data-open": name }, name);
export const workflowLink = ({ namespace, workflow }) =>
  workflow && filterLink(`namespace:${namespace} workflow:${workflow}`, `${namespace}/${workflow}`);
const labelled = (label, part) => part && element("span", "", `${label} `, part);

function row(key, mark, title, aside, ...lines) {
  const head = element("div", "", mark, element("b", "", ...title), element("small", "", ...aside));
  const texts = lines.filter((line) => line.some(Boolean)).map((line) => element("p", "", ...line));
  return element("li", { "data-key": key }, head, ...texts);
}

export const until = (node) => (node.held ? "until released" : labelled("until", clock(node.until)));

export const nodeRow = ({ status, look, node }) =>
  row(node.name, badge(look, status.replaceAll(",", ", ")), [nodeLink(node.name)],
    dotted(node.gpus && `${node.gpusInUse} of ${counted(node.gpus, "GPU")} in use`,
      node.strikes.length && counted(node.strikes.length, "strike"), until(node)),
    [node.reason]);

export const podRow = (pod) =>
  row(`${pod.namespace}/${pod.name}`, badge(pod.phase === "Running" ? "good" : "", pod.phase),
    [`${pod.namespace}/${pod.name}`], dotted(pod.gpus && counted(pod.gpus, "GPU"), clock(pod.since)),
    dotted(labelled("workflow", workflowLink(pod)), labelled("node", nodeLink(pod.node))));

export const gangRow = (gang) =>
  row(`${gang.namespace}/${gang.workflow}/${gang.name}/${gang.createdAt}`,
    badge(PHASES[gang.phase] ?? "waiting", gang.phase), [`${gang.namespace}/${gang.name}`],
    dotted(`${gang.placed}/${gang.size} placed`, counted(gang.gpus, "GPU"), labelled("since", clock(gang.createdAt))),
    dotted(labelled("workflow", workflowLink(gang)), labelled("step", gang.step)), [gang.reason]);

export const reservationRow = (each) =>
  row(each.name, badge("reserved", PURPOSES[each.purpose]), [`${each.namespace}/${each.gang}`],
    [labelled("until", clock(each.until))], [each.summary.replace(/, until \S+$/, "")]);

export function failureRow(failure) {
  const { namespace, gang, pod, members, step, attempt, recovery, secondsToRecover, idleGpuHours } = failure;
  const title = dotted(workflowLink(failure) || `${namespace}/${gang || pod}`, step);
  const cost = dotted(...[
    labelled("attempt", failure.workflow && String(attempt)),
    gang && `gang of ${count(members)}`,
    failure.gpus && counted(failure.gpus, "GPU"),
    secondsToRecover !== null && `restarted in ${duration(secondsToRecover)}`,
    idleGpuHours >= 0.005 && `${hours(idleGpuHours)} GPU-hours idle`,
  ].map((part) => part && element("span", "", part)));
  const where = dotted(filterLink(`rule:${failure.rule}`, failure.rule),
    labelled("node", nodeLink(failure.node)), labelled("pod", pod));
  return row(`${namespace}/${failure.id}`, badge(failure.cause, failure.cause), title, [clock(failure.at)],
    [failure.summary && element("span", "summary", failure.summary)], where,
    [recovery && badge(...RECOVERIES[recovery]), " ", element("span", "cost", ...cost)]);
}

// The rows of a list, or `whenEmpty`. A list that is cut says so, with `more` after it.
export function listed({ rows, total }, toRow, whenEmpty, more) {
  if (!total) return [remark(whenEmpty)];
  const unlisted = total - rows.length;
  return [...rows.map(toRow), unlisted > 0 && remark(`and ${count(unlisted)} more `, more)];
}
