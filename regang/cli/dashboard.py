"""`regang dashboard` serves a live page of the fleet on this machine."""

import asyncio
import contextlib
import logging
import os
import secrets

import click
from aiohttp import web

from regang.api import resources
from regang.api.incident import Incident
from regang.api.stored_gang import StoredGang
from regang.cli import claimed_gpus, installation, leader, terminal
from regang.cli.target import Target, targeted
from regang.cli.web.board import Board
from regang.cli.web.freshness import Freshness
from regang.cli.web.server import application
from regang.dra_caches import DraCaches
from regang.kube.cache import Cache
from regang.kube.client import Client, ignore_status
from regang.kube.nodes import Node
from regang.kube.pods import Pod

_HOST = "127.0.0.1"


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="Default: any free port.")
@targeted()
def dashboard(target: Target, port: int) -> None:
    """It listens on loopback, at a secret address, and only reads. Ctrl-C ends it."""
    with contextlib.suppress(KeyboardInterrupt):
        target.run(lambda client: _serve(client, target.credentials.server, port))


async def _serve(client: Client, cluster: str, port: int) -> None:
    # The page says when the cluster cannot be reached.
    logging.getLogger("regang.kube.cache").setLevel(logging.ERROR)
    # A cache would retry for ever without the rights, so check them first.
    await _touch(client, resources.NODES)
    await _touch(client, resources.PODS)
    with ignore_status(404):
        await _touch(client, resources.GANGS)
    await claimed_gpus.warn_of_missing_rights(client)
    home = await installation.namespace(client)
    board = Board(cluster, home)
    nodes = Cache(client, resources.NODES.path(), Node)
    unsuccessful = {"fieldSelector": "status.phase!=Succeeded"}
    pods = Cache(client, resources.PODS.path(), Pod, params=unsuccessful)
    gangs = Cache(client, resources.GANGS.path(), StoredGang)
    incidents = Cache(client, resources.INCIDENTS.path(), Incident)
    dra = DraCaches(client)
    freshness = Freshness(
        client,
        home,
        {"nodes": nodes, "pods": pods, "gangs": gangs},
        incidents,
        lambda lease: board.on_schedulers(leader.scheduler_names(lease)),
    )
    token = secrets.token_urlsafe(16)
    runner = web.AppRunner(application(board, token, freshness.status), access_log=None)
    async with contextlib.AsyncExitStack() as stack:
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, _HOST, port).start()
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise terminal.Failure(f"cannot listen on port {port}: {cause}") from error
        feed = claimed_gpus.Feed(dra, board.on_pod, board.on_node)
        stack.enter_context(feed.following(pods, nodes))
        stack.enter_context(gangs.subscribe(board.on_gang))
        tasks = await stack.enter_async_context(asyncio.TaskGroup())
        for cache in (nodes, pods, gangs, incidents, dra):
            tasks.create_task(cache.run())
        tasks.create_task(board.retries.run(client))
        tasks.create_task(freshness.run())
        terminal.say(f"http://{_HOST}:{runner.addresses[0][1]}/{token}/")
        terminal.note("Open that address. Ctrl-C ends the dashboard.")
        # Half of the history would give wrong totals.
        await incidents.synced()
        with incidents.subscribe(board.on_incident):
            await asyncio.Future()


async def _touch(client: Client, kind: resources.Resource) -> None:
    await client.request("GET", kind.path(), params={"limit": "1"}, within=10)
