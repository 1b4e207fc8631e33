"""The faults. Each is a generator that yields while it waits, so that one thread runs them all."""

import itertools
import random
import signal
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterator
from pathlib import Path

from benchmarks.chaos.ledger import GPUS_PER_NODE
from benchmarks.chaos.load import Load
from benchmarks.chaos.proxy import Proxy
from regang.api import names
from regang_sandbox.installation import ACCOUNT, NAMESPACE, Replica
from regang_sandbox.workspace import Workspace

Steps = Iterator[None]
Fault = Callable[[], Steps]
_NODES = 10


def pause(seconds: float) -> Steps:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        yield


def wait(check: Callable[[], object], what: str, timeout: float = 120) -> Steps:
    for _ in pause(timeout):
        if check():
            return
        yield
    raise TimeoutError(f"waited {timeout} s for {what}")


def deal(deck: list[Fault], dice: random.Random, more: Callable[[], bool], log: Counter) -> Steps:
    """Plays the whole deck in a random order, and again for as long as `more` says."""
    for round_number in itertools.count():
        for fault in dice.sample(deck, len(deck)):
            if round_number and not more():
                return
            log[fault.__name__.replace("_", " ")] += 1
            yield from fault()
            yield from pause(dice.uniform(1, 2))


class ControllerFaults:
    def __init__(self, stage: Workspace, proxy: Proxy, load: Load) -> None:
        self.takeovers: dict[str, list[float]] = defaultdict(list)
        self.rejections_owed = 0
        self.deck = [self.crash, self.freeze, self.clean_stop, self.outage, self.api_restart]
        self._stage, self._proxy, self._load = stage, proxy, load
        self._crashes = 0

    def crash(self) -> Steps:
        """SIGKILL: in turn between two binds of a gang, and at no moment in particular."""
        leader, killed = (yield from self._leader()), []

        def kill() -> None:
            killed.append(time.monotonic())
            leader.kill()

        self._crashes += 1
        if self._crashes % 2:
            self._proxy.cut_gang = kill
            self._load.submit("steps")
            yield from wait(lambda: killed, "a gang to be bound")
        else:
            kill()
        yield from self._succession(leader, "crash", killed[0])
        leader.start()

    def freeze(self) -> Steps:
        """The leader thaws to find a gang to bind, and its Lease taken."""
        leader = yield from self._leader()
        leader.freeze()
        yield from self._succession(leader, "freeze", time.monotonic())
        self._load.submit("steps")
        leader.thaw()
        yield from pause(2)

    def clean_stop(self) -> Steps:
        leader = yield from self._leader()
        began = time.monotonic()
        leader.send_signal(signal.SIGTERM)
        yield from self._succession(leader, "clean stop", began)
        yield from wait(lambda: not leader.running, "the old leader to exit")
        leader.start()

    def outage(self) -> Steps:
        """Both replicas are down while a kubelet rejects a step."""
        yield from self._leader()
        self._stage.regang.stop()
        self.rejections_owed = 1
        self._load.submit("step")
        for _ in pause(20):
            if not self.rejections_owed:
                break
            yield
        yield from pause(3)
        self.rejections_owed = 0
        for replica in self._stage.regang.replicas:
            replica.start()

    def api_restart(self) -> Steps:
        plane = self._stage.sandbox.control_plane
        plane.apiserver.kill()
        time.sleep(1)
        plane.start()
        yield

    def _leader(self) -> Generator[None, None, Replica]:
        replicas = self._stage.regang.replicas
        yield from wait(lambda: all(replica.ready() for replica in replicas), "both replicas")
        yield from wait(lambda: self._proxy.leader is not None, "a leader")
        return replicas[self._proxy.leader]

    def _succession(self, old: Replica, cause: str, since: float) -> Steps:
        other = 1 - self._stage.regang.replicas.index(old)
        yield from wait(lambda: self._proxy.leader == other, f"a new leader after a {cause}")
        self.takeovers[cause].append(self._proxy.led_since - since)


class WireFaults:
    def __init__(self, stage: Workspace, proxy: Proxy) -> None:
        self.deck = [self.error_storm, self.expired_watches, self.new_token, self.new_certificate]
        self.token_file: Path = stage.sandbox.folder / "controller-token"
        self._stage, self._proxy = stage, proxy
        self._write_token()

    def error_storm(self) -> Steps:
        self._proxy.error_rate = 0.3
        yield from pause(5)
        self._proxy.error_rate = 0

    def expired_watches(self) -> Steps:
        self._stage.sandbox.background.call(self._proxy.expire_watches)
        yield

    def new_token(self) -> Steps:
        old = self.token_file.read_text()
        self._write_token()
        self._proxy.retired_tokens.add(old)
        yield

    def new_certificate(self) -> Steps:
        self._stage.api.delete("Secret", names.WEBHOOK_SECRET, NAMESPACE)
        yield

    def _write_token(self) -> None:
        fresh = self.token_file.with_suffix(".new")
        fresh.write_text(self._stage.sandbox.control_plane.token(NAMESPACE, ACCOUNT))
        fresh.replace(self.token_file)


class NodeFaults:
    def __init__(self, stage: Workspace, dice: random.Random) -> None:
        nodes = stage.nodes
        kinds = (
            nodes.unhealthy,
            nodes.black_hole,
            nodes.reboot,
            nodes.shut_down,
            nodes.kill,
            nodes.drain,
        )
        self.deck: list[Fault] = [*map(self._for_a_while, kinds), self.node_deleted]
        self._stage, self._dice = stage, dice
        self._names = (f"gpu-{number}" for number in itertools.count())
        self._fleet = [self._add() for _ in range(_NODES)]

    def node_deleted(self) -> Steps:
        index = self._dice.randrange(_NODES)
        self._stage.nodes.delete(self._fleet[index])
        self._fleet[index] = self._add()
        yield from pause(2)

    def _for_a_while(self, inflict: Callable[[str], object]) -> Fault:
        def fault() -> Steps:
            node = self._dice.choice(self._fleet)
            inflict(node)
            yield from pause(self._dice.uniform(3, 8))
            self._stage.nodes.heal(node)

        fault.__name__ = f"node {inflict.__name__}"
        return fault

    def _add(self) -> str:
        return self._stage.nodes.add(next(self._names), gpus=GPUS_PER_NODE)[0]
