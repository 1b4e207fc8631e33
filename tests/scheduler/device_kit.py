"""DRA's objects, and pods that claim devices."""

from regang_sandbox.nodes.driver import devices_in
from regang_sandbox.nodes.fleet import node_object
from regang_sandbox.waiting import until
from tests.scheduler import kit

DRIVER = CLASS = "gpu.example.com"


def dra(kind, name, spec):
    return {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}} | {
        "spec": spec
    }


def selectors(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name=CLASS, driver=DRIVER, **spec):
    return dra("DeviceClass", name, {"selectors": selectors(f"device.driver == '{driver}'")} | spec)


def gpus(count, **fields):
    return [{"name": f"gpu-{index}", **fields} for index in range(count)]


def resource_slice(pool, devices, driver=DRIVER, **where):
    """`devices` is a list or a count. The pool is a node's, unless `where` says otherwise."""
    spec = {
        "driver": driver,
        "pool": {"name": pool, "generation": 1, "resourceSliceCount": 1},
        "devices": gpus(devices) if isinstance(devices, int) else devices,
    }
    return dra("ResourceSlice", f"{pool}-{driver}", spec | (where or {"nodeName": pool}))


def request(count=1, *expressions, name="gpus", of=CLASS, **fields):
    exactly = {"deviceClassName": of, "count": count, "selectors": selectors(*expressions)}
    return {"name": name, "exactly": exactly | fields}


def claim(name, *requests, **devices):
    return dra("ResourceClaim", name, {"devices": {"requests": list(requests)} | devices})


def template(name, *requests, **devices):
    return dra("ResourceClaimTemplate", name, {"spec": claim(name, *requests, **devices)["spec"]})


def from_template(name):
    return {"resourceClaims": [{"name": "gpus", "resourceClaimTemplateName": name}]}


def named(*claims):
    return {"resourceClaims": [{"name": each, "resourceClaimName": each} for each in claims]}


def add_nodes(w, count, devices):
    """Nodes without a kubelet, each with a slice, and the class of their devices."""
    w.api.apply(device_class())
    nodes = kit.add_nodes(w, count, gpus=0)
    kit.create(w.api, [resource_slice(node, devices) for node in nodes])
    return nodes


def allocated(api, namespace=None):
    """Each device that a claim has, as pool/name, once for each claim."""
    claims = api.list("ResourceClaim", namespace)
    return sorted("/".join(device[1:]) for each in claims for device in devices_in(each))


def until_allocated(api, devices, namespace=None):
    until(lambda: allocated(api, namespace) == devices, f"claims on {devices}", kit.PATIENCE)


def claim_of(api, pod):
    status = api.wait("Pod", kit.name_of(pod), lambda p: p["status"]["resourceClaimStatuses"])
    return status["status"]["resourceClaimStatuses"][0]["resourceClaimName"]


def allocate(api, name, node, devices, pod=None):
    """Writes an allocation as a scheduler that does not look would."""
    finalizers = ["resource.kubernetes.io/delete-protection"]
    api.patch("ResourceClaim", name, {"metadata": {"finalizers": finalizers}})
    results = [{"request": "gpus", "driver": DRIVER, "pool": node, "device": d} for d in devices]
    own = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    allocation = {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [own]}}
    status = {"allocation": allocation}
    if pod:
        uid = api.get("Pod", kit.name_of(pod))["metadata"]["uid"]
        status["reservedFor"] = [{"resource": "pods", "name": kit.name_of(pod), "uid": uid}]
    api.patch("ResourceClaim", name, {"status": status}, sub="status")


def node_with(resource, name, count):
    """A node whose device plugin advertises that resource."""
    node = node_object(name, gpus=0)
    node["status"]["allocatable"][resource] = str(count)
    return node
