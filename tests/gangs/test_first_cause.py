"""No order in which the members' ends are reported changes whose fault a gang's end is."""

import asyncio
import random
from types import SimpleNamespace

import msgspec
import pytest

from regang.api import names
from regang.api.policy import PolicySpec
from regang.kube.meta import timestamp
from regang.kube.pods import Pod
from regang_controller.controllers.members.first_cause import FirstCause
from regang_controller.services.classifier import Classifier
from tests.builders import raw_pod
from tests.gangs.scenes import PEER_LOST

START = 1_700_000_000
LOGS = {
    "bug": "KeyError: 'lr'\n",
    "peer-lost": PEER_LOST.log,
    "gpu-fault": "CUDA error: uncorrectable ECC error encountered\n",
}
KINDS = (*LOGS, "peer-lost", "peer-lost", "eviction", "reboot", "survivor")


def member(rank, version, status, annotations):
    raw = raw_pod(
        f"member-{rank}",
        labels={names.GANG: "train"},
        annotations=annotations,
        nodeName=f"node-{rank}",
        status=status,
    )
    raw["metadata"] |= {"uid": str(rank), "resourceVersion": str(version)}
    return msgspec.convert(raw, Pod)


def ended(kind, at, *, stopped):
    """What a kubelet reports. It names our deadline even if the program had exited before it."""
    code, reason = {"eviction": (137, "Error"), "reboot": (255, "Unknown")}.get(kind, (1, "Error"))
    state = {"terminated": {"exitCode": code, "reason": reason, "finishedAt": timestamp(at)}}
    status = {"phase": "Failed", "containerStatuses": [{"name": "main", "state": state}]}
    if kind == "eviction":
        return status | {"reason": "Evicted", "message": "The node was low on resource: memory."}
    return status | ({"reason": "DeadlineExceeded"} if stopped else {})


def is_infrastructures(ends):
    """The expected answer, from the whole story."""
    kinds = [kind for _, kind in sorted(ends) if kind not in ("peer-lost", "survivor")]
    return "reboot" in kinds or kinds[:1] in (["gpu-fault"], ["eviction"])


async def decide(ends, order, *, stores_revisions):
    """Reports the ends in that order, and returns the first cause that is called final."""
    stopped_at = START + 5

    async def read_log(method, path, params):
        rank = int(path.split("/")[-2].removeprefix("member-"))
        return LOGS.get(ends[rank][1], "").encode()

    def clock():
        return stopped_at

    policies = SimpleNamespace(current=PolicySpec())
    classifier = Classifier(SimpleNamespace(request=read_log), policies, clock)
    nodes = SimpleNamespace(get=lambda *key: None)
    first_cause = FirstCause(SimpleNamespace(classifier=classifier, nodes=nodes, clock=clock))
    stop = {names.STOPPED_FOR: "", names.STOPPED_AT: str(stopped_at)}
    pods = [member(rank, 0, {"phase": "Running"}, stop) for rank in range(len(ends))]
    provisional = None
    for rank in order:
        at, kind = ends[rank]
        stopped = provisional is not None
        status = ended(kind, stopped_at if kind == "survivor" else at, stopped=stopped)
        pods[rank] = member(rank, 1, status, stop if stopped else {})
        provisional = provisional or first_cause.guess(pods)
        cause, final = await first_cause.decide(pods, provisional)
        if final:
            return cause
        if stores_revisions:
            provisional = cause
    return None


@pytest.mark.parametrize("stores_revisions", [False, True], ids=["steps", "plugin"])
def test_the_order_of_the_reports_never_changes_the_phase(stores_revisions):
    chance = random.Random(13)

    async def play(ends):
        ranks = range(len(ends))
        for _ in range(6):
            order = chance.sample(ranks, len(ends))
            # A survivor ends only in answer to our stop, which follows the first report.
            if ends[order[0]][1] != "survivor":
                cause = await decide(ends, order, stores_revisions=stores_revisions)
                assert cause.infrastructure == is_infrastructures(ends), (ends, order, cause)

    for _ in range(200):
        seconds = chance.sample(range(START, START + 5), chance.randint(2, 5))
        asyncio.run(play([(at, chance.choice(KINDS)) for at in seconds]))
