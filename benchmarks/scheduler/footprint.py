"""What the scheduler costs while it has little to do: memory in a large cluster, and idling."""

import base64
import re
import time
import uuid
from collections import Counter
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.scheduler import workloads
from benchmarks.scheduler.arena import KUBE, NAMESPACE, REGANG, Arena, arena, cpu_seconds
from regang.api import names
from regang_sandbox.api import Api, Object
from regang_sandbox.waiting import until

_IDLE_FOR = 15
_PER_TRANSACTION = 100


def peak_memory(nodes: int = 5000, pods: int = 50_000) -> dict[str, float]:
    """MiB of each scheduler, from its launch until it has bound one more pod."""
    peaks = {}
    with arena(nodes) as fresh:
        api = fresh.sandbox.api.within(NAMESPACE)
        _fill(fresh, api, nodes, pods)
        for number, scheduler in enumerate((REGANG, KUBE)):
            name = api.create(workloads.gang(number, 1, scheduler)[0])["metadata"]["name"]
            process = fresh.launch(scheduler)
            api.wait("Pod", name, lambda pod: pod["spec"]["nodeName"], timeout=300)
            time.sleep(2)
            status = Path(f"/proc/{process.pid}/status").read_text()
            peaks[scheduler] = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024
            process.kill()
    return peaks


def idle(nodes: int = 1000, gangs: int = 2000) -> tuple[int, float]:
    """Writes, other than of Leases, and per cent of a core, while that many gangs wait."""
    with arena(nodes) as fresh:
        waiting = [workloads.gang(i, 2, REGANG, workloads.too_large) for i in range(gangs)]
        fresh.load([pod for gang in waiting for pod in gang])
        process, api = fresh.launch(REGANG), fresh.sandbox.api

        def all_told() -> bool:
            time.sleep(1)
            return writes_by_resource(api)["events"] >= 2 * gangs

        until(all_told, "an Event on every pod", 300)
        time.sleep(2)
        before, cpu = writes_by_resource(api), cpu_seconds(process)
        time.sleep(_IDLE_FOR)
        writes = (writes_by_resource(api) - before).total()
        return writes, 100 * (cpu_seconds(process) - cpu) / _IDLE_FOR


def writes_by_resource(api: Api) -> Counter[str]:
    """Returns how many writes the API server has had so far, other than of Leases."""
    lines = api.request("GET", "/metrics").text.splitlines()
    requests = "\n".join(line for line in lines if line.startswith("apiserver_request_total"))
    counts: Counter[str] = Counter()
    for family in text_string_to_metric_families(requests):
        for sample in family.samples:
            if sample.labels["verb"] not in ("GET", "LIST", "WATCH", "CONNECT"):
                counts[sample.labels["resource"]] += int(sample.value)
    del counts["leases"]
    return counts


def _fill(fresh: Arena, api: Api, nodes: int, pods: int) -> None:
    """Copies one running step within etcd: 100,000 API writes would take minutes."""
    step = _running_step()
    uid = api.create(step)["metadata"]["uid"]
    api.patch("Pod", "run-00000-train", {"status": step["status"]}, sub="status")
    key = f"/registry/pods/{NAMESPACE}/run-00000-train".encode()
    transport = httpx.HTTPTransport(uds=str(fresh.sandbox.folder / "etcd:1"))
    with httpx.Client(transport=transport, base_url="http://localhost/v3/kv", timeout=60) as etcd:
        [found] = etcd.post("/range", json={"key": _text(key)}).json()["kvs"]
        stored = base64.b64decode(found["value"])

        def copy(number: int) -> Object:
            run = b"run-%05d" % number
            value = stored.replace(b"run-00000", run).replace(
                uid.encode(), str(uuid.uuid4()).encode()
            )
            value = value.replace(b"node-00000", b"node-%05d" % (number % nodes))
            return {
                "requestPut": {"key": _text(key.replace(b"run-00000", run)), "value": _text(value)}
            }

        for first in range(1, pods, _PER_TRANSACTION):
            copies = map(copy, range(first, min(first + _PER_TRANSACTION, pods)))
            etcd.post("/txn", json={"success": list(copies)}).raise_for_status()


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _running_step() -> Object:
    """As Argo makes them: three containers, each with its variables, mounts and status."""
    since = "2026-01-01T00:00:00Z"
    env = [{"name": f"ARGO_SETTING_{i}", "value": f"run-00000-value-{i}"} for i in range(10)]
    requests = {"cpu": "500m", "memory": "1Gi"}
    containers = [
        {
            "name": name,
            "image": f"registry.example.com/team/{name}:v4.0.5",
            "command": [
                "/var/run/argo/argoexec",
                name,
                "--loglevel",
                "info",
                "--log-format",
                "text",
            ],
            "env": env + [{"name": "ARGO_TEMPLATE", "value": "x" * 800}] * (name == "init"),
            "resources": {"requests": requests, "limits": requests},
            "volumeMounts": [{"name": "var-run-argo", "mountPath": "/var/run/argo"}],
        }
        for name in ("init", "wait", "main")
    ]
    statuses = [
        {
            "name": each["name"],
            "image": each["image"],
            "imageID": f"{each['image']}@sha256:{'0' * 64}",
            "containerID": f"containerd://{'0' * 64}",
            "ready": True,
            "restartCount": 0,
            "state": {"running": {"startedAt": since}},
            "resources": each["resources"],
            "allocatedResources": requests,
        }
        for each in containers
    ]
    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": "run-00000-train",
            "labels": {names.ARGO_WORKFLOW: "run-00000", names.ARGO_COMPLETED: "false"},
            "annotations": {
                names.ARGO_NODE_NAME: "run-00000.train",
                names.ARGO_NODE_ID: "run-00000-1",
            },
        },
        "spec": {
            "nodeName": "node-00000",
            "restartPolicy": "Never",
            "initContainers": containers[:1],
            "containers": containers[1:],
            "volumes": [{"name": "var-run-argo", "emptyDir": {}}],
        },
        "status": {
            "phase": "Running",
            "startTime": since,
            "conditions": [
                {"type": k, "status": "True", "lastTransitionTime": since} for k in kinds
            ],
            "initContainerStatuses": statuses[:1],
            "containerStatuses": statuses[1:],
        },
    }
