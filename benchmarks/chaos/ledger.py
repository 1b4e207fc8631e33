"""What happened to each workflow's pods, and which promises that broke."""

import time
from collections import Counter, defaultdict

from benchmarks.chaos.programs import (
    HANGS,
    attempt_of,
    crashed_on_a_peer,
    habit_of,
    has_stalled,
    is_member,
    kind_of,
    running,
    timed_out,
    was_cut_short,
    workflow_of,
)
from benchmarks.chaos.promises import Promise
from benchmarks.fleet_workflows import hit_its_bug, was_rejected
from regang.api import names
from regang_sandbox.api import Object
from regang_sandbox.nodes import admission
from regang_sandbox.nodes.executor import is_agent
from regang_sandbox.nodes.fleet import GPU
from regang_sandbox.nodes.simulator import Simulator
from regang_sandbox.nodes.statuses import is_terminal
from regang_sandbox.workspace import has_ended

GPUS_PER_NODE = 8
LOST_RACES = "races that regang lost to kube-scheduler"
SAVED = "pods that saved and exited 0 in a drain"
CRASHED = "members that crashed on a dead node's peer"
RETRIED_HANGS = "hangs that were retried"
RETRIED_TIMEOUTS = "bare timeouts that were retried"


def was_lost(pod: Object) -> bool:
    """Whether its node or an eviction ended it. regang stops a survivor by its deadline."""
    status = pod["status"]
    states = (entry["state"] for entry in status.get("containerStatuses", ()))
    return (
        status.get("reason") not in (None, "DeadlineExceeded")
        or any(each["type"] == "DisruptionTarget" for each in status.get("conditions", ()))
        or any(state.get("terminated", {}).get("exitCode") == 255 for state in states)
    )


def was_disturbed(pod: Object) -> bool:
    return was_lost(pod) or ("deletionTimestamp" in pod["metadata"] and "nodeName" in pod["spec"])


def gpus_of(pod: Object) -> int:
    return admission.requests(pod["spec"])[GPU]


def _promise_of_a_retry(attempt: list[Object]) -> Promise:
    """Returns the promise under which this attempt should have been retried."""
    signs = {
        Promise.OUTLIVES_A_NODE: crashed_on_a_peer,
        Promise.OUTLIVES_A_HANG: has_stalled,
        Promise.OUTLIVES_A_TIMEOUT: timed_out,
    }
    return next((each for each in signs if any(map(signs[each], attempt))), Promise.RETRIED)


def _as_argo_saw(status: Object, pod: Object) -> str:
    """Returns the phase and the message of the pod's step, from its Workflow's status."""
    name = pod["metadata"].get("annotations", {}).get(names.ARGO_NODE_NAME, attempt_of(pod))
    steps = (each for each in status.get("nodes", {}).values() if each["name"] == name)
    step = next(steps, {})
    return f"which Argo read as {step.get('phase')}: {step.get('message')}"


