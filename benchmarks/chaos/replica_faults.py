"""What befalls the controller's replicas and the API server."""

import itertools
import random
import signal
import time
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import contextmanager

from benchmarks.chaos.ledger import GPUS_PER_NODE, LOST_RACES, Ledger, gpus_of
from benchmarks.chaos.load import Load
from benchmarks.chaos.programs import FORMS, KUEUE, attempt_of, is_member, kind_of
from benchmarks.chaos.promises import Promise
from benchmarks.chaos.proxy import Ambush, Proxy, Term
from benchmarks.chaos.tracks import Steps, pause, wait
from regang_sandbox.api import Object
from regang_sandbox.nodes.fleet import GPU
from regang_sandbox.workspace import Workspace

REJECTED_IN_OUTAGE = "rejections while both replicas were down"

_AMBUSHES = 20
_AMBUSH_SECONDS = 15
# Only a pod of higher priority can take room that is reserved.
_HIGHER_PRIORITY = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "competing"},
    "value": 1,
    "preemptionPolicy": "Never",
}


class ReplicaFaults:
    def __init__(
        self, stage: Workspace, proxy: Proxy, load: Load, ledger: Ledger, dice: random.Random
    ) -> None:
        self.takeovers: dict[str, list[float]] = defaultdict(list)
        self.lethal = [self.crash, self.clean_stop, self.outage]
        self.survivable = [self.freeze, self.api_restart, self.race]
        self._stage, self._proxy, self._load, self._ledger = stage, proxy, load, ledger
        self._call = stage.sandbox.background.call
        # Each ambush submits a gang, which behind Kueue would only lengthen the queue.
        gangs = (kind for kind in load.at_once if kind != "step" and not kind.startswith(KUEUE))
        forms = list(gangs) or ["steps"]
        dice.shuffle(forms)
        self._crash_in = itertools.cycle([*forms, None])
        self._freeze_in = itertools.cycle(reversed(forms))
        # The competing pod asks a device plugin for its GPUs.
        self._race_in = itertools.cycle([form for form in forms if form in FORMS] or FORMS)
        self._stop_all = itertools.cycle([stage.regang.stop, stage.regang.kill])
        self._rejection_owed = False

    def rejects(self, pod: Object) -> bool:
        if not self._rejection_owed or kind_of(pod) != "step":
            return False
        self._rejection_owed = False
        self._ledger.counts[REJECTED_IN_OUTAGE] += 1
        return True

    def crash(self) -> Steps:
        """SIGKILL: in turn between two binds of each form of gang, and at any moment."""
        yield from self._steady()
        if form := next(self._crash_in):
            yield from self._between_two_binds(form)
        with self._unguarded():
            old, began = self._proxy.term, time.monotonic()
            self._stage.regang.replicas[old.replica].kill()
            self._answer_ambush(429)
            self._proxy.ambush = None
            self._stage.regang.replicas[old.replica].start()
            yield from self._succession(old, "crash", began)

    def freeze(self) -> Steps:
        """The leader thaws with binds to send again, and its Lease taken."""
        yield from self._steady()
        yield from self._between_two_binds(next(self._freeze_in))
        with self._unguarded():
            self._answer_ambush(429)
            yield from pause(0.5)
            old, began = self._proxy.term, time.monotonic()
            self._stage.regang.replicas[old.replica].freeze()
            self._proxy.ambush = None
            yield from self._succession(old, "freeze", began)
            self._stage.regang.replicas[old.replica].thaw()
            yield from pause(2)

    def clean_stop(self) -> Steps:
        yield from self._steady()
        with self._unguarded():
            old, began = self._proxy.term, time.monotonic()
            leader = self._stage.regang.replicas[old.replica]
            leader.send_signal(signal.SIGTERM)
            yield from self._succession(old, "clean stop", began)
            yield from wait(lambda: not leader.running, "the old leader to exit")
            leader.start()
            yield from self._steady()

    def outage(self) -> Steps:
        """Both replicas are down, stopped or killed in turn, while a kubelet rejects a step."""
        yield from self._steady()
        with self._unguarded():
            next(self._stop_all)()
            self._rejection_owed = True
            self._load.submit("step")
            yield from wait(lambda: not self._rejection_owed, "a step to reach a node")
            yield from pause(2)
            old, began = self._proxy.term, time.monotonic()
            for replica in self._stage.regang.replicas:
                replica.start()
            yield from self._succession(old, "restart of both", began)
            yield from self._steady()

    def api_restart(self) -> Steps:
        """Argo restarts too: left running, 4.0.5 fails or forgets workflows of its own accord."""
        plane, argo = self._stage.sandbox.control_plane, self._stage.argo.process
        with self._unguarded():
            self._call(self._ledger.patrol)
            argo.kill()
            plane.apiserver.kill()
            plane.start()
            argo.start()
            yield from pause(2)

    def race(self) -> Steps:
        """kube-scheduler fills a node after regang has chosen it, and before its bind arrives."""
        form, before = next(self._race_in), self._ledger.counts[LOST_RACES]
        self._stage.api.apply(_HIGHER_PRIORITY)
        while self._ledger.counts[LOST_RACES] == before:
            yield from self._steady()
            node = yield from self._between_two_binds(form)
            live = self._call(lambda: list(self._ledger.live.values()))
            used = sum(gpus_of(pod) for pod in live if pod["spec"].get("nodeName") == node)
            competing = self._stage.api.create(_competing_pod(node, max(GPUS_PER_NODE - used, 1)))
            name = competing["metadata"]["name"]
            yield from pause(3, lambda n=name: "nodeName" in self._spec_of(n))
            self._answer_ambush(None)
            self._proxy.ambush = None
            yield from pause(2, lambda: self._ledger.counts[LOST_RACES] > before)
            self._stage.api.delete("Pod", name)

    def _spec_of(self, pod: str) -> Object:
        return self._ledger.live.get(pod, {}).get("spec", {})

    @contextmanager
    def _unguarded(self) -> Iterator[None]:
        self._ledger.webhook_in_doubt = True
        yield
        self._ledger.webhook_in_doubt = False

    def _steady(self) -> Steps:
        replicas = self._stage.regang.replicas
        yield from wait(lambda: all(replica.ready() for replica in replicas), "both replicas")
        yield from wait(lambda: self._proxy.term and self._proxy.term.at_work, "a leader")

    def _between_two_binds(self, form: str) -> Generator[None, None, str]:
        """Returns, with a node that a held bind names, once a gang of that form is half-bound."""

        def gang_of(name: str) -> str | None:
            pod = self._ledger.live.get(name)
            return attempt_of(pod) if pod and is_member(pod) and kind_of(pod) == form else None

        def caught() -> list[str]:
            return [node for g, node in ambush.held.copy().items() if g in self._ledger.half_bound]

        for _ in range(_AMBUSHES):
            ambush = self._proxy.ambush = self._call(lambda: Ambush(gang_of))
            self._load.submit(form)
            yield from pause(_AMBUSH_SECONDS, caught)
            if nodes := caught():
                self._ledger.counts["gangs caught between two binds"] += 1
                return nodes[0]
            # A node's fault may have ended the one bound member. Its peers' held binds would
            # then keep their gang and their room for ever, and no other gang would come.
            self._answer_ambush(None)
        raise TimeoutError(f"no gang was half-bound in {_AMBUSHES} ambushes")

    def _answer_ambush(self, status: int | None) -> None:
        if ambush := self._proxy.ambush:
            self._call(lambda: ambush.outcome.set_result(status))

    def _succession(self, old: Term, cause: str, since: float) -> Steps:
        def at_work() -> float | None:
            return self._proxy.term.at_work if self._proxy.term is not old else None

        yield from pause(self._ledger.patience, at_work)
        if not (took_over := at_work()):
            self._ledger.broken[Promise.TAKEOVER].append(f"none did after a {cause}")
        else:
            amid = ", amid API errors" * (self._proxy.last_mishap > since)
            self.takeovers[cause + amid].append(took_over - since)


def _competing_pod(node: str, gpus: int) -> Object:
    container = {"name": "main", "image": "competing", "resources": {"limits": {GPU: gpus}}}
    spec = {
        "containers": [container],
        "nodeSelector": {"kubernetes.io/hostname": node},
        "priorityClassName": "competing",
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"generateName": "competing-"},
        "spec": spec,
    }
