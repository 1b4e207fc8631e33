"""A fleet with broken nodes, under four ways of retrying: `python -m benchmarks.fleet`."""

import random
import sched
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import click
from rich.console import Console
from rich.table import Table

from benchmarks.fleet_chart import Measure, chart
from benchmarks.fleet_workflows import BUG, hit_its_bug, one_step, was_rejected
from regang.api import names
from regang_sandbox.api import Object
from regang_sandbox.sandbox import Sandbox
from regang_sandbox.waiting import until
from regang_sandbox.workspace import Workspace, has_ended

ARRIVALS_PER_NODE = 0.1
"""Workflows a second."""
STUCK_AFTER = 23
"""Seconds with no change to any pod: longer than any step runs."""


@dataclass(frozen=True)
class Contender:
    name: str
    policy: str = "OnError"
    argo_config: Object | None = None
    with_regang: bool = False


CONTENDERS = (
    Contender("OnError"),
    Contender("failedPodRestart", argo_config={"failedPodRestart": {"enabled": True}}),
    Contender("Always", policy="Always"),
    Contender("regang", with_regang=True),
)


@dataclass(frozen=True)
class Result:
    succeeded: int
    reruns: int
    wasted: int
    seconds: int
    stuck: int


def timetable(stage: Workspace, policy: str, nodes: int, count: int, seed: int) -> sched.scheduler:
    """The same arrivals and faults, at the same times, for every contender."""
    dice, events = random.Random(seed), sched.scheduler()
    fleet = stage.nodes.add(*(f"gpu-{index:03}" for index in range(nodes)))
    span = count / (nodes * ARRIVALS_PER_NODE)
    strategy = {"retryPolicy": policy, "limit": "3", "backoff": {"duration": "1", "factor": "2"}}
    for index in range(count):
        script = f"sleep {dice.uniform(10, 20):.1f}"
        if index % 10 == 9:
            script = f"sleep {dice.uniform(2, 10):.1f}; exit {BUG}"
        workflow = one_step(f"train-{index}", script, strategy)
        events.enter(span * index / count, 1, stage.submit, (workflow,))
    black_hole, rebooted, *spot = dice.sample(fleet, 2 + max(nodes // 20, 1))
    events.enter(0.1 * span, 0, stage.nodes.black_hole, (black_hole,))
    events.enter(0.4 * span, 0, stage.nodes.reboot, (rebooted,))
    events.enter(0.9 * span, 0, stage.nodes.heal, (rebooted,))
    for node in spot:
        events.enter(dice.uniform(0.3, 1) * span, 0, stage.nodes.shut_down, (node,))
    return events


def measure(contender: Contender, nodes: int, count: int, seed: int) -> Result:
    pods: dict[str, Object] = {}
    phases: dict[str, str] = {}
    latest = {"change": 0.0, "end": 0.0}

    def see_pod(pod: Object, exists: bool) -> None:
        pods[pod["metadata"]["uid"]] = pod
        latest["change"] = time.monotonic()

    def over() -> bool:
        return len(phases) == count or time.monotonic() > latest["change"] + STUCK_AFTER

    def see_workflow(workflow: Object, exists: bool) -> None:
        if has_ended(workflow) and workflow["metadata"]["name"] not in phases:
            latest["end"] = time.monotonic()
            phases[workflow["metadata"]["name"]] = workflow["status"]["phase"]

    with Sandbox() as sandbox:
        sandbox.regang.install()
        sandbox.argo.start(contender.argo_config)
        sandbox.start_kubernetes()
        if contender.with_regang:
            sandbox.regang.start()
            sandbox.regang.wait_armed()
        stage = Workspace(sandbox)
        stage.add_namespace(stage.namespace)
        with sandbox.watching("Pod", see_pod), sandbox.watching("Workflow", see_workflow):
            events = timetable(stage, contender.policy, nodes, count, seed)
            began = time.monotonic()
            events.run()
            until(over, "the fleet to fall idle", timeout=600)
    bugs = Counter(
        p["metadata"]["labels"][names.ARGO_WORKFLOW] for p in pods.values() if hit_its_bug(p)
    )
    return Result(
        succeeded=list(phases.values()).count("Succeeded"),
        reruns=bugs.total() - len(bugs),
        wasted=sum(map(was_rejected, pods.values())),
        seconds=round(latest["end"] - began),
        stuck=count - len(phases),
    )


@click.command(help=__doc__)
@click.option("--nodes", default=100, show_default=True, type=click.IntRange(5))
@click.option("--workflows", default=500, show_default=True, type=click.IntRange(10))
@click.option("--seed", default=1, show_default=True)
@click.option(
    "--chart", "chart_path", type=click.Path(path_type=Path), help="An SVG file to write."
)
def main(nodes: int, workflows: int, seed: int, chart_path: Path | None) -> None:
    console, results = Console(), {}
    for contender in CONTENDERS:
        with console.status(contender.name):
            results[contender.name] = measure(contender, nodes, workflows, seed)
    sound = workflows - workflows // 10
    measures = [
        Measure(title, note, {name: getattr(result, field) for name, result in results.items()})
        for field, title, note in (
            ("succeeded", "Workflows finished", f"of {sound} with no bug; more is better"),
            ("reruns", "Reruns of buggy steps", "fewer is better"),
            ("wasted", "Attempts wasted on bad nodes", "fewer is better"),
            ("seconds", "Total time", "seconds until the last workflow to end"),
        )
    ]
    faults = "a black hole, a reboot and spot losses"
    title = f"{workflows} workflows on {nodes} simulated nodes, with {faults}"
    table = Table("", *results, title=title)
    for row in measures:
        table.add_row(row.title, *map(str, row.values.values()))
    table.add_row("Workflows stuck", *(str(result.stuck) for result in results.values()))
    console.print(table)
    if chart_path:
        chart_path.write_text(chart(title, measures, highlight="regang"))


if __name__ == "__main__":
    main()
