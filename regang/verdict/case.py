"""Gathers what the rules may ask about one pod."""

import functools
from collections.abc import Mapping, Sequence

from regang.api import stall
from regang.argo import error_status
from regang.kube.log_tail import TAIL_BYTES
from regang.kube.meta import epoch
from regang.kube.pods import Pod, Waiting, devices_of
from regang.verdict import containers, disruptions, signs
from regang.verdict.containers import Exit
from regang.verdict.output import Output

_ON_THE_WAY = ("ContainerCreating", "PodInitializing")
_PAST_THE_SANDBOX = ("Pulling", "Pulled", "Created", "Started")


class Case:
    """Answers the questions that the rules ask about one pod."""

    def __init__(
        self,
        pod: Pod,
        *,
        now: float | None,
        grace: float,
        logs: Mapping[str, str],
        events: Sequence[tuple[str, str]],
    ) -> None:
        self.pod = pod = error_status.original(pod)
        self._now = now
        self._grace = grace
        self._logs = logs
        self.events = events
        self.exits = containers.exits(pod)
        self.first = first = self.exits[0] if self.exits else None
        self.stall = stall.recorded(pod)
        """A stalled pod has failed from that moment, however it then ends."""
        ended = pod.status.phase == "Failed" or (first is not None and self._main_is_over())
        self.failed = ended or self.stall is not None

        found = disruptions.find(pod, first, events)
        self.failed_before_disruption = bool(
            found and first and disruptions.preceded_by(found, first, pod)
        )
        self.disruption = None if self.failed_before_disruption else found
        # A restarted kubelet admits its pods again, and relabels those that had already failed.
        relabelled = bool(not found and first and first.by_itself and not first.executor)
        overruled = self.failed_before_disruption or relabelled
        self.reason = "" if overruled else pod.status.reason
        """The kubelet's reason for the pod, unless the workload had failed before."""

        self.waiting = [] if self.failed or pod.metadata.deletion_timestamp else self._waiting()

    @property
    def troubled(self) -> bool:
        """Whether anything may be wrong with the pod. If not, it skips the rules."""
        if self.failed:
            return self.stall is not None or not self._work_done()
        return bool(self.waiting) or self.ended_from_outside

    @property
    def ended_from_outside(self) -> bool:
        """Whether anyone but its own containers may have had a hand in the pod's end."""
        status, deleted = self.pod.status, self.pod.metadata.deletion_timestamp
        return bool(self.disruption or status.reason or deleted or status.phase == "Unknown")

    @property
    def stuck_container(self) -> str:
        """The name of the waiting container that is likeliest to hold up the others."""
        by_fault = sorted(self.waiting, key=lambda each: each[1].reason in _ON_THE_WAY)
        return by_fault[0][0] if by_fault else ""

    @property
    def overdue(self) -> bool:
        """Whether the pod should have gone a while ago, but its kubelet has not said so."""
        deadline = self.pod.metadata.deletion_timestamp
        return bool(deadline and not self.pod.finished and self._long_ago(deadline))

    @property
    def wedged(self) -> bool:
        """Whether a container is still waiting after the grace period."""
        status = self.pod.status
        ends = (each.state.terminated for each in status.init_container_statuses)
        stamps = [status.start_time, *(end.finished_at for end in ends if end)]
        since = max(filter(None, stamps), default=self.pod.metadata.creation_timestamp)
        return bool(self.waiting) and (since is None or self._long_ago(since))

    @property
    def without_sandbox(self) -> bool:
        """Whether the kubelet is still setting up the pod's sandbox and mounts.

        Once it has got further, an Event about those is history.
        """
        status = self.pod.status
        ready = self.pod.condition("PodReadyToStartContainers")
        return (
            len(self.waiting) == len(status.init_container_statuses + status.container_statuses)
            and all(state.reason in _ON_THE_WAY for _, state in self.waiting)
            and not (ready and ready.status == "True")
            and not any(reason in _PAST_THE_SANDBOX for reason, _ in self.events)
        )

    def held_device(self, container: str | None = None) -> bool:
        """Returns whether that container, or else any, was given a device."""
        spec = self.pod.spec
        return self.pod.has_claims or any(
            devices_of(each)
            for each in spec.containers + spec.init_containers
            if container in (None, each.name)
        )

    def output(self, ended: Exit) -> str:
        """Returns the end of the container's log, followed by its termination message."""
        parts = (self._logs.get(ended.container, ""), ended.state.message)
        return "\n".join([part[-TAIL_BYTES:] for part in parts if part])

    @functools.cached_property
    def first_output(self) -> Output:
        """The output of the container that failed first, which every rule shares."""
        return Output(self.output(self.first) if self.first else "", signs.ANY)

    def _work_done(self) -> bool:
        """Returns whether the workload succeeded, although the pod reads Failed."""
        pod, disruption = self.pod, self.disruption
        if containers.all_succeeded(pod):
            # Stopped by its kubelet, a program that traps SIGTERM exits 0 halfway through.
            stopped = disruption is not None and disruption.reason == disruptions.BY_KUBELET
            stopped = stopped or disruptions.was_interrupted(pod, self.events)
            return not stopped and pod.status.reason != "DeadlineExceeded"
        return (
            not pod.status.message
            and containers.succeeded(pod, "main")
            and containers.succeeded(pod, "wait")
            and bool(self.exits)
            and all(each.killed and each.ran for each in self.exits)
            and disruption is None
        )

    def _main_is_over(self) -> bool:
        """Returns whether `main` has stopped. Until then, a sidecar's exit fails no pod."""
        running = (each.name for each in self.pod.status.container_statuses if each.state.running)
        return "main" not in running

    def _waiting(self) -> list[tuple[str, Waiting]]:
        status = self.pod.status
        every = status.init_container_statuses + status.container_statuses
        return [(each.name, each.state.waiting) for each in every if each.state.waiting]

    def _long_ago(self, stamp: str) -> bool:
        """Returns whether the grace period has passed since that time."""
        return self._now is None or self._now - epoch(stamp) >= self._grace
