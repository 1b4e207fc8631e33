"""Times the status webhook in a storm of rejections: `python -m benchmarks.webhook`.

The steps of one workflow are rejected, with the scheduler idle and while it drains a backlog of
gangs. The caller is a plain HTTPS client, or the API server on behalf of kubelets. In the row
"standby" the client calls a second replica, whose process does not schedule. Then real Argo runs
healthy steps, for which no webhook may be called.
"""

import asyncio
import base64
import gc
import itertools
import math
import ssl
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import aiohttp
import click
import msgspec
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from benchmarks.cli_pods import TEMPLATE, step
from regang.api import names
from regang_sandbox.api import Api, Object
from regang_sandbox.sandbox import Sandbox
from regang_sandbox.waiting import until
from regang_sandbox.workspace import Workspace
from tests.builders import REJECTED, raw_pod

_HISTOGRAM = "apiserver_admission_webhook_admission_duration_seconds_bucket"
_BOUNDS = (0.005, 0.025, 0.1, 0.5)
_BROKEN_NODES = 100
_GANG = 8
_LARGE_NODE = 200
_HEALTHY_STEPS = 50


def _calls(api: Api) -> Counter[tuple[str, float]]:
    """The calls so far of each of our webhooks, by the most seconds that they took."""
    lines = api.request("GET", "/metrics").text.splitlines()
    ours = "\n".join(line for line in lines if line.startswith(_HISTOGRAM) and names.GROUP in line)
    counts: Counter[tuple[str, float]] = Counter()
    for family in text_string_to_metric_families(ours):
        for sample in family.samples:
            webhook = sample.labels["name"].partition(".")[0]
            counts[webhook, float(sample.labels["le"])] += int(sample.value)
    return counts


def _fan_out(name: str, count: int) -> dict:
    task = {"name": "step", "template": "step", "withSequence": {"count": str(count)}}
    leaf = {key: TEMPLATE[key] for key in ("name", "container", "retryStrategy")}
    leaf["container"] = leaf["container"] | {"resources": {"limits": {"nvidia.com/gpu": 1}}}
    spec = {"entrypoint": "all", "templates": [{"name": "all", "dag": {"tasks": [task]}}, leaf]}
    head = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow"}
    return head | {"metadata": {"name": name}, "spec": spec}


def _member(namespace: str, index: int) -> dict:
    labels = {names.GANG: f"gang-{index // _GANG}", names.GANG_SIZE: str(_GANG)}
    spec = {"schedulerName": names.SCHEDULER, "nodeSelector": {"pool": "late"}}
    return raw_pod(f"member-{index}", namespace=namespace, labels=labels, **spec)


@dataclass(frozen=True)
class _Storm:
    api: Api
    pods: list[Object]
    rate: int
    port: int
    """The port of the replica that a direct caller calls."""

    def due(self) -> list[tuple[float, Object]]:
        began = time.monotonic()
        return [(began + index / self.rate, pod) for index, pod in enumerate(self.pods)]


def _through_the_api_server(storm: _Storm) -> list[float]:
    """The share of the calls within each bound, by the API server's own histogram."""

    def reject(due: float, pod: Object) -> bool:
        time.sleep(max(0, due - time.monotonic()))
        kubelet, name = storm.api.as_node(pod["spec"]["nodeName"]), pod["metadata"]["name"]
        stored = kubelet.patch("Pod", name, {"status": REJECTED}, sub="status", style="strategic")
        return names.VERDICT_ENTRY in str(stored["status"].get("initContainerStatuses"))

    with ThreadPoolExecutor(16) as pool:
        if not all(pool.map(lambda each: reject(*each), storm.due())):
            raise click.ClickException("a rejection reached the API server unchanged")
    calls = _calls(storm.api)
    return [calls["rejections", bound] / calls["rejections", math.inf] for bound in _BOUNDS]


def _directly(storm: _Storm) -> list[float]:
    """The same reviews over HTTPS, each timed by its caller."""
    entries = storm.api.get("MutatingWebhookConfiguration", names.WEBHOOKS)["webhooks"]
    (target,) = (each["clientConfig"] for each in entries if each["failurePolicy"] == "Fail")
    tls = ssl.create_default_context(cadata=base64.b64decode(target["caBundle"]).decode())
    url = URL(target["url"]).with_port(storm.port)

    async def call(session: aiohttp.ClientSession, pod: Object) -> float:
        request = {"uid": "1", "object": pod | {"status": REJECTED}, "oldObject": pod}
        body, began = msgspec.json.encode({"request": request}), time.perf_counter()
        async with session.post(url, data=body, ssl=tls) as reply:
            if b"patch" not in await reply.read():
                raise click.ClickException("a rejection came back unchanged")
        return time.perf_counter() - began

    async def call_all() -> list[float]:
        async with aiohttp.ClientSession() as session, asyncio.TaskGroup() as tasks:
            calls = []
            for due, pod in storm.due():
                await asyncio.sleep(due - time.monotonic())
                calls.append(tasks.create_task(call(session, pod)))
        return [each.result() for each in calls]

    # A collection in this process would count as the webhook's time.
    gc.freeze()
    seconds = asyncio.run(call_all())
    return [sum(each <= bound for each in seconds) / len(seconds) for bound in _BOUNDS]


