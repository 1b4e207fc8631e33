"""Decides which gangs and pods may use a namespace's quotas now. Pure.

Gangs are admitted whole, the longest waiting first. A waiting gang keeps nothing from others for
as long as the pods that came before it leave it too little. After that, the room that comes free
is kept for it, so later arrivals cannot starve it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from regang_controller.services.quota.claims import Claim, Claimant, Claims, State
from regang_controller.services.quota.usage import Usage, describe

# How long a claim lasts after its gang has asked. Argo asks again every 10 s by default.
LIFETIME = 120.0
_RENEW_AFTER = 30.0
# These two bound the size of the stored claims, and the work for one pod.
_LONGEST_QUEUE = 200
_WAITERS_SERVED = 16
# With these words in a 403, Argo asks again and spends no retry. Without them the step is Error.
_TRY_AGAIN = "exceeded quota"


class Charge(NamedTuple):
    """What one existing pod costs."""

    gang: str | None
    """The key of their gang's claim, unless they are in no gang or have finished."""
    created: float
    usage: Usage
    member: str | None = None
    """Which member of the gang it is, unless it has been told to stop."""
    agent_of: str | None = None
    """The uid of the workflow, if this is its agent pod, which lasts as long as it does."""


class Asker(NamedTuple):
    """Says who wants room. Any field may be empty."""

    gang: str | None = None
    workflow_uid: str = ""
    node_name: str = ""


class Ledger:
    """A namespace's limits, and what its pods use of them."""

    def __init__(self, hard: Mapping[str, int], charges: Iterable[Charge]) -> None:
        self.hard = hard
        self.charges = list(charges)
        self.used: Usage = Counter()
        self.by_gang: defaultdict[str | None, Usage] = defaultdict(Counter)
        for charge in self.charges:
            self.used.update(charge.usage)
            self.by_gang[charge.gang].update(charge.usage)

    def excess(self, wanted: Usage, taken: Usage) -> list[str]:
        """Returns the limits that `wanted` would pass, on top of `taken`."""
        limited = (key for key in sorted(wanted) if key in self.hard)
        return [key for key in limited if taken[key] + wanted[key] > self.hard[key]]


