"""The nodes and pods of each benchmark. Both schedulers get the same ones."""

from collections.abc import Callable
from dataclasses import dataclass

from regang.api import names
from regang_sandbox.api import Object
from regang_sandbox.nodes.fleet import GPU, node_object

ZONE, RACK, HOST = "topology.kubernetes.io/zone", "example.com/rack", "kubernetes.io/hostname"
TEMPLATE = "one-gpu"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"

Twist = Callable[[Object, int], None]
"""Alters a member of the gang with that number."""


def nodes(count: int, gpus: int = 8) -> list[Object]:
    return [
        node_object(
            f"node-{i:05}", gpus=gpus, labels={ZONE: f"zone-{i // 20 % 4}", RACK: f"rack-{i // 20}"}
        )
        for i in range(count)
    ]


def gang(number: int, size: int, scheduler: str, twist: Twist | None = None) -> list[Object]:
    name = f"job-{number}"
    pods = []
    for rank in range(size):
        resources = {"limits": {GPU: "1"}, "requests": {GPU: "1", "cpu": "4", "memory": "16Gi"}}
        labels = {names.GANG: name, names.GANG_SIZE: str(size)} if size > 1 else {}
        container = {"name": "main", "image": "trainer", "resources": resources}
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": f"{name}-{rank}", "labels": labels},
            "spec": {"schedulerName": scheduler, "containers": [container]},
        }
        if twist:
            twist(pod, number)
        pods.append(pod)
    return pods


def _own_gang(pod: Object, key: str) -> Object:
    selector = {"matchLabels": {names.GANG: pod["metadata"]["labels"][names.GANG]}}
    return {"labelSelector": selector, "topologyKey": key}


def apart(pod: Object, _: int) -> None:
    pod["spec"]["affinity"] = {"podAntiAffinity": {_REQUIRED: [_own_gang(pod, HOST)]}}


def spread(pod: Object, _: int) -> None:
    rule = _own_gang(pod, ZONE) | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    pod["spec"]["topologySpreadConstraints"] = [rule]


def one_rack(pod: Object, _: int) -> None:
    pod["metadata"]["annotations"] = {"regang.io/topology-required": RACK}


def many_shapes(pod: Object, number: int) -> None:
    requests = pod["spec"]["containers"][0]["resources"]["requests"]
    requests |= {"cpu": f"{1000 + 250 * (number % 20)}m", "memory": f"{8 + number // 20 % 10}Gi"}


def claiming(pod: Object, _: int) -> None:
    resources = pod["spec"]["containers"][0]["resources"]
    del resources["limits"], resources["requests"][GPU]
    resources["claims"] = [{"name": "gpu"}]
    pod["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": TEMPLATE}]


def too_large(pod: Object, number: int) -> None:
    resources = pod["spec"]["containers"][0]["resources"]
    resources["limits"][GPU] = resources["requests"][GPU] = str(9 + number % 8)


@dataclass(frozen=True)
class Backlog:
    nodes: int
    size: int
    pods: int = 4096
    twist: Twist | None = None
    about: str = ""
    stuck: int = 0
    """Further gangs, of two pods that no node can hold, mixed in among the others."""
    comparable: bool = True
    """Whether kube-scheduler can do the same, leaving aside that it binds pod by pod."""

    @property
    def title(self) -> str:
        plain = f"{self.nodes:,} nodes, gangs of {self.size:,}"
        return f"{plain}, {self.about}" if self.about else plain

    def objects(self, scheduler: str) -> list[Object]:
        count = self.pods // self.size
        gangs = [(i / count, gang(i, self.size, scheduler, self.twist)) for i in range(count)]
        gangs += [
            (i / self.stuck, gang(count + i, 2, scheduler, too_large)) for i in range(self.stuck)
        ]
        return [pod for _, pods in sorted(gangs, key=lambda each: each[0]) for pod in pods]


BACKLOGS = {
    **{f"{n}x{size}": Backlog(n, size) for n in (1000, 5000) for size in (1, 8, 64, 1024)},
    "anti-affinity": Backlog(1000, 8, twist=apart, about="one to a node"),
    "spread": Backlog(1000, 8, twist=spread, about="spread over zones"),
    "topology": Backlog(1000, 8, twist=one_rack, about="each in one rack", comparable=False),
    "shapes": Backlog(1000, 8, twist=many_shapes, about="200 shapes"),
    "dra": Backlog(1000, 8, twist=claiming, about="each GPU from a DRA claim"),
    "stuck": Backlog(1000, 8, about="among 2,000 gangs that cannot fit", stuck=2000),
}
