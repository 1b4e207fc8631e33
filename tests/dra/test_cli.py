"""The CLI and the dashboard count the GPUs that DRA hands out."""

import httpx
import msgspec
import pytest

from regang.api import names
from regang.api.reservations import Record
from regang.cli.views import reserved
from regang.kube.pods import Pod
from regang_sandbox.nodes import slices
from regang_sandbox.waiting import until
from tests.cli.objects import placeholder
from tests.cli.running import data
from tests.cli.test_dashboard import dashboard
from tests.dra.claiming import claiming_pod, in_phase


def test_nodes_and_gangs_count_slices_and_claims(kube):
    kube.nodes.add("a", dra=True, clique="rack")
    kube.api.create(slices.claim_template("three", 3))
    kube.api.create(claiming_pod(kube, "busy", "three"))
    labels = {names.GANG: "train", names.GANG_SIZE: "2"}
    for name in ("first", "second"):
        kube.api.create(claiming_pod(kube, name, "three", labels=labels, schedulerName="regang"))
    in_phase(kube, "busy", "Running")
    (node,) = data("nodes", on=kube)
    assert (node["gpus"], node["gpusHealthy"], node["gpusInUse"]) == (8, 8, 3)
    assert [gang["gpus"] for gang in data("gangs", "-n", kube.namespace, on=kube)] == [6]


def test_the_dashboard_follows_slices_and_claims_that_come_after_it_has_started(kube):
    with dashboard(kube) as (_, url), httpx.Client(trust_env=False) as http:

        def shows(*counts):
            def node():
                detail = http.get(url.join("state?node=a")).json()["node"]
                view = detail["node"] if detail else {}
                return tuple(map(view.get, ("gpus", "gpusHealthy", "gpusInUse")))

            until(lambda: node() == counts, f"the node's GPUs to read {counts}")

        kube.nodes.add("a", dra=True)
        shows(8, 8, 0)
        kube.api.create(slices.claim_template("three", 3))
        kube.api.create(claiming_pod(kube, "busy", "three"))
        shows(8, 8, 3)
        kube.api.delete("Pod", "busy", grace=0)
        kube.nodes.unhealthy("a", lag=0, healthy=5)
        until(lambda: data("nodes", on=kube)[0]["gpusHealthy"] == 5, "the driver to lose GPUs")
        shows(data("nodes", on=kube)[0]["gpus"], 5, 0)


@pytest.mark.parametrize("requested", [0, 2], ids=["claims", "an extended resource"])
def test_a_reservation_counts_the_gpus_that_its_claims_keep(requested):
    raw = placeholder("reservation-1", "a", {"namespace": "llm"}, gpus=requested)
    annotations = raw["metadata"]["annotations"]
    record = msgspec.json.decode(annotations[names.RESERVED_FOR], type=Record)
    gpus = [(slices.GPU_DRIVER, "a", f"gpu-{n}") for n in range(2)]
    devices = (*gpus, (slices.CHANNEL_DRIVER, "a", "channel-0"))
    annotations[names.RESERVED_FOR] = msgspec.structs.replace(record, devices=devices).encode()

    (view,) = reserved.views([msgspec.convert(raw, Pod)], names.NAMESPACE)

    assert view.nodes == {"a": 2}
