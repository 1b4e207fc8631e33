"""The CLI and the dashboard count the GPUs that DRA hands out."""

from regang.api import names
from regang_sandbox.nodes import slices
from tests.cli.running import data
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
