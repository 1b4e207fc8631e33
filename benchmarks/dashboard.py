"""Times `regang dashboard` in Chromium, on a real API server: `python -m benchmarks.dashboard`."""

import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import click
import psutil
from playwright.sync_api import Page, sync_playwright

from regang_sandbox.sandbox import Sandbox
from tests.builders import raw_pod
from tests.cli.staged import quarantine, week_of_incidents
from tests.incidents.records import manifest

_NAMESPACE = "vision"
_TRIALS = 5
_IDLE_SECONDS = 10

Row = tuple[str, str]


def _fill(sandbox: Sandbox, hosts: list[str], incidents: int) -> None:
    sandbox.regang.install()
    api = sandbox.control_plane.create_namespace(_NAMESPACE)
    sandbox.nodes.add(*hosts, inert=True)
    pods = (raw_pod(f"on-{host}", namespace=_NAMESPACE, gpus=8, nodeName=host) for host in hosts)
    history = map(manifest, week_of_incidents(incidents, hosts, [_NAMESPACE]))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(api.create, [*pods, *history]))


def _until_shown(page: Page, selector: str, text: str, act: Callable[[], object]) -> float:
    began = time.perf_counter()
    act()
    shown = "([selector, text]) => document.querySelector(selector)?.textContent.includes(text)"
    while not page.evaluate(shown, [selector, text]):
        time.sleep(0.02)
    return time.perf_counter() - began


def _spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.2f} s ({max(seconds):.2f} s)"


def _measure(sandbox: Sandbox, page: Page, hosts: list[str], incidents: int) -> Iterator[Row]:
    command = [sys.executable, "-m", "regang.cli", "dashboard", "--kubeconfig", sandbox.kubeconfig]
    history = ("#lost", f"from {incidents:,} failure")
    server = psutil.Process(sandbox.control_plane.apiserver.pid)

    def cpu(process: psutil.Process) -> float:
        return sum(process.cpu_times()[:2])

    def trials(measure: Callable[[str], float]) -> str:
        return _spread([measure(host) for host in hosts[:_TRIALS]])

    def change(host: str) -> float:
        marked = {"metadata": {"annotations": quarantine(time.time())}}
        return _until_shown(
            page, "#troubled", host, lambda: sandbox.api.patch("Node", host, marked)
        )

    def search(host: str) -> float:
        return _until_shown(page, "#pods", f"on-{host}", lambda: page.fill("#filter", host))

    before = cpu(server)
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            seconds = _until_shown(
                page, *history, lambda: page.goto(process.stdout.readline().decode())
            )
            spent = f"our CPU {cpu(process):.2f} s, the API server's {cpu(server) - before:.2f} s"
            yield (
                "The command's start to the whole history on the page",
                f"{seconds:.2f} s; {spent}",
            )
            yield "Opening the page", trials(lambda _: _until_shown(page, *history, page.reload))
            yield "A node's change to the page", trials(change)
            yield "A new filter to its result", trials(search)
            before = cpu(process)
            time.sleep(_IDLE_SECONDS)
            yield "CPU with nothing changing", f"{(cpu(process) - before) / _IDLE_SECONDS:.1%}"
            yield "Memory", f"{process.memory_info().rss / 2**20:.0f} MiB"
        finally:
            process.kill()


@click.command(help=__doc__)
@click.option("--nodes", type=click.IntRange(_TRIALS), default=5000, show_default=True)
@click.option("--incidents", type=click.IntRange(1), default=20_000, show_default=True)
def main(nodes: int, incidents: int) -> None:
    hosts = [f"gpu-{index}" for index in range(nodes)]
    with Sandbox() as sandbox, sync_playwright() as playwright:
        _fill(sandbox, hosts, incidents)
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        click.echo(f"| {nodes:,} nodes and pods, {incidents:,} incidents | Median (worst) |")
        click.echo("|---|---|")
        for measure, figure in _measure(sandbox, page, hosts, incidents):
            click.echo(f"| {measure} | {figure} |")


if __name__ == "__main__":
    main()
