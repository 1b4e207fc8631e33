"""What befalls the nodes."""

import itertools
import random
from collections.abc import Callable, Generator

from benchmarks.chaos.ledger import CRASHED, GPUS_PER_NODE, SAVED, Ledger
from benchmarks.chaos.programs import DRA, Training, running, saves_on_sigterm
from benchmarks.chaos.tracks import Fault, Steps, pause, wait
from regang_sandbox.api import ApiError, Object
from regang_sandbox.workspace import Workspace

_NODES = 12
_DRA_NODES = 5
# Seconds until a dead node reads Unknown. Its gang's other members have crashed by then.
_DEAD_LAG = 3
_LINGERING = "sandbox.regang.io/lingering"


class NodeFaults:
    def __init__(
        self,
        stage: Workspace,
        ledger: Ledger,
        training: Training,
        dice: random.Random,
        *,
        dra: bool,
    ) -> None:
        nodes = stage.nodes
        for_a_while = (
            self._for_a_while("node_unhealthy", nodes.unhealthy),
            self._for_a_while("node_black_hole", nodes.black_hole),
            self._for_a_while("node_rebooted", nodes.reboot),
            self._for_a_while("node_shut_down", nodes.shut_down),
            self._for_a_while("node_dead", self._kill),
            self._for_a_while("node_drained", nodes.drain),
        )
        self.deck: list[Fault] = [
            *for_a_while,
            self.node_deleted,
            self.gang_loses_a_node,
            self.saver_is_drained,
        ]
        self._stage, self._dice = stage, dice
        self._ledger, self._training = ledger, training
        self._call = stage.sandbox.background.call
        self._numbers = itertools.count()
        self._fleet = [self._add(kind) for kind in ["gpu"] * _NODES + [DRA] * _DRA_NODES * dra]

    def node_deleted(self) -> Steps:
        node = self._victim()
        self._stage.nodes.delete(node)
        self._fleet[self._fleet.index(node)] = self._add(node.partition("-")[0])
        yield from pause(2)

    def gang_loses_a_node(self) -> Steps:
        """A node dies silently under a gang, whose other members crash before that shows."""
        before = self._ledger.counts[CRASHED]
        while self._ledger.counts[CRASHED] == before:
            pod = yield from self._one_of(self._training.at_work, "a gang to be at work")
            self._kill(pod["spec"]["nodeName"])
            yield from pause(2 * _DEAD_LAG)
            self._stage.nodes.heal(pod["spec"]["nodeName"])

    def saver_is_drained(self) -> Steps:
        """A node is drained under a program that answers SIGTERM by exiting 0."""

        def savers() -> list[Object]:
            pods = (worker.pod for worker in running(self._stage.sandbox.simulator))
            return [p for p in pods if saves_on_sigterm(p) and p["status"]["phase"] == "Running"]

        before = self._ledger.counts[SAVED]
        while self._ledger.counts[SAVED] == before:
            pod = yield from self._one_of(savers, "a program that saves")
            # A real kubelet takes a while to remove a pod, so Argo gets to see how it ended.
            self._patch_metadata(pod, {"finalizers": [_LINGERING]})
            self._stage.nodes.drain(pod["spec"]["nodeName"])
            yield from pause(self._stage.sandbox.simulator.stop_seconds + 3)
            self._patch_metadata(pod, {"$deleteFromPrimitiveList/finalizers": [_LINGERING]})
            self._stage.nodes.heal(pod["spec"]["nodeName"])

    def _one_of(self, pods: Callable[[], list[Object]], what: str) -> Generator[None, None, Object]:
        """Waits for such pods, and returns the newest, which has the most work left."""
        found: list[Object] = []

        def appeared() -> list[Object]:
            found[:] = self._call(pods)
            return found

        yield from wait(appeared, what)
        return max(found, key=lambda pod: pod["metadata"]["creationTimestamp"])

    def _patch_metadata(self, pod: Object, metadata: Object) -> None:
        name = pod["metadata"]["name"]
        try:
            self._stage.api.patch("Pod", name, {"metadata": metadata}, style="strategic")
        except ApiError as error:
            # The pod is gone, or is being deleted and so takes no new finalizer.
            if error.status not in (404, 422):
                raise

    def _kill(self, node: str) -> None:
        self._call(lambda: self._training.lose_power(node))
        self._stage.nodes.kill(node, lag=_DEAD_LAG)

    def _for_a_while(self, name: str, inflict: Callable[[str], object]) -> Fault:
        def fault() -> Steps:
            node = self._victim()
            inflict(node)
            yield from pause(self._dice.uniform(3, 8))
            self._stage.nodes.heal(node)

        fault.__name__ = name
        return fault

    def _victim(self) -> str:
        """A busy node, if there is one."""
        sandbox = self._stage.sandbox
        busy = sandbox.background.call(
            lambda: [worker.pod["spec"]["nodeName"] for worker in running(sandbox.simulator)]
        )
        choices = busy or self._fleet
        # One draw whatever the number of choices, so that the seed fixes the faults that follow.
        return str(choices[int(self._dice.random() * len(choices))])

    def _add(self, kind: str) -> str:
        name = f"{kind}-{next(self._numbers)}"
        return self._stage.nodes.add(name, gpus=GPUS_PER_NODE, dra=kind == DRA)[0]
