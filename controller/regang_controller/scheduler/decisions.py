"""What a scheduling cycle can decide. These are plain data, which `Applier` carries out."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from regang.kube.meta import Key
from regang.kube.pods import Pod
from regang_controller.scheduler.cache.node_usage import PodInfo
from regang_controller.scheduler.cache.nominator import Nomination
from regang_controller.scheduler.filters.interface import PreBind
from regang_controller.scheduler.placement.pod_sets import Demand
from regang_controller.scheduler.queue.unschedulable import NoRoom


@dataclass(frozen=True)
class Report:
    """What a gang's waiting pods are told in their PodScheduled condition."""

    reason: str
    message: str
    blocker: Hashable
    """The message without its figures. Only a change of this gets a new Event."""
    pods: Mapping[str, Key]
    """The pods to tell, by uid."""
    nominated: Mapping[str, str] = field(default_factory=dict)
    """Their nominatedNodeName, by uid."""


class Timeout(NamedTuple):
    """The pods to end because their gang has run out of time."""

    pods: Collection[Pod]
    reason: str
    message: str


class Done:
    """The gang has no pod left to schedule."""


class Bind(NamedTuple):
    """Bind these pods, whose room is already taken in `NodeUsage`."""

    placed: list[PodInfo]
    left_over: bool
    """The gang has further pending pods, beyond its minimum, that found no place."""


class HandBack(NamedTuple):
    """Have this pod made again for kube-scheduler."""

    pod: Pod


@dataclass(kw_only=True)
class Wait:
    """Bind nothing for now."""

    report: Report | None = None
    """None leaves the pods' conditions as they are."""
    nomination: Nomination | None = None
    """The room to keep for the gang meanwhile, in place of any that was kept before."""
    retry_at: list[float] = field(default_factory=list)
    """The gang is tried again at the earliest of these times."""
    no_room: NoRoom | None = None
    """Set if the gang did not fit. It is tried again after a change that may make it fit."""
    filter_name: str = ""
    """The gang is tried again when an object that this filter watches changes."""
    reserve: Demand | None = None
    """Ask for a reservation of this room."""
    release_reservation: bool = False
    futile: bool = False
    """It is not simply waiting for running pods to end, which counts against its namespace."""
    yielding: dict[int, float] | None = None
    """The next value of `PodGroupInfo.yielding`."""
    timeout: Timeout | None = None


@dataclass(kw_only=True)
class Preempt(Wait):
    """Evict these pods, and wait for them to go."""

    victims: list[Pod]


@dataclass(kw_only=True)
class Provision(Wait):
    """Send the writes that filters need before the bind, and wait for them to take effect."""

    pre_binds: Mapping[str, PreBind]
    """By filter name."""
    until: float


Decision = Done | Bind | HandBack | Wait