class Ledger:
    """Its methods run on the sandbox's background loop."""

    def __init__(self, simulator: Simulator, patience: float) -> None:
        self.broken: dict[Promise, list[str]] = {promise: [] for promise in Promise}
        self.counts: Counter[str] = Counter()
        self.live: dict[str, Object] = {}
        self.half_bound: dict[str, float] = {}
        """Since when, by attempt."""
        self.longest_half_bound = 0.0
        self.webhook_in_doubt = False
        self.patience = patience
        self._simulator = simulator
        self._pods: dict[str, dict[str, Object]] = defaultdict(dict)
        self._services: dict[str, str] = {}
        self._unguarded: set[str] = set()

    def see_pod(self, pod: Object, exists: bool) -> None:
        name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
        before = self._pods[workflow_of(pod)].get(uid, {"status": {}})
        if not exists:
            # One that went while the watch was down comes as it was last seen, with no sign of it.
            pod = pod | {"metadata": {"deletionTimestamp": "unknown"} | pod["metadata"]}
        self._pods[workflow_of(pod)][uid] = pod
        if name in self.live and "deletionTimestamp" in pod["metadata"] and not is_agent(pod):
            self.counts[SAVED] += was_cut_short(pod) and not was_cut_short(before)
        if name in self.live:
            self.counts[CRASHED] += crashed_on_a_peer(pod) and not crashed_on_a_peer(before)
        if exists and not is_terminal(pod["status"]):
            self.live[name] = pod
        elif name in self.live and self.live[name]["metadata"]["uid"] == uid:
            del self.live[name]
        if self.webhook_in_doubt:
            self._unguarded.add(uid)

    def see_service(self, service: Object, exists: bool) -> None:
        """Its owner is a Workflow, or a Gang whose name begins with its Workflow's."""
        metadata = service["metadata"]
        self._services[metadata["name"]] = metadata["ownerReferences"][0]["name"]
        if not exists:
            del self._services[metadata["name"]]

    def starting(self, pod: Object) -> None:
        for other in (worker.pod for worker in running(self._simulator)):
            if workflow_of(other) == workflow_of(pod) and attempt_of(other) != attempt_of(pod):
                both = f"{pod['metadata']['name']} started beside {other['metadata']['name']}"
                self.broken[Promise.ONE_AT_A_TIME].append(both)

    def patrol(self) -> None:
        if self.webhook_in_doubt:
            self._unguarded.update(pod["metadata"]["uid"] for pod in self.live.values())
        while self._simulator.overcommits:
            pods = self._simulator.overcommits.pop()
            ours = [pod for pod in pods if pod["spec"]["schedulerName"] == names.SCHEDULER]
            if sum(map(gpus_of, ours)) > GPUS_PER_NODE:
                self.broken[Promise.ROOM].append(", ".join(p["metadata"]["name"] for p in ours))
            else:
                lost = pods[0] in ours
                self.counts[LOST_RACES if lost else "races that kube-scheduler lost"] += 1
        self._time_half_bound()

    def remains_of(self, workflow: str) -> list[str]:
        pods = [f"Pod {name}" for name, pod in self.live.items() if workflow_of(pod) == workflow]
        owned = (name for name, owner in self._services.items() if owner.startswith(workflow))
        return pods + [f"Service {name}" for name in owned]

    def judge(self, workflow: Object) -> None:
        """Closes the books on a workflow that has ended, or that never will."""
        name, status = workflow["metadata"]["name"], workflow.get("status", {})
        pods = list(self._pods.pop(name, {}).values())
        attempts: dict[str, list[Object]] = defaultdict(list)
        for pod in sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"]):
            if not is_agent(pod):
                attempts[attempt_of(pod)].append(pod)
        *earlier, last = attempts.values() or [[]]
        self.counts[f"workflows of the kind {name.partition('-')[0]}"] += 1
        self.counts["rejections"] += sum(map(was_rejected, pods))
        self.counts["retries"] += len(earlier)
        # Argo itself ends a plugin step in Error when its agent pod fails.
        agent_lost = any(is_agent(pod) and was_lost(pod) for pod in pods)
        for attempt in () if agent_lost else earlier:
            if any(map(hit_its_bug, attempt)) and not any(map(was_disturbed, attempt)):
                breach = f"{attempt_of(attempt[0])}, {_as_argo_saw(status, attempt[0])}"
                self.broken[Promise.NOT_RERUN].append(breach)
        self.counts[RETRIED_HANGS] += sum(any(map(has_stalled, each)) for each in earlier)
        self.counts[RETRIED_TIMEOUTS] += sum(all(map(timed_out, each)) for each in earlier)
        if not has_ended(workflow):
            self.broken[Promise.ENDS].append(name)
            if habit_of(name) == HANGS and not any(map(has_stalled, pods)):
                self.broken[Promise.OUTLIVES_A_HANG].append(f"{name} was never found to hang")
        elif status["phase"] == "Succeeded":
            self._judge_success(name, last)
        elif any(map(hit_its_bug, last)):
            self.counts["workflows that their own bug failed"] += 1
        elif any(map(self._ended_unguarded, last)):
            self.counts["workflows lost mid-run while no replica answered"] += 1
        else:
            breach = f"{name} ended {status['phase']}: {status.get('message')}"
            self.broken[_promise_of_a_retry(last)].append(breach)

    def _judge_success(self, name: str, attempt: list[Object]) -> None:
        # Argo may create a deleted pod again under its name, within one attempt.
        newest = {pod["metadata"]["name"]: pod for pod in attempt}
        cut_short = [pod for pod in newest.values() if was_cut_short(pod)]
        if not cut_short:
            self.counts["workflows that succeeded"] += 1
        elif any(map(self._ended_unguarded, cut_short)):
            self.counts["workflows cut short while no replica answered"] += 1
        else:
            breach = f"{name} succeeded on {cut_short[0]['metadata']['name']}"
            self.broken[Promise.WORK_DONE].append(breach)

    def _ended_unguarded(self, pod: Object) -> bool:
        """Only a rejection waits for the webhook. A plugin gang has no need of it."""
        lost = was_disturbed(pod) or has_stalled(pod) or timed_out(pod)
        needs_webhook = lost and not was_rejected(pod) and not kind_of(pod).endswith("plugin")
        return needs_webhook and pod["metadata"]["uid"] in self._unguarded

    def _time_half_bound(self) -> None:
        bound: dict[str, set[bool]] = defaultdict(set)
        for pod in filter(is_member, self.live.values()):
            bound[attempt_of(pod)].add("nodeName" in pod["spec"])
        now, before = time.monotonic(), self.half_bound
        self.half_bound = {g: before.get(g, now) for g, both in bound.items() if len(both) > 1}
        for gang, since in self.half_bound.items():
            self.longest_half_bound = max(self.longest_half_bound, now - since)
            if now - since > self.patience and gang not in self.broken[Promise.WHOLE]:
                self.broken[Promise.WHOLE].append(gang)
