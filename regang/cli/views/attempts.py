"""Lists the attempts at a workflow's steps: where each ran, why it failed, and what came next."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime

from regang.api import names
from regang.api.incident import Failure, Recovery
from regang.api.outcome import Outcome
from regang.api.stored_gang import StoredGang
from regang.argo import node_names, unclear_retries
from regang.argo.workflow import ENDED_BADLY, UNFINISHED, NodeStatus, Workflow
from regang.cli.views import gangs, silence
from regang.cli.views.recorded import Recorded
from regang.cli.views.verdicts import Shown, View
from regang.incidents.steps import Steps
from regang.kube.meta import timestamp
from regang.kube.pods import Pod

# More than the controller allows itself, since only the user's own memory is at stake.
_MAX_NODES_BYTES = 256 << 20
# How Argo words the entry that the status webhook adds.
_RESHAPED = re.compile(
    rf"before {re.escape(names.VERDICT_ENTRY)} container starts due to ([\w-]+): (.*)",
    re.DOTALL,
)
_OUTCOMES = {outcome.value: outcome for outcome in Outcome}


class Attempt(View):
    """One run of one step, as `regang explain` shows it."""

    step: str
    attempt: int | None
    """The number of attempts before this one, or None if nothing would retry the step."""
    phase: str
    pod: str | None
    gang: str | None
    nodes: list[str]
    started_at: str | None
    finished_at: str | None
    verdict: Shown | None
    message: str
    """Argo's."""
    blocked_by: str | None
    next: str | None


