"""Random clusters and pods that between them use every rule that the filters model."""

import random

from regang_sandbox.nodes.fleet import node_object
from tests.builders import GPU

NAMESPACES = {"red": {"tier": "gold"}, "blue": {"tier": "gold"}, "green": {}}
ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"
NODE_LABELS = {ZONE: "abc", "rack": "1234", "cores": ["4", "16", "64", "x"], OLD_ZONE: "ab"}
POD_LABELS = {"app": ["web", "db", "train"], "run": "12"}
TOPOLOGY_KEYS = [ZONE, HOST, "rack"]
EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule"]
DRIVER, COUNTED = "disk.example.com", "pool.example.com"
STORAGE = "storage.k8s.io/v1"


def thing(kind, name, api_version="v1", metadata=None, **fields):
    metadata = {"name": name, **(metadata or {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


class RandomCluster(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.nodes = [f"n{i}" for i in range(self.randint(4, 10))]
        self.claims = {namespace: [] for namespace in NAMESPACES}

    def chance(self, probability):
        return self.random() < probability

    def some(self, make, least=1, most=2):
        return [make() for _ in range(self.randint(least, most))]

    def subset(self, values):
        return self.sample(list(values), self.randint(1, min(2, len(values))))

    def labels(self, choices, probability=0.8):
        return {k: self.choice(v) for k, v in choices.items() if self.chance(probability)}

    def objects(self):
        """All that exists before the pods that are asked about. Some come with a status."""
        yield from map(self.node, self.nodes)
        yield from self.storage()
        for index in range(self.randint(0, 14)):
            yield self.neighbour(f"neighbour-{index}")

    def node(self, name):
        labels = self.labels(NODE_LABELS, 0.85)
        if self.chance(0.8):
            labels.pop(OLD_ZONE, None)
        taints = {self.choice("xy"): self.choice(EFFECTS) for _ in range(2) if self.chance(0.12)}
        node = node_object(
            name,
            gpus=self.choice([0, 2, 4, 8]),
            cpu=self.choice([4, "7500m", 16]),
            memory=self.choice(["8Gi", "16G", "32Gi"]),
            pods=self.choice([2, 110, 110, 110]),
            resources={"ephemeral-storage": "10Gi", "hugepages-2Mi": self.choice(["0", "1Gi"])},
            labels=labels,
            taints=[{"key": k, "value": self.choice("01"), "effect": e} for k, e in taints.items()],
        )
        node["spec"]["unschedulable"] = self.chance(0.12)
        return node

    def neighbour(self, name):
        pod = self.pod(name, attracted=False)
        pod["spec"]["nodeName"] = self.choice(self.nodes)
        if self.chance(0.15):
            pod["status"] = {"phase": self.choice(["Succeeded", "Failed"])}
        elif self.chance(0.25):
            granted = {"cpu": self.choice(["100m", "3"])}
            main = {"name": "c0", "resources": {"requests": granted}, "allocatedResources": granted}
            resize = {"type": "PodResizePending", "status": "True"}
            resize["reason"] = self.choice(["Infeasible", "Deferred"])
            pod["status"] = {
                "phase": "Running",
                "containerStatuses": [main],
                "conditions": [resize],
            }
        return pod

    def pod(self, name, *, attracted=True):
        namespace, labels = self.choice(["red", *NAMESPACES]), self.labels(POD_LABELS)
        spec = {"schedulerName": "probe", "affinity": self.affinity(attracted)}
        spec["containers"] = [self.container(f"c{i}") for i in range(self.randint(1, 2))]
        spec["initContainers"] = [
            self.container(f"i{i}") | ({"restartPolicy": "Always"} if self.chance(0.5) else {})
            for i in range(self.choice([0, 0, 1, 3]))
        ]
        optional = {
            "nodeSelector": (0.1, lambda: self.labels(NODE_LABELS, 0.3)),
            "tolerations": (0.4, lambda: self.some(self.toleration)),
            "runtimeClassName": (0.15, lambda: "heavy"),
            "resources": (0.1, lambda: {"requests": {"cpu": self.choice(["4", "7"])}}),
            "hostNetwork": (0.03, lambda: True),
            "volumes": (0.35, lambda: self.volumes(namespace)),
            "topologySpreadConstraints": (
                0.3,
                lambda: [self.spread(key) for key in self.subset(TOPOLOGY_KEYS)],
            ),
        }
        spec |= {key: make() for key, (odds, make) in optional.items() if self.chance(odds)}
        return thing("Pod", name, metadata={"namespace": namespace, "labels": labels}, spec=spec)

    def container(self, name):
        amounts = {"cpu": ["0", "250m", "1", "1.5"], "memory": ["100M", "1Gi", "3Gi"]}
        requests = self.labels(amounts, 0.7) | self.labels({"ephemeral-storage": ["3Gi"]}, 0.15)
        limits = self.labels({GPU: "0124"}, 0.2)
        if requests.get("memory"):
            limits |= self.labels({"hugepages-2Mi": ["512Mi"]}, 0.04)
        port = self.choice([80, 443])
        host = {"hostPort": port} | self.labels({"hostIP": ["10.0.0.1", "10.0.0.2"]}, 0.5)
        ports = [{"containerPort": port, "protocol": self.choice(["TCP", "TCP", "UDP"]), **host}]
        resources = {"requests": requests, "limits": limits}
        return {
            "name": name,
            "image": "x",
            "resources": resources,
            "ports": ports * self.chance(0.2),
        }

    def toleration(self):
        key = self.choice(["x", "y", "", "node.kubernetes.io/unschedulable"])
        match = {"value": self.choice("01")} if key and self.chance(0.5) else {"operator": "Exists"}
        return {"key": key, "effect": self.choice(["", *EFFECTS]), **match}

    def affinity(self, attracted):
        required = "requiredDuringSchedulingIgnoredDuringExecution"
        affinity = {}
        if self.chance(0.25):
            affinity["nodeAffinity"] = {required: {"nodeSelectorTerms": self.some(self.node_term)}}
        if attracted and self.chance(0.2):
            affinity["podAffinity"] = {required: self.some(self.pod_term)}
        if self.chance(0.2):
            affinity["podAntiAffinity"] = {required: self.some(self.pod_term)}
        return affinity

    def requirement(self, choices, operators=("In", "NotIn", "Exists", "DoesNotExist")):
        key, operator = self.choice(list(choices)), self.choice(operators)
        if operator in ("Gt", "Lt"):
            return {"key": "cores", "operator": operator, "values": [self.choice(["4", "20"])]}
        values = self.subset(choices[key]) if operator.endswith("In") else []
        return {"key": key, "operator": operator, "values": values}

    def node_term(self):
        operators = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
        term = {"matchExpressions": self.some(lambda: self.requirement(NODE_LABELS, operators), 0)}
        if self.chance(0.2):
            name = {"operator": self.choice(["In", "NotIn"]), "values": [self.choice(self.nodes)]}
            term["matchFields"] = [{"key": "metadata.name", **name}]
        return term

    def selector(self):
        apps = {"app": POD_LABELS["app"]}
        return self.choice(
            [None, {}, {"matchExpressions": [self.requirement(apps)]}]
            + [{"matchLabels": self.labels(apps, 1)}] * 4
        )

    def pod_term(self):
        term = {"topologyKey": self.choice(TOPOLOGY_KEYS), "labelSelector": self.selector()}
        if self.chance(0.2):
            term["namespaces"] = self.subset(NAMESPACES)
        if self.chance(0.3):
            term["namespaceSelector"] = self.choice([{}, {"matchLabels": {"tier": "gold"}}])
        if term["labelSelector"] is not None and self.chance(0.2):
            term[self.choice(["matchLabelKeys", "mismatchLabelKeys"])] = ["run"]
        return term

    def spread(self, key):
        spread = {"topologyKey": key, "maxSkew": self.choice([1, 1, 2])}
        spread |= {"labelSelector": self.selector(), "whenUnsatisfiable": "DoNotSchedule"}
        policies = dict.fromkeys(["nodeAffinityPolicy", "nodeTaintsPolicy"], ("Honor", "Ignore"))
        spread |= self.labels(policies, 0.4)
        if self.chance(0.1):
            spread["whenUnsatisfiable"] = "ScheduleAnyway"
        elif self.chance(0.25):
            spread["minDomains"] = self.choice([2, 5])
        if spread["labelSelector"] is not None and self.chance(0.2):
            spread["matchLabelKeys"] = ["run"]
        return spread

    def volumes(self, namespace):
        claims = self.subset(self.claims[namespace] + ["absent"] * self.chance(0.1))
        return [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]

    def storage(self):
        late = {"volumeBindingMode": "WaitForFirstConsumer"}
        zones = [{"matchLabelExpressions": [{"key": ZONE, "values": self.subset("abc")}]}]
        classes = {
            "now": {"provisioner": DRIVER},
            "late": {"provisioner": DRIVER, **late},
            "zonal": {"provisioner": DRIVER, "allowedTopologies": zones, **late},
            "local": {"provisioner": "kubernetes.io/no-provisioner", **late},
            "pooled": {"provisioner": COUNTED, **late},
        }
        yield from (thing("StorageClass", name, STORAGE, **kind) for name, kind in classes.items())
        yield thing("CSIDriver", COUNTED, STORAGE, spec={"storageCapacity": True})
        for rack in NODE_LABELS["rack"]:
            pool = {"nodeTopology": {"matchLabels": {"rack": rack}}, "storageClassName": "pooled"}
            pool["capacity"] = self.choice(["1Gi", "4Gi"])
            yield thing("CSIStorageCapacity", f"p{rack}", STORAGE, {"namespace": "red"}, **pool)
        for node in self.nodes:
            driver = {"name": DRIVER, "nodeID": node, "allocatable": {"count": self.randint(1, 3)}}
            yield thing("CSINode", node, STORAGE, spec={"drivers": [driver] * self.chance(0.8)})
        for index in range(self.randint(2, 8)):
            yield self.volume(f"spare-{index}", "local") | {"status": {"phase": "Available"}}
        for namespace, claims in self.claims.items():
            for index in range(5):
                claims.append(f"claim-{index}")
                yield from self.claim(namespace, claims[-1], self.choice(list(classes)))

    def volume(self, name, storage_class, mode="ReadWriteOnce"):
        spec = {"storageClassName": storage_class, "accessModes": [mode]}
        spec |= {"capacity": {"storage": self.choice(["1Gi", "2Gi", "5Gi"])}}
        spec |= {"csi": {"driver": DRIVER, "volumeHandle": name}}
        if self.chance(0.6):
            where = self.requirement({ZONE: "abc", HOST: self.nodes}, ("In", "In", "NotIn"))
            spec["nodeAffinity"] = {
                "required": {"nodeSelectorTerms": [{"matchExpressions": [where]}]}
            }
        labels = self.labels({self.choice([ZONE, OLD_ZONE]): ["a", "b", "a__c"]}, 0.3)
        return thing("PersistentVolume", name, metadata={"labels": labels}, spec=spec)

    def claim(self, namespace, name, storage_class):
        mode = self.choice(["ReadWriteOnce"] * 4 + ["ReadWriteMany", "ReadWriteOncePod"])
        size = {"requests": {"storage": self.choice(["1Gi", "2Gi"])}}
        spec = {"storageClassName": storage_class, "accessModes": [mode], "resources": size}
        annotations = {}
        if self.chance(0.9 if storage_class == "now" else 0.3):
            spec["volumeName"] = volume = f"{namespace}-{name}"
            annotations["pv.kubernetes.io/bind-completed"] = "yes"
            yield self.volume(volume, storage_class, mode)
            if self.chance(0.3):
                source = {"persistentVolumeName": volume}
                attached = {
                    "attacher": DRIVER,
                    "nodeName": self.choice(self.nodes),
                    "source": source,
                }
                yield thing("VolumeAttachment", volume, STORAGE, spec=attached)
        elif self.chance(0.15):
            annotations["volume.kubernetes.io/selected-node"] = self.choice(self.nodes)
        metadata = {"namespace": namespace, "annotations": annotations}
        yield thing("PersistentVolumeClaim", name, metadata=metadata, spec=spec)
