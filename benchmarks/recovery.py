"""From a kubelet's rejection to the retry's binding: `python -m benchmarks.recovery`.

Argo's own time is that of stock Argo with `retryPolicy: Always`, up to the retry's creation.
"""

import statistics
import time
from collections import defaultdict

import click
from rich.console import Console
from rich.table import Table

from benchmarks.fleet_workflows import one_step
from regang.api import names
from regang_sandbox.api import Object
from regang_sandbox.nodes import outcomes
from regang_sandbox.sandbox import Sandbox
from regang_sandbox.workspace import Workspace

SPANS = {
    "Rejection to its status stored": ("rejected", "0 Failed"),
    "Status stored to retry created": ("0 Failed", "1 created"),
    "Retry created to bound": ("1 created", "1 bound"),
    "Rejection to retry created": ("rejected", "1 created"),
    "Rejection to retry bound": ("rejected", "1 bound"),
}


def measure(with_regang: bool, nodes: int, trials: int) -> dict[str, list[float]]:
    times: dict[str, dict[str, float]] = defaultdict(dict)

    def note(pod: Object, event: str) -> None:
        attempt = pod["metadata"]["annotations"][names.ARGO_NODE_NAME][-2]
        workflow = pod["metadata"]["labels"][names.ARGO_WORKFLOW]
        times[workflow].setdefault(event.format(attempt), time.perf_counter())

    def see(pod: Object, exists: bool) -> None:
        note(pod, "{} created")
        note(pod, "{} " + pod["status"]["phase"])
        if "nodeName" in pod["spec"]:
            note(pod, "{} bound")

    def reject_first_attempts(pod: Object) -> outcomes.Rejection | None:
        if not pod["metadata"]["annotations"][names.ARGO_NODE_NAME].endswith("(0)"):
            return None
        note(pod, "rejected")
        return outcomes.GPU_IS_LOST

    with Sandbox() as sandbox:
        sandbox.start_stock()
        if with_regang:
            sandbox.regang.start()
            sandbox.regang.wait_armed()
        with Workspace(sandbox) as stage, sandbox.watching("Pod", see):
            stage.nodes.add(*(f"gpu-{index}" for index in range(nodes)))
            stage.pods.on_start(reject_first_attempts)
            strategy = {"retryPolicy": "OnError" if with_regang else "Always", "limit": "1"}
            for trial in range(trials + 1):
                _trial(stage, one_step(f"trial-{trial}", "true", strategy))
    del times["trial-0"]  # warms connections and caches
    return {
        span: [1000 * (seen[end] - seen[start]) for seen in times.values()]
        for span, (start, end) in SPANS.items()
    }


def _trial(stage: Workspace, workflow: Object) -> None:
    name = stage.submit(workflow)
    if (phase := stage.finished(name)["status"]["phase"]) != "Succeeded":
        raise click.ClickException(f"{name} ended {phase}")


@click.command(help=__doc__)
@click.option("--nodes", default=100, show_default=True, type=click.IntRange(2))
@click.option("--trials", default=15, show_default=True, type=click.IntRange(1))
def main(nodes: int, trials: int) -> None:
    stock, ours = (measure(with_regang, nodes, trials) for with_regang in (False, True))
    table = Table("Median (worst), ms", "Stock Argo, Always", "regang, OnError")
    for span in SPANS:
        cells = (f"{statistics.median(r[span]):.0f} ({max(r[span]):.0f})" for r in (stock, ours))
        table.add_row(span, *cells)
    own_time = statistics.median(stock["Rejection to retry created"])
    added = statistics.median(ours["Rejection to retry bound"]) - own_time
    Console().print(table, f"With regang: Argo's own {own_time:.0f} ms plus {added:.0f} ms")


if __name__ == "__main__":
    main()