class Story:
    """Joins a Workflow's nodes with its pods, Gangs and verdicts."""

    def __init__(
        self,
        workflow: Workflow,
        pods: Sequence[Pod],
        owned_gangs: Sequence[StoredGang],
        verdicts: Mapping[str, Shown | None],
        told: Sequence[str],
        silent: Collection[str] = (),
        recorded: Sequence[Recorded] = (),
    ) -> None:
        """`verdicts` is by the pods' uids; `told` holds our Events' messages on the workflow.

        `silent` names the nodes that have stopped answering, and `recorded` holds the workflow's
        failures from its Incidents.
        """
        self._recorded: dict[str, list[Recorded]] = defaultdict(list)
        for each in recorded:
            self._recorded[each.failure.step].append(each)
        self._silent = silent
        self._workflow = workflow
        self._verdicts = verdicts
        self._pods = {pod.metadata.annotations.get(names.ARGO_NODE_ID, ""): pod for pod in pods}
        self._pods.pop("", None)
        workflow.status.unpack(_MAX_NODES_BYTES)
        if workflow.status.unpack_error:
            raise ValueError(workflow.status.unpack_error)
        self._progress = Steps(workflow)
        nodes = {node.id: node for node in workflow.status.nodes.values()}
        self._steps = nodes or {key: _step_of(key, pod) for key, pod in self._pods.items()}
        self._named = {step.name: step for step in self._steps.values()}
        ids = ((node_names.StepId.of(gang), gang) for gang in owned_gangs)
        self._gangs = {step.node_name: gang for step, gang in ids if step}
        self._members: dict[str, list[Pod]] = defaultdict(list)
        for pod in pods:
            if owner := pod.owner("Gang"):
                self._members[owner.uid].append(pod)
        # A message starts with "<step>: ", and a step's name may hold ": " too, so try each.
        self._told = {
            message[: colon.start()]: message[colon.end() :]
            for message in told
            for colon in re.finditer(": ", message)
        }

    def attempts(self) -> list[Attempt]:
        """Returns the attempts, grouped by step, in the order in which the steps began."""
        leaves = [step for step in self._steps.values() if step.type in ("Pod", "Plugin")]
        found = [each for step in leaves for each in self._runs_of(step)]
        gone = (
            each for name, own in self._recorded.items() if name not in self._named for each in own
        )
        found += map(from_record, gone)
        began: dict[str, str] = {}
        for each in found:
            began[each.step] = min(each.started_at or "~", began.get(each.step, "~"))
        return sorted(found, key=lambda a: (began[a.step], len(a.step), a.step, a.attempt or 0))

    def _runs_of(self, step: NodeStatus) -> list[Attempt]:
        """Returns a node's attempt, after those that defaultRetry or `argo retry` has replaced."""
        earlier, own = list(self._recorded.get(step.name, ())), None
        if earlier and not _was_replaced(earlier[-1].failure, step):
            own = earlier.pop()
        return [*map(from_record, earlier), self._attempt(step, own, len(earlier))]

    def _attempt(self, step: NodeStatus, own: Recorded | None, reruns: int) -> Attempt:
        name, _ = node_names.split_attempt(step.name)
        path = node_names.attempts(step.name)
        number = sum(path) + reruns if path or reruns else None
        pod, gang = self._pods.get(step.id), self._gangs.get(step.name)
        members = self._members[gang.metadata.uid] if gang else [pod] if pod else []
        hosts = {step.host_node_name, *(member.spec.node_name for member in members)}
        verdict = self._gang_verdict(gang, members) if gang else self._verdict(step, pod)
        if own and not (verdict and verdict.rule == own.spec.rule and pod):
            verdict = own.verdict
        if own:
            hosts.add(own.spec.node.name)
        return Attempt(
            step=name,
            attempt=number,
            phase=step.phase,
            pod=pod.metadata.name if pod else None,
            gang=gang.metadata.name if gang else None,
            nodes=sorted(hosts - {""}),
            started_at=step.started_at,
            finished_at=step.finished_at if step.phase not in UNFINISHED else None,
            verdict=verdict,
            message=step.message,
            blocked_by=_blocker(pod, gang, members, self._silent),
            next=self._next(step, verdict, pod) + self._what_the_retry_showed(step)
            if step.phase in ENDED_BADLY
            else None,
        )

    def _verdict(self, step: NodeStatus, pod: Pod | None) -> Shown | None:
        verdict = self._verdicts.get(pod.metadata.uid) if pod else None
        if unclear_retries.outcome_in(step.message):
            found = _RESHAPED.search(step.message)
            rule, summary = found.groups() if found else ("", step.message)
            return Shown("user", rule or (verdict.rule if verdict else ""), False, summary, True)
        if verdict:
            return verdict
        if step.phase not in ENDED_BADLY:
            return None
        if step.phase == "Error" and (found := _RESHAPED.search(step.message)):
            return Shown("infrastructure", found[1], None, found[2])
        told = self._told.get(step.name)
        return Shown("infrastructure", "", None, told) if told else None

    def _gang_verdict(self, gang: StoredGang, members: Sequence[Pod]) -> Shown | None:
        status = gang.read_status()
        cause = status.cause
        if cause is None or status.phase not in ENDED_BADLY:
            return None
        of_members = filter(None, (self._verdicts.get(each.metadata.uid) for each in members))
        at_fault = next(
            (each.node_at_fault for each in of_members if each.rule == cause.rule), None
        )
        if cause.infrastructure:
            return Shown("infrastructure", cause.rule, at_fault, cause.message)
        return Shown("user", cause.rule, False, cause.message, cause.unclear)

    def _next(self, step: NodeStatus, verdict: Shown | None, pod: Pod | None) -> str:
        ended = []
        for level, retry, number in self._retries_around(step):
            again = self._named.get(node_names.with_attempt(retry.name, number + 1))
            if again and level is step:
                place = f" on {again.host_node_name}" if again.host_node_name else ""
                return f"retried as attempt {sum(node_names.attempts(again.name))}{place}"
            if again:
                return f"run again with all of {again.name}"
            if retry.phase in UNFINISHED:
                return f"Argo has yet to decide on a retry: {retry.message}".removesuffix(": ")
            ended.append(retry)
        if not self._workflow.status.nodes:
            return "unknown: Argo keeps this workflow's steps in its database"
        return f"not retried: {self._why_not(step, verdict, pod, ended)}"

    def _what_the_retry_showed(self, step: NodeStatus) -> str:
        """Returns the words to add for an attempt that was retried as an unclear failure."""
        if unclear_retries.outcome_in(step.message) != Outcome.UNCLEAR_RETRIED:
            return ""
        last = self._progress.last_attempt(step.name) or step
        if last.phase == "Succeeded":
            return "; the step then succeeded, so the failure did not follow the job"
        if unclear_retries.outcome_in(last.message) == Outcome.UNCLEAR_CAME_BACK:
            return "; the failure came back, so it follows the job"
        return ""

    def _why_not(
        self, step: NodeStatus, verdict: Shown | None, pod: Pod | None, ended: list[NodeStatus]
    ) -> str:
        if self._workflow.spec.shutdown:
            return f"the workflow was stopped ({self._workflow.spec.shutdown})"
        if not ended:
            return "the step has no retry strategy"
        outcome = _OUTCOMES.get(pod.metadata.annotations.get(names.OUTCOME, "")) if pod else None
        if unclear_retries.outcome_in(step.message) == Outcome.UNCLEAR_CAME_BACK:
            return Outcome.UNCLEAR_CAME_BACK.explanation
        if outcome == Outcome.SPENT or any("No more retries" in each.message for each in ended):
            return "no retries were left"
        if verdict and verdict.unclear:
            return (
                "the cause is unclear, and such a failure is retried only under a strategy that "
                f"retries Error, as often as {names.UNCLEAR_RETRIES} allows"
            )
        if verdict and verdict.cause == "user":
            return "the failure is the workload's own"
        if outcome and outcome != Outcome.RESHAPED:
            return outcome.explanation
        if ended[0].message and ended[0].message != step.message:
            return ended[0].message
        return f"Argo read it as {step.phase}, which the step's retry strategy did not retry"

    def _retries_around(self, step: NodeStatus) -> Iterator[tuple[NodeStatus, NodeStatus, int]]:
        """Yields each attempt at or around the step, with its Retry node and its number."""
        seen = set()
        level: NodeStatus | None = step
        while level and level.id not in seen:
            seen.add(level.id)
            name, number = node_names.split_attempt(level.name)
            if number is not None and (retry := self._named.get(name)):
                yield level, retry, number
            level = self._steps.get(level.boundary_id)


