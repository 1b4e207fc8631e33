"""The plugin's footprint, and how fast gangs start and stop: `python -m benchmarks.plugin`.

With --argo it measures Argo's own delay in noticing the plugin's reply, under three settings. With
--retry it measures a lost member to the next attempt bound, under Argo's default settings.
"""

import asyncio
import itertools
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import click
import httpx

from benchmarks.scheduler.arena import NAMESPACE, Arena, cpu_seconds
from regang.api import names
from regang_sandbox.api import Object
from regang_sandbox.nodes import outcomes
from regang_sandbox.processes import LOOPBACK, Process, free_port, listening
from regang_sandbox.sandbox import Sandbox
from regang_sandbox.waiting import until
from regang_sandbox.workspace import Workspace, has_ended
from tests.builders import raw_pod
from tests.gangs import scenes

_STARTS = 5
_GANGS = 25
_TEMPLATES = 200
_LOSSES = ((4, 5), (64, 2))
"""Members, and trials."""
_BURSTS = ((100, 4), (10, 64))
"""Gangs, and the members of each."""
_ARGO_TRIALS = 5
_RETRY_TRIALS = 10
_RETRIED_SIZE = 4
_STOCK = {"DEFAULT_REQUEUE_TIME": "10s", "INFORMER_WRITE_BACK": "false"}
_ARGO_SETTINGS = (
    {},
    {"ARGO_AGENT_PATCH_RATE": "1s"},
    {"ARGO_AGENT_PATCH_RATE": "1s", "DEFAULT_REQUEUE_TIME": "2s"},
)

Row = tuple[str, str]


def _spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.2f} s ({max(seconds):.2f} s) of {len(seconds)}"


@contextmanager
def _first_times(
    w: Workspace, kind: str, happened: Callable[[Object], object]
) -> Iterator[dict[str, float]]:
    """By name, when each object was first seen to pass the test."""
    times: dict[str, float] = {}

    def see(obj: Object, _exists: bool) -> None:
        if happened(obj):
            times.setdefault(obj["metadata"]["name"], time.perf_counter())

    with w.sandbox.watching(kind, see, w.namespace):
        yield times


def _is_over(gang: Object) -> bool:
    return "finishedAt" in gang.get("status", {})


def _start_plugin(w: Workspace, port: int) -> tuple[Process, float]:
    token = w.sandbox.folder / "token"
    token.write_text("secret")
    rights = w.sandbox.control_plane.kubeconfig_for(w.namespace, "regang-executor-plugin")
    flags = [f"--port={port}", f"--token-file={token}", f"--kubeconfig={rights}"]
    plugin = w.sandbox.supervisor.process("plugin", [sys.executable, "-m", "regang_plugin", *flags])
    began = time.perf_counter()
    plugin.start()
    while not listening(port):
        if not plugin.running:
            raise click.ClickException(f"the plugin ended: {plugin.output()}")
        time.sleep(0.01)
    return plugin, time.perf_counter() - began


def _plugin(w: Workspace) -> Iterator[Row]:
    """We stand in for Argo's agent, so as to see the moment of each reply."""
    port, starts = free_port(), []
    for start in range(_STARTS):
        plugin, seconds = _start_plugin(w, port)
        starts.append(seconds)
        if start < _STARTS - 1:
            plugin.kill()
    yield "Plugin's start to listening", _spread(starts)

    hold = {"name": "hold", "suspend": {}}
    others = (
        {"name": f"t{n}", "container": scenes.container("x" * 4000)} for n in range(_TEMPLATES)
    )
    owner = w.api.create(scenes.workflow("calls", hold, *others))["metadata"]
    w.api.wait("Workflow", "calls", lambda found: found["status"]["startedAt"])
    http = httpx.Client(headers={"Authorization": "Bearer secret"}, trust_env=False, timeout=30)

    def follow(index: int) -> tuple[str, float]:
        # The ends fall all over the polling period. One template is as large as is allowed.
        script = f"sleep {3 + index * 0.23:.2f}; echo {'x' * (0 if index else 250_000)}"
        step = scenes.plugin_step(script=script, body={"id": (name := f"calls.t{index}/0")})
        call = {"workflow": {"metadata": owner}, "template": step}
        url = f"http://{LOOPBACK}:{port}/api/v1/template.execute"
        while "requeue" in (reply := http.post(url, json=call).json()):
            time.sleep(int(reply["requeue"].removesuffix("ms")) / 1000)
        if reply["node"]["phase"] != "Succeeded":
            raise click.ClickException(f"{name}: {reply}")
        return name, time.perf_counter()

    with http, _first_times(w, "Gang", _is_over) as ends, ThreadPoolExecutor(_GANGS) as pool:
        replies = dict(pool.map(follow, range(_GANGS)))
        until(lambda: len(ends) == _GANGS, "the ends to be seen")
    gangs = (each["metadata"] for each in w.api.list("Gang"))
    delays = [replies[g["annotations"]["regang.io/id"]] - ends[g["name"]] for g in gangs]
    yield "Gang's end to the plugin's reply", _spread(delays)
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{plugin.pid}/status").read_text())
    yield f"Plugin's peak memory, {_GANGS} gangs of one workflow", f"{int(peak[1]) / 1024:.0f} MiB"
    plugin.kill()
    w.api.delete("Workflow", "calls")


