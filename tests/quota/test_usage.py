"""What we count for a pod is what Kubernetes counts."""

import msgspec
import pytest

from regang.kube.dra import ResourceClaim, ResourceClaimTemplate
from regang.kube.inventory import Inventory
from regang.kube.pods import Pod
from regang_controller.services.quota import device_usage
from regang_controller.services.quota.usage import (
    Quota,
    describe,
    is_charged,
    quota_amount,
    usage_of,
    usage_of_claims,
    usage_of_template,
)
from regang_sandbox.waiting import until
from tests.builders import GPU, raw_pod

COMPUTE = [
    f"{prefix}{name}"
    for prefix in ("", "requests.", "limits.")
    for name in ("cpu", "memory", "ephemeral-storage")
]
OTHERS = ["pods", "count/pods", "hugepages-2Mi", f"requests.{GPU}", f"limits.{GPU}"]


def quota(name, resources=("pods",), scope=None, operator="Exists", values=()):
    spec = {"hard": dict.fromkeys(resources, "1P")}
    if scope:
        wanted = {"scopeName": scope, "operator": operator, "values": list(values)}
        spec["scopeSelector"] = {"matchExpressions": [wanted]}
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": name}, "spec": spec}


def container(name, requests=None, **limits):
    resources = {"requests": requests or {}, "limits": limits}
    return {"name": name, "image": "trainer", "resources": resources}


def test_usage_agrees_with_the_quota_controller(kube):
    elsewhere = {"topologyKey": "zone", "namespaces": ["other"], "labelSelector": {}}
    devices = {GPU: "2", "hugepages-2Mi": "4Mi", "ephemeral-storage": "1Gi"}
    overhead = {"podFixed": {"cpu": "100m", "memory": "1Mi", "ephemeral-storage": "1Mi"}}
    specs = [
        {},
        {"activeDeadlineSeconds": 600, "priorityClassName": "urgent"},
        {"containers": [container("a", {"cpu": "250m"}, cpu="1", memory="1Gi", **devices)]},
        {"containers": [container("a", {"memory": "1Gi"}, cpu="1")], "runtimeClassName": "boxed"},
        {
            "initContainers": [
                container("sidecar", cpu="1") | {"restartPolicy": "Always"},
                container("setup", cpu="4", memory="1Mi"),
            ],
            "containers": [container("a", cpu="2", memory="1Gi"), container("b", memory="1Gi")],
        },
        {
            "affinity": {
                "podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [elsewhere]}
            }
        },
    ]
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 1}
    kube.api.create(urgent | {"metadata": {"name": "urgent"}})
    boxed = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "boxed"}
    kube.api.apply(boxed | {"metadata": {"name": "boxed"}, "overhead": overhead})
    created = [
        kube.api.create(raw_pod(f"pod-{index}", namespace=kube.namespace, gpus=0, **spec))
        for index, spec in enumerate(specs)
    ]
    kube.api.delete("RuntimeClass", "boxed")
    scopes = ["Terminating", "NotTerminating", "BestEffort", "NotBestEffort", "PriorityClass"]
    wanted = [
        quota("all", COMPUTE + OTHERS),
        quota("urgent", scope="PriorityClass", operator="In", values=["urgent"]),
        quota("others", scope="PriorityClass", operator="NotIn", values=["urgent"]),
        *(quota(scope.lower(), scope=scope) for scope in [*scopes, "CrossNamespacePodAffinity"]),
    ]
    for each in wanted:
        kube.api.create(each)

    def counted():
        found = msgspec.convert(kube.api.list("ResourceQuota"), list[Quota])
        return all(each.status.used for each in found) and found

    quotas = until(counted, "the quotas to be counted")
    theirs = {
        f"{each.metadata.name}/{name}": amount
        for each in quotas
        for name, used in each.status.used.items()
        if (amount := quota_amount(name, used))
    }
    usages = [usage_of(pod, quotas) for pod in msgspec.convert(created, list[Pod])]
    assert dict(sum(usages[1:], usages[0])) == theirs
    assert len(theirs) == 21


