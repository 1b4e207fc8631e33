"""A made-up fleet behind the real dashboard, at sizes that would be slow to create in a cluster."""

import random
import time
from contextlib import closing, contextmanager

import msgspec
from aiohttp import web

from regang.api import health, names
from regang.api.incident import Recovery
from regang.cli.web.board import Board
from regang.cli.web.freshness import Status
from regang.cli.web.server import application
from regang.kube.meta import timestamp
from regang_sandbox.background import Background
from tests.builders import node, pod
from tests.incidents.records import failure, incident

PRODUCTS = ["NVIDIA-H100-80GB-HBM3"] * 3 + ["NVIDIA-A100-SXM4-80GB"] * 2 + ["NVIDIA-L40S"]
FAULTS = {
    "gpu-ecc-error": "container main on node {} exited 1 after an uncorrectable GPU memory error",
    "node-shutdown": "node {} shut down",
    "no-healthy-devices": "node {} rejected the pod, since it has no healthy GPU",
}
WEEK = 7 * 86400


def empty_board():
    return Board("https://cluster.example", names.NAMESPACE)


def quarantine(now):
    """Returns the annotations of a node that has had a strike, and has failed its probe."""
    strike = health.Strike(timestamp(now - 900), "no-healthy-devices", "vision/train-1")
    probe = health.Probe(timestamp(now - 90), timestamp(now - 60), "Quarantine", "Failed", "no GPU")
    until = timestamp(now + 600)
    record = health.Record(health.FORMAT, "Quarantined", until, (strike,), probes=(probe,))
    return {names.HEALTH: msgspec.json.encode(record).decode()}


def week_of_incidents(count, nodes, namespaces=("llm", "speech", "vision")):
    chance, now = random.Random(2), time.time()
    for index in range(count):
        ago, members = -chance.uniform(600, WEEK - 3600), chance.choice([1, 1, 2, 4, 16])
        host, (rule, summary) = chance.choice(nodes), chance.choice(list(FAULTS.items()))
        name = f"{chance.choice(['pretrain', 'finetune', 'distil'])}-{index}"
        lost = failure(
            ago,
            started=ago - chance.uniform(60, 1500),
            restarted=ago + chance.uniform(20, 500),
            start=now,
            workflow=name,
            step=f"{name}.train(0)",
            gang="train" * (members > 1),
            pod=f"{name}-train-{chance.getrandbits(31)}",
            members=members,
            gpus=8 * members,
            recovery=chance.choice([Recovery.SUCCEEDED, Recovery.RESTARTED]),
        )
        where = {"namespace": chance.choice(namespaces), "node": host}
        yield incident(lost, rule=rule, summary=summary.format(host), **where)


def busy_board(size, incidents=0):
    board, chance, now = empty_board(), random.Random(1), time.time()
    hosts = [f"gpu-{index}" for index in range(size)]
    for index, name in enumerate(hosts):
        made = node(name, labels={"nvidia.com/gpu.product": PRODUCTS[index % 6]})
        if index % 100 == 7:
            made.metadata.annotations = quarantine(now)
        board.on_node(None, made)
        if gpus := chance.choice([0, 2, 4, 8, 8, 8]):
            labels, status = {names.ARGO_WORKFLOW: f"job-{index // 4}"}, {"phase": "Running"}
            running = pod(f"run-{index}", gpus=gpus, nodeName=name, labels=labels, status=status)
            board.on_pod(None, running)
    for each in week_of_incidents(incidents, hosts):
        board.on_incident(None, each)
    return board


@contextmanager
def serving(board):
    runner = web.AppRunner(application(board, "token", Status))

    async def start():
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()

    with closing(Background()) as background:
        background.run(start())
        try:
            yield f"http://127.0.0.1:{runner.addresses[0][1]}/token/"
        finally:
            background.run(runner.cleanup())
