"""A gang's claim on its namespace's quotas, in the form that is stored. Pure."""

from collections import Counter
from collections.abc import Mapping
from enum import StrEnum
from typing import Self

import msgspec

from regang.argo import node_names
from regang.kube.meta import Owner
from regang_controller.services.quota.usage import Usage


class State(StrEnum):
    """Says how far a gang has got. In every state but the first, its share is kept for it."""

    WAITING = "Waiting"
    ADMITTED = "Admitted"
    """Its pods are being created."""
    COMPLETE = "Complete"
    """All its pods exist. The claim stays, so that nothing must be written when one is lost."""
    RESTARTING = "Restarting"


class Claimant(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """The latest attempt of the gang that has a claim."""

    name: str
    size: int
    """How many members it needs to start."""
    workflow: Owner | None = None
    node_name: str = ""
    """The name of the Argo node of one member, or of the plugin step."""
    gang: Owner | None = None
    """The Gang object. A gang of steps has none."""

    def is_followed_by(self, workflow_uid: str, node_name: str) -> bool:
        """Returns whether that Argo node is in a later attempt of a template around the gang."""
        if not self.workflow or self.workflow.uid != workflow_uid:
            return False
        ours, theirs = (
            (
                node_names.split_attempt(each.node_name)
                for each in node_names.levels(self.workflow.name, name)
            )
            for name in (self.node_name, node_name)
        )
        return any(
            our_step == their_step and (their_attempt or 0) > (our_attempt or 0)
            for (our_step, our_attempt), (their_step, their_attempt) in zip(
                ours, theirs, strict=False
            )
        )

    def is_same_attempt(self, other: Self) -> bool:
        """Returns whether both describe one attempt, though perhaps by different members."""
        ours, theirs = ((c.gang, c.size, node_names.attempts(c.node_name)) for c in (self, other))
        return ours == theirs


class Claim(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """What one gang needs of the quotas. Times are seconds since the epoch."""

    claimant: Claimant
    state: State
    since: float
    """When the gang first asked, which sets its place in the queue."""
    expires: float | None = None
    """None only while the gang is complete."""
    shapes: tuple[dict[str, int], ...] = ()
    members: dict[str, int] = {}
    """The index in `shapes` of what each member costs, for those that have been seen."""

    @property
    def need(self) -> Usage:
        """What the whole gang costs. A member that has not been seen counts as the largest."""
        total: Usage = Counter()
        largest: Usage = Counter()
        for index, count in Counter(self.members.values()).items():
            total.update({key: amount * count for key, amount in self.shapes[index].items()})
            largest |= Counter(self.shapes[index])
        unseen = self.claimant.size - len(self.members)
        return total + Counter({key: amount * unseen for key, amount in largest.items()})

    def has_expired(self, now: float) -> bool:
        return self.expires is not None and self.expires <= now

    def with_members(self, seen: Mapping[str, Usage]) -> Self:
        """Records what these members cost, up to the gang's size.

        A member keeps the largest cost that it has shown, since other webhooks may add to a pod
        between two calls of ours.
        """
        shapes, members = list(self.shapes), dict(self.members)
        for member, usage in seen.items():
            if member in members or len(members) < self.claimant.size:
                known = Counter(shapes[members[member]] if member in members else {})
                if (shape := dict(known | usage)) not in shapes:
                    shapes.append(shape)
                members[member] = shapes.index(shape)
        return msgspec.structs.replace(self, shapes=tuple(shapes), members=members)


Claims = dict[str, Claim]
"""A namespace's claims, by a key that all attempts of a gang share."""
