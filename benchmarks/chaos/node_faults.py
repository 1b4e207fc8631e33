"""What befalls the nodes."""

import itertools
import random
from collections.abc import Callable

from benchmarks.chaos.ledger import GPUS_PER_NODE
from benchmarks.chaos.programs import running
from benchmarks.chaos.tracks import Fault, Steps, pause
from regang_sandbox.workspace import Workspace

_NODES = 12


class NodeFaults:
    def __init__(self, stage: Workspace, dice: random.Random) -> None:
        nodes = stage.nodes
        for_a_while = (
            self._for_a_while("node_unhealthy", nodes.unhealthy),
            self._for_a_while("node_black_hole", nodes.black_hole),
            self._for_a_while("node_rebooted", nodes.reboot),
            self._for_a_while("node_shut_down", nodes.shut_down),
            self._for_a_while("node_dead", nodes.kill),
            self._for_a_while("node_drained", nodes.drain),
        )
        self.deck: list[Fault] = [*for_a_while, self.node_deleted]
        self._stage, self._dice = stage, dice
        self._names = (f"gpu-{number}" for number in itertools.count())
        self._fleet = [self._add() for _ in range(_NODES)]

    def node_deleted(self) -> Steps:
        node = self._victim()
        self._stage.nodes.delete(node)
        self._fleet[self._fleet.index(node)] = self._add()
        yield from pause(2)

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

    def _add(self) -> str:
        return self._stage.nodes.add(next(self._names), gpus=GPUS_PER_NODE)[0]
