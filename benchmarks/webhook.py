"""Times the status webhook in a storm of rejections, as the API server's own metrics see it.

python -m benchmarks.webhook

Kubelets reject 1,000 steps of one workflow, at 200 a second: once on an idle controller, and once
while its scheduler drains a backlog of gangs. Then real Argo runs healthy steps, for which no
webhook may be called.
"""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import click
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.cli_pods import TEMPLATE, step
from regang.api import names
from regang.kube import reshaped
from regang_sandbox.api import Api
from regang_sandbox.sandbox import Sandbox
from regang_sandbox.waiting import until
from regang_sandbox.workspace import Workspace
from tests.builders import REJECTED, raw_pod

_HISTOGRAM = "apiserver_admission_webhook_admission_duration_seconds_bucket"
_BOUNDS = (0.005, 0.025, 0.1, 0.5)
_RATE = 200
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


def _storm(rejections: int, backlog: int) -> str:
    with Sandbox() as sandbox, ThreadPoolExecutor(16) as pool:
        sandbox.argo.install()
        sandbox.regang.start()
        sandbox.regang.wait_armed()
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
        list(pool.map(lambda index: api.create(_member(api.namespace, index)), range(backlog)))
        _settle(api)

        def reject(index: int) -> bool:
            time.sleep(max(0, began + index / _RATE - time.monotonic()))
            kubelet, name = api.as_node(nodes[index % len(nodes)]), f"storm-step-{index}"
            pod = kubelet.patch("Pod", name, {"status": REJECTED}, sub="status", style="strategic")
            return reshaped.VERDICT_ENTRY in str(pod["status"].get("initContainerStatuses"))

        late = [f"late-{n}" for n in range(backlog // _LARGE_NODE)]
        shape = {"gpus": _LARGE_NODE, "pods": _LARGE_NODE, "labels": {"pool": "late"}}
        sandbox.nodes.add(*late, inert=True, **shape)
        began = time.monotonic()
        if not all(pool.map(reject, range(rejections))):
            raise click.ClickException("a rejection reached the API server unchanged")
        seconds = time.monotonic() - began
        waiting = len(api.list("Pod", fields="spec.nodeName="))
        calls = _calls(api)
    total = calls["rejections", float("inf")]
    shares = " | ".join(f"{calls['rejections', bound] / total:.1%}" for bound in _BOUNDS)
    scheduler = f"bound {backlog - waiting:,} of {backlog:,} pods meanwhile" if backlog else "idle"
    return f"| {scheduler} | {total:,} in {seconds:.1f} s | {shares} |"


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
    return sum(n for (webhook, bound), n in calls if bound == float("inf") and webhook != "probe")


@click.command(help=__doc__)
@click.option("--rejections", default=1000, show_default=True)
@click.option("--backlog", default=8000, show_default=True)
def main(rejections: int, backlog: int) -> None:
    within = " | ".join(f"Within {bound * 1000:.0f} ms" for bound in _BOUNDS)
    click.echo(f"| Scheduler | Calls | {within} |\n|{'---|' * (2 + len(_BOUNDS))}")
    for waiting in (0, backlog):
        click.echo(_storm(rejections, waiting))
    click.echo(f"\nWebhook calls for {_HEALTHY_STEPS} healthy first attempts: {_healthy()}")


if __name__ == "__main__":
    main()