@dataclass(frozen=True)
class Queue:
    """A namespace's claims at one moment."""

    ledger: Ledger
    claims: Claims
    now: float
    period: float | None
    """How long room is first kept for a waiting gang. None if the policy keeps no room."""

    def admit_gang(
        self, key: str, claimant: Claimant, seen: Mapping[str, Usage]
    ) -> tuple[Claim | None, str | None]:
        """Returns the gang's claim as it is to be stored, and why it must wait, if it must."""
        old = self.claims.get(key)
        claim = old or Claim(claimant=claimant, state=State.WAITING, since=self.now)
        if claim.claimant.size != claimant.size:
            claim = replace(claim, shapes=(), members={})
        if not claim.claimant.is_same_attempt(claimant):
            claim = replace(claim, claimant=claimant)
        existing = {c.member: c.usage for c in self.ledger.charges if c.gang == key and c.member}
        claim = claim.with_members(seen).with_members(existing)
        if not claim.need and not old:
            return None, None

        # A gang that was admitted need not queue again, unless it turns out to need more.
        has_share = old is not None and old.state != State.WAITING and claim.need <= old.need
        refusal = self._why_not(key, claim, after=None if has_share else claim.since)
        claim = replace(claim, state=State.WAITING if refusal else State.ADMITTED)
        if refusal is None:
            # Only progress renews a share. A restart keeps what is left of its time.
            expires = max(self.now + LIFETIME, claim.expires or 0)
            return (claim if claim == old else replace(claim, expires=expires)), None

        if (
            not old
            and sum(c.state == State.WAITING for c in self.claims.values()) >= _LONGEST_QUEUE
        ):
            return None, f"{_TRY_AGAIN}: {refusal}"
        if claim != old or (claim.expires or 0) - self.now < LIFETIME - _RENEW_AFTER:
            claim = replace(claim, expires=self.now + LIFETIME)
        return claim, f"{_TRY_AGAIN}: {refusal}"

    def admit_pod(self, asker: Asker, usage: Usage, assumed: Usage) -> str | None:
        """Returns why a pod outside any claim must wait, if it would take a gang's room.

        `assumed` is the cost of pods that were just admitted, and are not in the ledger yet.
        """
        kept = self.kept_from(asker, after=None if self.period is None else math.inf)
        taken = sum(kept.values(), self.ledger.used + assumed)
        for key in self.ledger.excess(usage, taken):
            if reason := self._kept_for(key, kept):
                return f"{_TRY_AGAIN}: {_quota(key)}, requested: {describe(key, usage)}, {reason}"
        return None

    def kept_from(self, asker: Asker, *, after: float | None) -> dict[str, Usage]:
        """Returns the unused room that is kept for other gangs, by their keys.

        The gangs that have waited since before `after` count too. With None, no waiting gang does.
        """
        kept = {
            key: missing
            for key, claim in self.claims.items()
            if claim.state != State.WAITING and key != asker.gang
            if (missing := self._missing(key, claim))
            # The steps before the gang in its retried template must run for the gang to restart.
            if not claim.claimant.is_followed_by(asker.workflow_uid, asker.node_name)
        }
        ahead: Usage = Counter()
        for place, (key, claim) in enumerate(self._waiting()):
            if (
                after is None
                or claim.since > after
                or key == asker.gang
                or place == _WAITERS_SERVED
            ):
                break
            if not self.ledger.excess(claim.need, ahead + self._in_the_way(claim, asker)):
                kept[key] = self._missing(key, claim)
                ahead += claim.need
        return kept

    def _why_not(self, key: str, claim: Claim, *, after: float | None) -> str | None:
        need, claimant = claim.need, claim.claimant

        def refusal(limit: str, reason: str) -> str:
            wanted = f"gang {claimant.name} needs {describe(limit, need)} for {claimant.size} pods"
            return f"{_quota(limit)}: {wanted}, {reason}"

        if limits := self.ledger.excess(need, Counter()):
            whole = describe(limits[0], self.ledger.hard)
            return refusal(
                limits[0], f"but the whole quota is {whole}: raise it or shrink the gang"
            )
        missing = self._missing(key, claim)
        if limits := self.ledger.excess(missing, self.ledger.used):
            whole = describe(limits[0], self.ledger.hard)
            return refusal(limits[0], f"and waits for other pods to end (limited: {whole})")
        workflow_uid = claimant.workflow.uid if claimant.workflow else ""
        kept = self.kept_from(Asker(key, workflow_uid, claimant.node_name), after=after)
        if limits := self.ledger.excess(missing, sum(kept.values(), self.ledger.used)):
            return refusal(limits[0], self._kept_for(limits[0], kept))
        return None

    def _kept_for(self, limit: str, kept: Mapping[str, Usage]) -> str:
        for key, usage in kept.items():
            if usage[limit]:
                claim = self.claims[key]
                doing = {State.WAITING: "has waited longer", State.ADMITTED: "is starting"}
                return (
                    f"but the room is kept for gang {claim.claimant.name}, "
                    f"which {doing.get(claim.state, 'is restarting')}"
                )
        return ""

    def _missing(self, key: str, claim: Claim) -> Usage:
        return claim.need - self.ledger.by_gang.get(key, Counter())

    def _waiting(self) -> Iterator[tuple[str, Claim]]:
        """Yields the waiting gangs that could ever fit, the longest waiting first."""
        for key, claim in sorted(self.claims.items(), key=lambda item: item[1].since):
            if claim.state == State.WAITING and not self.ledger.excess(claim.need, Counter()):
                yield key, claim

    def _in_the_way(self, waiter: Claim, asker: Asker) -> Usage:
        """Returns what the pods and the admitted gangs that came before a waiting gang take."""
        cutoff = self._cutoff(waiter)
        total: Usage = Counter()
        for other, claim in self.claims.items():
            if claim.state != State.WAITING and claim.since <= cutoff:
                total += claim.need | self.ledger.by_gang.get(other, Counter())
        # An agent goes only once its workflow's steps have run, so they must not wait for that.
        has_agent = any(each.agent_of == asker.workflow_uid for each in self.ledger.charges)
        for charge in self.ledger.charges:
            stays = charge.created <= cutoff or (has_agent and charge.agent_of)
            if stays and charge.gang not in self.claims:
                total.update(charge.usage)
        return total

    def _cutoff(self, waiter: Claim) -> float:
        """Returns the time up to which a pod counts as having come before a waiting gang.

        It moves on after 1, 3, 7, ... periods. So a later pod that never ends keeps no room idle
        for good, and yet the gang outlasts later pods of any length.
        """
        if not self.period:
            return waiter.since
        doublings = int(math.log2(max(self.now - waiter.since, 0) / self.period + 1))
        return waiter.since + self.period * ((1 << doublings) - 1)


def _quota(limit: str) -> str:
    return limit.partition("/")[0]
