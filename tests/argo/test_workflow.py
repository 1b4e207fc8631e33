"""The one model of a Workflow: its nodes, its template look-up and the cache's pruning."""

import msgspec
import pytest

from regang.argo import node_names
from regang.argo import workflow as model
from regang.argo.compressed_nodes import pack_nodes
from regang.argo.workflow import Workflow
from regang_controller.services.workflow_cache import PrunedWorkflow

NODES = {
    "0": {"name": "wf", "type": "DAG", "phase": "Running"},
    "1": {"name": "wf.done", "type": "Pod", "phase": "Succeeded", "boundaryID": "0"},
    "2": {"name": "wf.busy", "type": "Pod", "phase": "Running", "boundaryID": "0"},
    "3": {"name": "wf.old", "type": "DAG", "phase": "Failed", "boundaryID": "0"},
    "4": {"name": "wf.old.done", "type": "Pod", "phase": "Succeeded", "boundaryID": "3"},
}


def read(status, spec=None, into=Workflow):
    raw = {"metadata": {"name": "wf"}, "spec": spec or {}, "status": status}
    return msgspec.json.decode(msgspec.json.encode(raw), type=into)


@pytest.mark.parametrize("into", [Workflow, PrunedWorkflow])
@pytest.mark.parametrize("packed", [pack_nodes(NODES), "damaged"], ids=["sound", "damaged"])
def test_nodes_are_unpacked_on_first_use_and_only_once(monkeypatch, into, packed):
    calls, unpack = [], model.unpack_nodes
    monkeypatch.setattr(model, "unpack_nodes", lambda *args: calls.append(args) or unpack(*args))
    status = read({"compressedNodes": packed}, into=into).status
    assert not calls
    assert ("wf" in status.nodes) == (packed != "damaged")
    assert status.nodes_are_hidden == (packed == "damaged")
    assert len(calls) == 1


@pytest.mark.parametrize("status", [{"nodes": NODES}, {"compressedNodes": pack_nodes(NODES)}])
def test_the_cache_keeps_only_the_nodes_that_matter_to_a_gang(status):
    assert len(read(status).status.nodes) == len(NODES)
    assert set(read(status, into=PrunedWorkflow).status.nodes) == {"wf", "wf.done", "wf.old"}


def test_nodes_beyond_the_limit_are_not_read():
    status = read({"compressedNodes": pack_nodes(NODES)}).status
    status.unpack(limit=10)
    assert status.nodes == {}
    assert "cannot unpack" in status.unpack_error


@pytest.mark.parametrize(
    ("record", "parallelism"),
    [
        ({"templateName": "t", "templateScope": "local/wf"}, 1),
        ({"templateName": "t", "templateScope": "namespaced/lib"}, 2),
        ({"templateRef": {"name": "lib", "template": "t"}, "templateScope": "local/wf"}, 2),
        ({"templateRef": {"name": "lib", "template": "t", "clusterScope": True}}, 3),
    ],
)
def test_a_node_and_its_path_lead_to_the_same_template(record, parallelism):
    stored = {"namespaced/lib/t": {"parallelism": 2}, "cluster/lib/t": {"parallelism": 3}}
    status = {"nodes": {"1": {"name": "wf.a"} | record}, "storedTemplates": stored}
    workflow = read(status, {"templates": [{"name": "t", "parallelism": 1}]})
    assert workflow.template_of(workflow.status.nodes["wf.a"]).parallelism == parallelism
    assert workflow.template_at(node_names.levels("wf", "wf.a")).parallelism == parallelism


def test_the_nulls_that_argo_writes_for_empty_groups_are_read():
    workflow = read({}, {"templates": [{"dag": {"tasks": None}}, {"steps": [None]}]})
    assert [template.tasks for template in workflow.templates()] == [[], []]