def from_record(recorded: Recorded) -> Attempt:
    """Describes an attempt of which only its Incident is left."""
    failure = recorded.failure
    return Attempt(
        step=node_names.split_attempt(failure.step)[0] or failure.pod,
        attempt=failure.attempt,
        phase=recorded.phase,
        pod=None,
        gang=None,
        nodes=list(filter(None, [recorded.spec.node.name])),
        started_at=_stamp(failure.started_at or failure.failed_at),
        finished_at=_stamp(failure.stopped_at or failure.failed_at),
        verdict=recorded.verdict,
        message="",
        blocked_by=None,
        next=recorded.sequel,
    )


def _stamp(time: datetime) -> str:
    return timestamp(time.timestamp())


def _was_replaced(failure: Failure, step: NodeStatus) -> bool:
    """Returns whether the node has gone on to another run since it had this failure."""
    if failure.outcome == Outcome.RERUN:
        return True
    if step.phase in ENDED_BADLY:
        return _stamp(failure.stopped_at or failure.failed_at) < (step.started_at or "")
    return step.phase == "Succeeded" or failure.recovery != Recovery.WAITING


def _blocker(
    pod: Pod | None, gang: StoredGang | None, members: Sequence[Pod], silent: Collection[str]
) -> str | None:
    if wait := silence.describe(members, silent, gang.read_status().cause if gang else None):
        return wait
    if gang:
        view = gangs.of_gang(gang, members)
        return view.reason if view.waiting else None
    return gangs.blocker(pod) if pod and not (pod.spec.node_name or pod.finished) else None


def _step_of(key: str, pod: Pod) -> NodeStatus:
    name = pod.metadata.annotations.get(names.ARGO_NODE_NAME, key)
    created = pod.metadata.creation_timestamp
    return NodeStatus(id=key, name=name, type="Pod", phase=pod.status.phase, started_at=created)