_CALLERS = {"client": _directly, "standby": _directly, "apiserver": _through_the_api_server}


def _row(caller: str, rejections: int, rate: int, backlog: int) -> str:
    with Sandbox() as sandbox, ThreadPoolExecutor(16) as pool:
        sandbox.argo.install()
        sandbox.regang.start(2 if caller == "standby" else 1)
        sandbox.regang.wait_armed()
        called = min(sandbox.regang.replicas, key=lambda each: each.metric("regang_leader"))
        api = sandbox.control_plane.create_namespace("team")
        nodes = sandbox.nodes.add(
            *(f"broken-{n}" for n in range(_BROKEN_NODES)), inert=True, gpus=64
        )
        api.create(_fan_out("storm", rejections))

        def place(index: int) -> None:
            api.bind(
                api.create(step("storm", index))["metadata"]["name"], nodes[index % len(nodes)]
            )

        list(pool.map(place, range(rejections)))
        storm = _Storm(api, api.list("Pod"), rate, called.port)
        list(pool.map(lambda index: api.create(_member(api.namespace, index)), range(backlog)))
        _settle(api)
        late = [f"late-{n}" for n in range(backlog // _LARGE_NODE)]
        shape = {"gpus": _LARGE_NODE, "pods": _LARGE_NODE, "labels": {"pool": "late"}}
        sandbox.nodes.add(*late, inert=True, **shape)
        began = time.monotonic()
        shares = " | ".join(f"{share:.1%}" for share in _CALLERS[caller](storm))
        seconds = time.monotonic() - began
        waiting = len(api.list("Pod", fields="spec.nodeName="))
    scheduler = f"bound {backlog - waiting:,} of {backlog:,} pods meanwhile" if backlog else "idle"
    return f"| {caller} | {scheduler} | {rejections:,} in {seconds:.1f} s | {shares} |"


def _settle(api: Api) -> None:
    """Waits for the scheduler to finish telling the backlog why it waits."""

    def quiet() -> bool:
        versions = []
        for _ in range(2):
            time.sleep(1)
            page = api.request("GET", api.path("Pod"), limit=1).json()
            versions.append(int(page["metadata"]["resourceVersion"]))
        return versions[1] - versions[0] < 10

    until(quiet, "the writes to end", timeout=300)


def _healthy() -> int:
    with Sandbox() as sandbox:
        sandbox.start_stock()
        sandbox.regang.start()
        sandbox.regang.wait_armed()
        with Workspace(sandbox) as stage:
            stage.nodes.add(*(f"gpu-{n}" for n in range(8)))
            ended = stage.finished(stage.submit(_fan_out("healthy", _HEALTHY_STEPS)))
            if ended["status"]["phase"] != "Succeeded":
                raise click.ClickException(f"the healthy workflow ended {ended['status']['phase']}")
            calls = _calls(stage.api).items()
    # The controller itself calls the probe, whatever the pods do.
    return sum(n for (webhook, bound), n in calls if bound == math.inf and webhook != "probe")


@click.command(help=__doc__)
@click.option("--rejections", default=1000, show_default=True)
@click.option("--rate", default=200, show_default=True, help="Rejections a second.")
@click.option(
    "--caller", "callers", multiple=True, type=click.Choice(_CALLERS), default=[*_CALLERS]
)
@click.option("--backlog", "backlogs", multiple=True, default=[0, 10_000], show_default=True)
def main(rejections: int, rate: int, callers: list[str], backlogs: list[int]) -> None:
    within = " | ".join(f"Within {bound * 1000:.0f} ms" for bound in _BOUNDS)
    click.echo(f"| Caller | Scheduler | Calls | {within} |\n|{'---|' * (3 + len(_BOUNDS))}")
    for caller, backlog in itertools.product(callers, backlogs):
        click.echo(_row(caller, rejections, rate, backlog))
    click.echo(f"\nWebhook calls for {_HEALTHY_STEPS} healthy first attempts: {_healthy()}")


if __name__ == "__main__":
    main()
