"""Joins Incidents and failed pods into the dashboard's list of failures, and its chart."""

import heapq
import itertools
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Literal

import msgspec

from regang.api.incident import Incident
from regang.cli.views import failures
from regang.cli.views.failures import FailureView
from regang.cli.views.verdicts import View
from regang.cli.web.failed_pods import FailedPods
from regang.cli.web.fleet import Listed
from regang.cli.web.query import Query, facts
from regang.incidents import totals
from regang.incidents.counted import CountedPods
from regang.kube.meta import Key, timestamp

Period = Literal["24h", "7d", "30d"]

HOUR = 3600
# The seconds that each choice covers, and those of one bar.
PERIODS = {"24h": (24 * HOUR, HOUR), "7d": (168 * HOUR, 6 * HOUR), "30d": (720 * HOUR, 24 * HOUR)}
# A wait that goes on costs more with every second, but needs no new sum that often.
_SUM_EVERY = 10


class Chart(View):
    """The GPU time lost in a period, as `regang report` counts it."""

    total: totals.Period
    bars: list[totals.Period]


class History:
    """Follows Incidents and failed pods. Where both tell of a failure, the Incident is shown."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.pods = FailedPods(clock)
        self._clock = clock
        self._incidents: dict[Key, Incident] = {}
        self._losses: list[totals.Loss] | None = None
        self._summed_at = 0.0
        self._counted = CountedPods(())
        self._facts: dict[Key, dict[str, str]] = {}

    def on_incident(self, old: Incident | None, new: Incident | None) -> None:
        if old:
            del self._incidents[old.key]
            self._facts.pop(old.key, None)
        if new:
            self._incidents[new.key] = new
        self._losses = None

    def read(self, query: Query, period: Period, limit: int) -> tuple[Listed[FailureView], Chart]:
        """Returns the period's newest failures that match, and what all that match have cost."""
        now, (seconds, bar) = self._clock(), PERIODS[period]
        since = now - seconds
        losses = [loss for loss in self._all_losses(now) if loss.at >= since]
        first = timestamp(since)
        others = [view for view in self._unrecorded() if view.at >= first]
        if query:
            losses = [loss for loss in losses if query.matches(self._facts_of(loss))]
            others = [view for view in others if query.matches(_facts(view))]
        newest = itertools.chain(map(failures.of_loss, losses[: -limit - 1 : -1]), others)
        rows = heapq.nlargest(limit, newest, key=attrgetter("at"))
        # One bar that reaches back to 1970 holds the whole.
        (total,) = totals.over_time(losses, since, now, int(now) + 1)
        chart = Chart(total, totals.over_time(losses, since, now, bar))
        return Listed(list(map(msgspec.structs.replace, rows)), len(losses) + len(others)), chart

    def of_node(self, name: str) -> totals.NodeShare | None:
        """Returns the row of `regang report --since 30d` for the last machine with this name."""
        now = self._clock()
        own = (loss for loss in self._all_losses(now) if loss.incident.spec.node.name == name)
        recent = [loss for loss in own if loss.at >= now - PERIODS["30d"][0]]
        last = recent[-1].incident.spec.node.provider_id if recent else ""
        return next((each for each in totals.by_node(recent) if each.provider_id == last), None)

    def _all_losses(self, now: float) -> list[totals.Loss]:
        if self._losses is None or now - self._summed_at > _SUM_EVERY:
            self._losses, self._summed_at = totals.losses(self._incidents.values(), 0, now), now
            self._counted = CountedPods(self._incidents.values())
        return self._losses

    def _unrecorded(self) -> Iterator[FailureView]:
        return (seen.view for seen in self.pods.seen() if seen.first not in self._counted)

    def _facts_of(self, loss: totals.Loss) -> str:
        known = self._facts.setdefault(loss.incident.key, {})
        if (found := known.get(loss.failure.id)) is None:
            product = facts(product=loss.incident.spec.node.gpu_product)
            found = known[loss.failure.id] = _facts(failures.of_loss(loss)) + product
        return found


def _facts(view: FailureView) -> str:
    return facts(
        node=view.node,
        namespace=view.namespace,
        workflow=view.workflow,
        pod=view.pod,
        gang=view.gang,
        rule=view.rule,
        cause=view.cause,
        text=(view.summary, *(f"{view.namespace}/{name}" for name in (view.pod, view.workflow))),
    )
