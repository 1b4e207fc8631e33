"""A made-up fleet behind the real dashboard, at sizes that would be slow to create in a cluster."""

import random
import time
from contextlib import closing, contextmanager

import msgspec
from aiohttp import web

from regang.api import health, names
from regang.cli.web.board import Board
from regang.cli.web.server import application
from regang.kube.meta import timestamp
from regang_sandbox.background import Background
from tests.builders import REJECTED, node, pod

PRODUCTS = ["NVIDIA-H100-80GB-HBM3"] * 3 + ["NVIDIA-A100-SXM4-80GB"] * 2 + ["NVIDIA-L40S"]


def busy_board(size):
    board = Board("https://cluster.example", time.time, names.NAMESPACE)
    chance, now = random.Random(1), time.time()
    for index in range(size):
        made = node(f"gpu-{index:04}", labels={"nvidia.com/gpu.product": PRODUCTS[index % 6]})
        if index % 100 == 7:
            strike = health.Strike(timestamp(now), "no-healthy-devices")
            record = health.Record(health.FORMAT, "Quarantined", timestamp(now + 600), (strike,))
            made.metadata.annotations = {names.HEALTH: msgspec.json.encode(record).decode()}
            board.on_pod(None, pod(f"train-{index}", nodeName=made.metadata.name, status=REJECTED))
        board.on_node(None, made)
        board.on_pod(None, pod(gpus=chance.choice([0, 2, 4, 8, 8]), nodeName=made.metadata.name))
    return board


@contextmanager
def serving(board, trouble=lambda: None):
    runner = web.AppRunner(application(board, "token", trouble))

    async def start():
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()

    with closing(Background()) as background:
        background.run(start())
        try:
            yield f"http://127.0.0.1:{runner.addresses[0][1]}/token/"
        finally:
            background.run(runner.cleanup())