def _loss(w: Workspace, form: str, size: int, trial: int) -> float:
    """From a kubelet's eviction of one member until the last survivor's kubelet is told to stop."""
    name = f"{form}-{size}-{trial}"
    if form == "plugin":
        w.api.create(scenes.gang(name, size))
        labels = f"{names.GANG}={name}"
    else:
        w.submit(scenes.workflow(name, *scenes.step_gang(size, retryStrategy=scenes.ON_ERROR)))
        labels = scenes.of_workflow(name)
    *others, lost = scenes.running(w, size, labels)
    survivors = [pod["metadata"]["name"] for pod in others]
    with _first_times(w, "Pod", lambda pod: "activeDeadlineSeconds" in pod["spec"]) as stops:
        time.sleep(1)
        began = time.perf_counter()
        w.pods.end(lost, outcomes.evicted())
        until(lambda: all(each in stops for each in survivors), "the survivors to be stopped")
    w.api.delete("Gang" if form == "plugin" else "Workflow", name)
    until(lambda: not scenes.members(w, labels), "the members to go")
    return max(stops[each] for each in survivors) - began


def _losses(w: Workspace) -> Iterator[Row]:
    for form in ("plugin", "steps"):
        for size, trials in _LOSSES:
            seconds = [_loss(w, form, size, trial) for trial in range(trials)]
            yield f"Lost member to survivors stopped, {form}, {size} members", _spread(seconds)


def _large_gangs(sizes: tuple[int, ...]) -> Iterator[Row]:
    """On nodes without kubelets, so that the machine goes to the control plane and to regang."""
    with Sandbox() as sandbox:
        sandbox.regang.start()
        api = sandbox.control_plane.create_namespace(NAMESPACE)
        sandbox.regang.enable_plugin(NAMESPACE)
        sandbox.nodes.add(*(f"gpu-{n}" for n in range(sum(sizes) + 1)), inert=True)
        arena, (controller,) = Arena(sandbox), sandbox.regang.replicas

        async def time_to_bind(size: int) -> float:
            async with arena.session() as session, arena.watching(session) as bindings:
                began = time.perf_counter()
                api.create(scenes.gang(f"of-{size}", size, gpus=8))
                return await bindings.reach(size, pause=0.01) - began

        asyncio.run(time_to_bind(1))
        for size in sizes:
            before = cpu_seconds(controller)
            seconds = asyncio.run(time_to_bind(size))
            api.wait("Gang", f"of-{size}", lambda found: found["status"]["startedAt"])
            ours = cpu_seconds(controller) - before
            figures = f"{seconds:.2f} s, {1000 * seconds / size:.1f} ms a member"
            yield f"Gang of {size:,} created to all bound", f"{figures}; our CPU {ours:.2f} s"


