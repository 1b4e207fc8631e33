"""What happened to each workflow's pods, and which promises that broke."""

import re
import time
from collections import Counter, defaultdict

from benchmarks.fleet_workflows import hit_its_bug, was_rejected
from regang.api import names
from regang_sandbox.api import Object
from regang_sandbox.nodes import admission
from regang_sandbox.nodes.executor import is_agent
from regang_sandbox.nodes.fleet import GPU
from regang_sandbox.nodes.simulator import Simulator
from regang_sandbox.nodes.statuses import is_terminal

RETRIED = "every rejection is retried"
NOT_RERUN = "no user's failure is retried"
ONE_AT_A_TIME = "no two attempts run at once"
ROOM = "regang overcommits no node"
FENCED = "a deposed leader binds nothing"
WHOLE = "no gang stays half-bound"
ENDS = "every workflow ends"
TIDY = "no pod, Service or taint is left behind"
PROMISES = (RETRIED, NOT_RERUN, ONE_AT_A_TIME, ROOM, FENCED, WHOLE, ENDS, TIDY)

GPUS_PER_NODE = 8
HALF_BOUND_LIMIT = 150


def workflow_of(pod: Object) -> str:
    return str(pod["metadata"].get("labels", {}).get(names.ARGO_WORKFLOW, ""))


def attempt_of(pod: Object) -> str:
    """The same for all the pods of one attempt of a step or a gang."""
    node_name = pod["metadata"].get("annotations", {}).get(names.ARGO_NODE_NAME, "")
    if attempt := re.match(r".*?\(\d+\)", node_name):
        return attempt[0]
    return str(pod["metadata"]["labels"].get(names.GANG, ""))


def was_disturbed(pod: Object) -> bool:
    """Whether anything but the programs and regang's stopping of survivors touched the pod."""
    status = pod["status"]
    states = (entry["state"] for entry in status.get("containerStatuses", ()))
    return (
        status.get("reason") not in (None, "DeadlineExceeded")
        or any(
            condition["type"] == "DisruptionTarget" for condition in status.get("conditions", ())
        )
        or any(state.get("terminated", {}).get("exitCode") == 255 for state in states)
        or ("deletionTimestamp" in pod["metadata"] and "nodeName" in pod["spec"])
    )


class Ledger:
    """Its methods run on the sandbox's background loop."""

    def __init__(self, simulator: Simulator) -> None:
        self.broken: dict[str, list[str]] = {promise: [] for promise in PROMISES}
        self.counts: Counter[str] = Counter()
        self.longest_half_bound = 0.0
        self._simulator = simulator
        self._pods: dict[str, dict[str, Object]] = defaultdict(dict)
        self._live: dict[str, Object] = {}
        self._half_bound_since: dict[str, float] = {}

    def see(self, pod: Object, exists: bool) -> None:
        name = pod["metadata"]["name"]
        if exists or workflow_of(pod) in self._pods:
            self._pods[workflow_of(pod)][pod["metadata"]["uid"]] = pod
        if exists and not is_terminal(pod["status"]):
            self._live[name] = pod
        else:
            self._live.pop(name, None)

    def gang_of(self, name: str) -> str | None:
        pod = self._live.get(name)
        return attempt_of(pod) if pod and names.GANG in pod["metadata"]["labels"] else None

    def starting(self, pod: Object) -> None:
        """Asks the nodes themselves, not the API server, what else is running."""
        for kubelet in self._simulator.kubelets.values():
            for worker in kubelet.workers.values():
                other = worker.pod
                if not worker.active or is_agent(other) or workflow_of(other) != workflow_of(pod):
                    continue
                if attempt_of(other) != attempt_of(pod):
                    both = f"{pod['metadata']['name']} started beside {other['metadata']['name']}"
                    self.broken[ONE_AT_A_TIME].append(both)

    def patrol(self) -> None:
        while self._simulator.overcommits:
            pods = self._simulator.overcommits.pop()
            ours = [pod for pod in pods if pod["spec"]["schedulerName"] == names.SCHEDULER]
            self.counts["races with kube-scheduler"] += 1
            if sum(admission.requests(pod["spec"])[GPU] for pod in ours) > GPUS_PER_NODE:
                self.broken[ROOM].append(", ".join(pod["metadata"]["name"] for pod in ours))
        bound: dict[str, set[bool]] = defaultdict(set)
        for name, pod in self._live.items():
            if gang := self.gang_of(name):
                bound[gang].add("nodeName" in pod["spec"])
        now, before = time.monotonic(), self._half_bound_since
        self._half_bound_since = {
            g: before.get(g, now) for g, both in bound.items() if len(both) > 1
        }
        for gang, since in self._half_bound_since.items():
            self.longest_half_bound = max(self.longest_half_bound, now - since)
            if now - since > HALF_BOUND_LIMIT and gang not in self.broken[WHOLE]:
                self.broken[WHOLE].append(gang)

    def still_running(self, workflow: str) -> list[str]:
        return [name for name, pod in self._live.items() if workflow_of(pod) == workflow]

    def judge(self, workflow: Object) -> None:
        """Closes the books on a workflow that has ended."""
        name, status = workflow["metadata"]["name"], workflow["status"]
        pods = list(self._pods.pop(name, {}).values())
        attempts: dict[str, list[Object]] = defaultdict(list)
        for pod in sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"]):
            if not is_agent(pod):
                attempts[attempt_of(pod)].append(pod)
        *earlier, last = attempts.values() or [[]]
        self.counts["workflows"] += 1
        self.counts["rejections"] += sum(map(was_rejected, pods))
        self.counts["retries"] += len(earlier)
        agent_lost = sum(map(is_agent, pods)) > 1
        for attempt in earlier:
            if (
                any(map(hit_its_bug, attempt))
                and not any(map(was_disturbed, attempt))
                and not agent_lost
            ):
                self.broken[NOT_RERUN].append(attempt_of(attempt[0]))
        if status["phase"] == "Succeeded":
            self.counts["succeeded"] += 1
        elif any(map(hit_its_bug, last)):
            self.counts["failed by their own bug"] += 1
        elif any(was_disturbed(pod) and not was_rejected(pod) for pod in last):
            # The webhook that reshapes a running pod's end is skipped when no replica answers.
            self.counts["lost mid-run, as with stock Argo"] += 1
        else:
            self.broken[RETRIED].append(f"{name} ended {status['phase']}: {status.get('message')}")