def test_claims_cost_what_kubernetes_charges_for_them(kube):
    def way(of, count=None, **more):
        return {"deviceClassName": of, **more} | ({"count": count} if count else {})

    requests = [
        {"name": "two", "exactly": way("gpu", 2)},
        {"name": "all", "exactly": way("nic", allocationMode="All")},
        {
            "name": "either",
            "firstAvailable": [
                way("gpu", name="a"),
                way("gpu", 4, name="b"),
                way("mig", 3, name="c"),
            ],
        },
    ]
    kind = {"apiVersion": "resource.k8s.io/v1", "metadata": {"name": "mixed"}}
    spec = {"devices": {"requests": requests}}
    template = kube.api.create(kind | {"kind": "ResourceClaimTemplate", "spec": {"spec": spec}})
    lone = kube.api.create(kind | {"kind": "ResourceClaim", "spec": spec})
    entries = [
        {"name": "own", "resourceClaimTemplateName": "mixed"},
        {"name": "shared", "resourceClaimName": "mixed"},
    ]
    pod = kube.api.create(raw_pod(namespace=kube.namespace, gpus=0, resourceClaims=entries))
    kube.api.wait("Pod", "pod", lambda found: found["status"]["resourceClaimStatuses"])
    limited = [f"{name}.deviceclass.resource.k8s.io/devices" for name in ("gpu", "nic", "mig")]
    kube.api.create(quota("all", [*limited, "count/resourceclaims.resource.k8s.io"]))
    counted = kube.api.wait("ResourceQuota", "all", lambda q: len(q["status"]["used"]) == 4)

    quotas, key = [msgspec.convert(counted, Quota)], (kube.namespace, "mixed")
    claims = msgspec.convert(kube.api.list("ResourceClaim"), list[ResourceClaim])
    (alone,) = filter(device_usage.stands_alone, claims)
    assert alone.metadata.uid == lone["metadata"]["uid"]
    dra = Inventory({}, {key: msgspec.convert(template, ResourceClaimTemplate)}, {key: alone})
    ours = usage_of(msgspec.convert(pod, Pod), quotas, dra)
    ours += usage_of_claims(device_usage.costs_of([alone.spec]), quotas)
    assert ours == {f"all/{name}": int(used) for name, used in counted["status"]["used"].items()}


def test_a_template_is_not_charged_to_a_scope_that_a_default_may_take_it_out_of():
    def stored(raw):
        return msgspec.convert(raw | {"status": {"hard": raw["spec"]["hard"]}}, Quota)

    template = msgspec.convert({"spec": {"containers": [container("a", **{GPU: 2})]}}, Pod)
    quotas = [
        stored(quota("all", [f"requests.{GPU}"])),
        stored(quota("best-effort", scope="BestEffort")),
        stored(quota("no-class", scope="PriorityClass", operator="DoesNotExist")),
    ]
    assert usage_of_template(template, quotas) == {f"all/requests.{GPU}": 2}


@pytest.mark.parametrize(("now", "charged"), [(90, True), (91, False)])
def test_a_pod_that_is_stuck_terminating_stops_counting(now, charged):
    deleted = {"deletionTimestamp": "1970-01-01T00:01:00Z", "deletionGracePeriodSeconds": 30}
    assert is_charged(msgspec.convert({"metadata": deleted}, Pod), now) == charged


@pytest.mark.parametrize(
    ("name", "amount", "text"),
    [("requests.cpu", 1500, "1500m"), ("cpu", 2000, "2"), ("limits.memory", 2**31, "2Gi")],
)
def test_amounts_read_as_kubernetes_writes_them(name, amount, text):
    assert describe(f"team/{name}", {f"team/{name}": amount}) == f"{name}={text}"