def _starts(crowd: int) -> Iterator[Row]:
    """Many small gangs at once, first in an empty namespace and then beside `crowd` other pods."""
    with Sandbox() as sandbox:
        sandbox.regang.start()
        api = sandbox.control_plane.create_namespace(NAMESPACE)
        sandbox.regang.enable_plugin(NAMESPACE)
        hosts = sandbox.nodes.add(*(f"gpu-{n}" for n in range(200 + crowd // 50)), inert=True)
        arena, (controller,) = Arena(sandbox), sandbox.regang.replicas
        numbers = itertools.count()

        async def rate(count: int, size: int) -> float:
            async with arena.session() as session, arena.watching(session) as bindings:
                began = time.perf_counter()
                for number in itertools.islice(numbers, count):
                    api.create(scenes.gang(f"gang-{number}", size, gpus=0))
                return count / (await bindings.reach(count * size, pause=0.01) - began)

        def measure(where: str) -> Iterator[Row]:
            # Once this one is bound, the controller has seen every pod before it.
            asyncio.run(rate(1, 1))
            for count, size in _BURSTS:
                before = cpu_seconds(controller), arena.server_seconds()
                started = asyncio.run(rate(count, size))
                ours = 1000 * (cpu_seconds(controller) - before[0]) / count
                server = 1000 * (arena.server_seconds() - before[1]) / count
                cpu = f"CPU a gang: ours {ours:.0f} ms, the API server's and etcd's {server:.0f} ms"
                yield f"Gangs of {size} started a second, {where}", f"{started:.1f}; {cpu}"

        yield from measure("in an empty namespace")
        places = enumerate(itertools.islice(itertools.cycle(hosts), crowd))
        arena.load([raw_pod(f"p{n}", namespace=NAMESPACE, gpus=0, nodeName=at) for n, at in places])
        yield from measure(f"among {crowd:,} pods")


def _argos_delay(w: Workspace) -> Iterator[Row]:
    for number, settings in enumerate(_ARGO_SETTINGS):
        w.argo.start(env=_STOCK | settings)
        w.argo.wait_for_plugin(w.namespace)
        runs = [f"run-{number}-{trial}" for trial in range(_ARGO_TRIALS)]
        with (
            _first_times(w, "Gang", _is_over) as ends,
            _first_times(w, "Workflow", has_ended) as noticed,
        ):
            for trial, name in enumerate(runs):
                # The ends fall all over Argo's period of 10 s.
                step = scenes.plugin_step(script=f"sleep {2 + 2 * trial}")
                w.submit(scenes.workflow(name, step))
            until(lambda: noticed.keys() >= set(runs), "the workflows to end")  # noqa: B023
        ended = {gang.rpartition("-")[0]: at for gang, at in ends.items()}
        label = ", ".join(f"{key}={value}" for key, value in settings.items()) or "defaults"
        yield (
            f"Gang's end to its workflow's, {label}",
            _spread([noticed[r] - ended[r] for r in runs]),
        )


def _retries(w: Workspace) -> Iterator[Row]:
    w.argo.start(env=_STOCK)
    w.argo.wait_for_plugin(w.namespace)
    forms = {
        "plugin": [scenes.plugin_step(replicas=_RETRIED_SIZE, retryStrategy=scenes.ON_ERROR)],
        "steps": scenes.step_gang(_RETRIED_SIZE, retryStrategy=scenes.ON_ERROR),
    }

    def time_to_retry(form: str, trial: int) -> float:
        name = w.submit(scenes.workflow(f"{form}-{trial}", *forms[form]))
        first = scenes.running(w, _RETRIED_SIZE, scenes.of_workflow(name))
        # Argo has settled by then, and the losses fall all over its period of 10 s.
        time.sleep(25 + 10 * trial / _RETRY_TRIALS)
        began = time.perf_counter()
        w.pods.end(first[0], outcomes.evicted())

        def all_bound() -> list[float] | None:
            times = (at for pod, at in bound.copy().items() if pod.startswith(f"{name}-"))
            later = [at for at in times if at > began]
            return later if len(later) == _RETRIED_SIZE else None

        return max(until(all_bound, "the retry to be bound")) - began

    with _first_times(w, "Pod", lambda pod: "nodeName" in pod["spec"]) as bound:
        for form in forms:
            with ThreadPoolExecutor(_RETRY_TRIALS) as pool:
                seconds = list(pool.map(partial(time_to_retry, form), range(_RETRY_TRIALS)))
            yield f"Lost member to the next attempt bound, {form}", _spread(seconds)


def _with_argo(*parts: Callable[[Workspace], Iterator[Row]]) -> Iterator[Row]:
    with Sandbox() as sandbox:
        sandbox.start_stock()
        sandbox.regang.start()
        sandbox.regang.wait_armed()
        with Workspace(sandbox) as w:
            w.enable_plugin()
            w.nodes.add(*(f"gpu-{index}" for index in range(16)))
            for part in parts:
                yield from part(w)


@click.command(help=__doc__)
@click.option("--size", "sizes", multiple=True, default=(256, 512, 1024, 2048), show_default=True)
@click.option("--argo", is_flag=True, help="Measure Argo's delay instead.")
@click.option("--retry", is_flag=True, help="Measure the time to a retry instead.")
@click.option("--starts", is_flag=True, help="Measure only how many gangs start a second.")
@click.option("--crowd", type=click.IntRange(1), default=20_000, help="Other pods beside those.")
def main(sizes: tuple[int, ...], argo: bool, retry: bool, starts: bool, crowd: int) -> None:
    click.echo("| Measure | Median (worst) |\n|---|---|")
    others = () if starts else (_with_argo(_plugin, _losses), _large_gangs(sizes))
    ours = itertools.chain(*others, _starts(crowd))
    instead = [part for part, chosen in ((_argos_delay, argo), (_retries, retry)) if chosen]
    for measure, figure in _with_argo(*instead) if instead else ours:
        click.echo(f"| {measure} | {figure} |")


if __name__ == "__main__":
    main()
