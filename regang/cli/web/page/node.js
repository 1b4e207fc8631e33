// The panel that tells all about one node.

import { byId, element, fill, setText } from "./dom.js";
import { clock, cost, counted, dotted } from "./format.js";
import { badge, failureRow, filterLink, listed, podRow, until } from "./rows.js";

const PROBED_FOR = { Quarantine: "before the quarantine's end", Report: "to check a report", UnclearFailures: "after unclear failures" };
const RESULTS = { Passed: "good", Failed: "quarantined" };

const event = (mark, title, at, text) => element("li", "",
  element("div", "", mark, element("b", "", title), element("small", "", clock(at))), text && element("p", "", text));
const strikeRow = (strike) => event(null, strike.rule, strike.at, strike.pod && `pod ${strike.pod}`);
const probeRow = (probe) => event(badge(RESULTS[probe.result] ?? "", probe.result),
  PROBED_FOR[probe.trigger], probe.endedAt, probe.message);
const totalRow = (total) => element("li", { id: "node-total" },
  total.repeatOffender && badge("quarantined", "Repeat offender"), " ",
  ...dotted(`At fault ${counted(total.faults, "time")}`, total.unconfirmedFaults && `${total.unconfirmedFaults} more unconfirmed`),
  element("p", "", `Its incidents: ${cost(total)}`));
const whole = (rows) => ({ rows, total: rows.length });
const part = (id, title, rows) => [element("h3", "", title), element("ul", { id, class: "rows" }, ...rows)];

export function showNode(name, detail, failures, total) {
  const more = filterLink(`node:${name}`, "Filter by this node");
  const history = part("node-failures", "Failures in 30 days",
    [total && totalRow(total), ...listed(failures, failureRow, "None.", more)]);
  setText("node-name", name);
  if (!detail) return fill(byId("node-facts"), [element("p", "remark", "The cluster no longer has this node."), ...history]);

  const { node, ticket } = detail;
  const facts = Object.entries({
    GPUs: node.gpus && `${node.gpusHealthy} of ${node.gpus} healthy, ${node.gpusUsable} usable, ${node.gpusInUse} in use`,
    Reserved: detail.reserved.join("; "),
    Product: node.product,
    Driver: ticket.driver,
    "Provider ID": ticket.providerId,
    "Instance type": ticket.instanceType,
    Zone: ticket.zone,
  }).filter(([, value]) => value);
  fill(byId("node-facts"), [
    element("p", "", badge(detail.look, detail.status.replaceAll(",", ", ")), " ", ...dotted(node.reason, until(node))),
    element("dl", "", ...facts.flatMap(([label, value]) => [element("dt", "", label), element("dd", "", value)])),
    ...part("node-strikes", "Strikes", listed(whole(node.strikes.toReversed()), strikeRow, "None.")),
    ...part("node-probes", "Probes", listed(whole(node.probes.toReversed()), probeRow, "None.")),
    ...part("node-pods", detail.pods.length ? counted(detail.pods.length, "pod") : "Pods",
      listed(whole(detail.pods), (pod) => podRow({ ...pod, node: "" }), "None.")),
    ...history,
  ]);
}
