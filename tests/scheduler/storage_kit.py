"""Claims and volumes, and a provisioner's part."""

from regang_controller.scheduler.filters.volumes.types import SELECTED_NODE
from tests.scheduler.random_cluster import DRIVER, HOST, STORAGE, thing

CLAIM = "PersistentVolumeClaim"


def late_class(w):
    """The name of a class whose claims wait for their first consumer."""
    mode = {"provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer"}
    w.api.create(thing("StorageClass", w.namespace, STORAGE, **mode))
    return w.namespace


def claim_spec(kind, mode="ReadWriteOnce"):
    size = {"requests": {"storage": "1Gi"}}
    return {"storageClassName": kind, "accessModes": [mode], "resources": size}


def claim(api, name, kind, mode="ReadWriteOnce"):
    return api.create(thing(CLAIM, name, spec=claim_spec(kind, mode)))


def volume(api, name, kind, node=None, mode="ReadWriteOnce", **spec):
    name = f"{api.namespace}-{name}"
    spec |= {"storageClassName": kind, "accessModes": [mode], "capacity": {"storage": "1Gi"}}
    spec["csi"] = {"driver": DRIVER, "volumeHandle": name}
    if node:
        term = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [node]}]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    api.create(thing("PersistentVolume", name, spec=spec))
    api.wait("PersistentVolume", name, lambda found: found["status"]["phase"] != "Pending")


def ready_claim(api, name, node=None, mode="ReadWriteOnce"):
    volume(api, name, "", node, mode, claimRef={"namespace": api.namespace, "name": name})
    claim(api, name, "", mode)
    api.wait(CLAIM, name, lambda found: found["status"]["phase"] == "Bound")


def selected(api, name):
    found = api.wait(CLAIM, name, lambda each: each["metadata"]["annotations"][SELECTED_NODE])
    return found["metadata"]["annotations"][SELECTED_NODE]


def provision(api, name, kind, mode="ReadWriteOnce"):
    node = selected(api, name)
    uid = api.get(CLAIM, name)["metadata"]["uid"]
    reference = {"namespace": api.namespace, "name": name, "uid": uid}
    volume(api, name, kind, node if mode == "ReadWriteOnce" else None, mode, claimRef=reference)
    return node


def mounting(pods, *claims):
    for each, name in zip(pods, claims, strict=True):
        each["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
    return pods
