"""Random devices, and random claims for them, on which kube-scheduler 1.34 has a firm answer.

It compares `distinctAttribute` wrongly, uses incomplete pools, and gives a pod up on every node
if a selector fails, or `All` breaks a constraint, on one. For `All` in a later alternative it
reuses the matches of the one before. If a pod has a claim, it asks DRA for the pod's extended
resources even on a node whose device plugin serves them. So none of those is made here.
"""

import random

from regang_sandbox.nodes.fleet import node_object
from tests.scheduler import device_kit as dk
from tests.scheduler import kit

NIC, RESOURCE = "nic.example.com", "example.com/gpu"
_GPU = f'device.attributes["{dk.DRIVER}"]'
_MEMORY = f'device.capacity["{dk.DRIVER}"].memory'
_GPU_SELECTORS = (
    f'{_GPU}.model == "a"',
    f'{_GPU}.model.upperAscii() in ["A", "B"]',
    f'{_GPU}.model.matches("^[bc]$")',
    f"{_GPU}.index % 2 == 0",
    f"has({_GPU}.fast) && {_GPU}.fast",
    f"{_GPU}.?fast.orValue(true)",
    f"cel.bind(gpu, {_GPU}, gpu.index >= 1 && gpu.index < 4)",
    f'{_GPU}.firmware.isGreaterThan(semver("1.10.0-rc.2"))',
    f'{_GPU}.firmware.compareTo(semver("1.10.0")) <= 0',
    f'{_GPU}.firmware == semver("1.10.0+other")',
    f"{_GPU}.firmware.minor() == 9",
    f'{_MEMORY}.compareTo(quantity("40Gi")) >= 0',
    f'{_MEMORY}.isLessThan(quantity("42.95G"))',
    f'{_MEMORY} == quantity("40960Mi")',
    f'{_MEMORY}.sub(quantity("500m")).isGreaterThan(quantity("16Gi"))',
    '!has(device.attributes["other.example.com"].model)',
    '"topology.example.com" in device.attributes',
)


class RandomDevices(random.Random):
    """Makes one cluster's objects."""

    def chance(self, share):
        return self.random() < share

    def cluster(self, nodes=8):
        """Returns the objects, and the statuses to give to those claims that are allocated."""
        objects = [
            dk.device_class(extendedResourceName=RESOURCE),
            dk.device_class(NIC, NIC),
            self._rule(),
        ]
        self.has_plugins = self.chance(0.5)
        for index in range(nodes):
            node = node_object(f"n{index}", gpus=0, labels={"rack": f"r{index % 3}"})
            if self.has_plugins and self.chance(0.4):
                node["status"]["allocatable"][RESOURCE] = "2"
            objects += [node, *self._slices(f"n{index}")]
        in_rack = {"matchExpressions": [{"key": "rack", "operator": "In", "values": ["r0"]}]}
        where = self.choice(
            [{"nodeSelector": {"nodeSelectorTerms": [in_rack]}}, {"allNodes": True}]
        )
        objects.append(dk.resource_slice("fabric", self._devices(1), NIC, **where))
        self.allocated = {f"held-{n}": self._allocation(f"n{n}") for n in range(nodes // 2)}
        return objects + [dk.claim(name, dk.request()) for name in self.allocated]

    def pod(self, name):
        """Returns a pod's claims, and then the pod."""
        claims = [self._claim(f"{name}-{n}") for n in range(self.choice([0, 1, 1, 1, 1, 2]))]
        used = list(map(kit.name_of, claims))
        if self.chance(0.08):
            used.append(self.choice(list(self.allocated)))
        pod = kit.pod(name, 0, schedulerName="probe", **dk.named(*used))
        if not used or (self.chance(0.2) and not self.has_plugins):
            amount = {RESOURCE: str(self.randint(1, 3))}
            pod["spec"]["containers"][0]["resources"] = {"limits": amount}
        return [*claims, pod]

    def _slices(self, node):
        devices = self._devices(self.choice([0, 2, 3, 4, 5, 6]))
        parts = [devices[:2], devices[2:]] if self.chance(0.3) else [devices]
        for index, part in enumerate([*parts, *[dk.gpus(8)] * self.chance(0.2)]):
            made = dk.resource_slice(node, part)
            made["metadata"]["name"] += f"-{index}"
            made["spec"]["pool"] |= {
                "generation": 2 if index < len(parts) else 1,
                "resourceSliceCount": len(parts),
            }
            yield made
        if self.chance(0.5):
            yield dk.resource_slice(node, self._devices(self.randint(1, 2)), NIC)

    def _devices(self, count):
        devices = dk.gpus(count)
        for index, device in enumerate(devices):
            versions = ["1.9.3", "1.10.0-rc.2", "1.10.0-rc.10", "1.10.0", "2.0.0"]
            device["attributes"] = {
                "model": {"string": self.choice("aabc")},
                f"{dk.DRIVER}/index": {"int": index},
                "firmware": {"version": self.choice(versions)},
            }
            if self.chance(0.5):
                device["attributes"]["fast"] = {"bool": self.chance(0.5)}
            if self.chance(0.9):
                device["attributes"]["topology.example.com/numa"] = {"int": self.randint(0, 1)}
            device["capacity"] = {"memory": {"value": self.choice(["16Gi", "40Gi", "80G"])}}
            if self.chance(0.15):
                device["taints"] = [self._taint()]
        return devices

    def _taint(self):
        effect = self.choice(["NoSchedule", "NoExecute"])
        return {"key": "example.com/xid", "value": self.choice(["48", "79"]), "effect": effect}

    def _rule(self):
        selector = self.choice([{"device": "gpu-1"}, {"driver": dk.DRIVER, "pool": "n5"}])
        rule = dk.dra("DeviceTaintRule", "rule", {"deviceSelector": selector})
        rule["spec"]["taint"] = self._taint()
        return rule | {"apiVersion": "resource.k8s.io/v1alpha3"}

    def _allocation(self, node):
        return node, self.sample([f"gpu-{n}" for n in range(4)], self.randint(1, 2))

    def _claim(self, name):
        constrained = self.chance(0.35)
        requests, names = [], []
        for index in range(self.choice([1, 1, 1, 2, 2, 3])):
            request = {"name": f"r{index}"}
            names.append(request["name"])
            if self.chance(0.25):
                ways = [self._way(constrained or n > 0) | {"name": f"s{n}"} for n in range(2)]
                request["firstAvailable"] = ways
                names.append(f"r{index}/s0")
            else:
                admin = {"adminAccess": True} if self.chance(0.08) else {}
                request["exactly"] = self._way(constrained) | admin
            requests.append(request)
        attribute = self.choice(["topology.example.com/numa", f"{dk.DRIVER}/model"])
        among = self.sample(names, self.randint(0, len(names)))
        constraints = [{"matchAttribute": attribute, "requests": among}] * constrained
        return dk.claim(name, *requests, constraints=constraints)

    def _way(self, counted):
        way = {"deviceClassName": NIC if self.chance(0.15) else dk.CLASS}
        if way["deviceClassName"] == dk.CLASS:
            chosen = self.sample(_GPU_SELECTORS, self.choice([0, 0, 1, 1, 2]))
            way["selectors"] = dk.selectors(*chosen)
        if self.chance(0.3):
            tolerations = [{"operator": "Exists"}, self._taint(), self._taint() | {"effect": ""}]
            way["tolerations"] = [self.choice(tolerations)]
        if not counted and self.chance(0.2):
            return way | {"allocationMode": "All"}
        return way | {"count": self.choice([1, 1, 1, 2, 2, 3])}
