"""Which pod group a member joins, and how long a group keeps its quota and its pods."""

import msgspec
import pytest
from hera.workflows import Workflow as HeraWorkflow

from regang.api import names
from regang.argo import held
from regang.argo.workflow import Workflow
from regang.groups import kueue
from regang.hera import Gang, Role, gang
from regang.kube.meta import timestamp
from regang.kube.pods import Pod
from regang_controller.controllers.kueue import decisions
from tests.builders import raw_pod

NOW = 1_800_000_000
BACKOFF = 1800
GATE = [{"name": "kueue.x-k8s.io/admission"}]
RUNNING = {"phase": "Running", "containerStatuses": [{"name": "main", "state": {"running": {}}}]}
RERUN = {"phase": "Pending", "conditions": [held.condition(held.Reason.RERUN, "", NOW)]}


def raw_member(node_name, *, size=2, role="a", **parts):
    labels = {names.GANG: "g", names.GANG_SIZE: str(size), names.ARGO_WORKFLOW: "wf"}
    labels |= {kueue.QUEUE: "gpus", kueue.MANAGED: "true"}
    annotations = {names.ARGO_NODE_NAME: node_name, kueue.ROLE: role}
    raw = raw_pod(node_name, labels=labels, annotations=annotations, **parts)
    owners = [{"kind": "Workflow", "name": "wf", "uid": "1"}]
    raw["metadata"] |= {"uid": node_name, "ownerReferences": owners}
    raw["metadata"]["finalizers"] = [names.KUEUE_FINALIZER]
    return raw


def joined(node_name, earlier=(), *, grace=None, closed=False, **parts):
    raw = raw_member(node_name, **parts)
    kueue.join(raw, earlier)
    if grace is not None:
        deleted = {"deletionTimestamp": timestamp(NOW + grace), "deletionGracePeriodSeconds": grace}
        raw["metadata"] |= deleted
    if closed:
        raw["metadata"]["annotations"][kueue.RETRIABLE] = "false"
    return msgspec.convert(raw, Pod)


def first_attempt(*phases, **parts):
    return [
        joined(f"wf(0).m{rank}(0)", nodeName="n", status={"phase": phase}, **parts)
        for rank, phase in enumerate(phases)
    ]


def group_of(pods):
    (group,) = kueue.groups_of(pods)
    return group


@pytest.mark.parametrize(
    ("earlier", "retry", "shared"),
    [
        (first_attempt("Failed", "Failed"), {}, True),
        (first_attempt("Failed", "Succeeded"), {}, False),
        (first_attempt("Failed", "Running"), {}, False),
        (first_attempt("Failed", "Failed", closed=True), {}, False),
        (first_attempt("Failed", "Failed"), {"size": 3}, False),
        (first_attempt("Failed", "Failed"), {"role": "b"}, False),
    ],
)
def test_a_retry_shares_the_last_group_only_where_kueue_would_let_it_run(earlier, retry, shared):
    first = joined("wf(1).m0(0)", earlier, schedulingGates=GATE, **retry)
    for seen in (earlier, [*earlier, first]):
        assert kueue.group_name(joined("wf(1).m1(0)", seen, **retry)) == kueue.group_name(first)
    assert kueue.step_key(first) == kueue.step_key(earlier[0])
    assert (kueue.group_name(first) == kueue.group_name(earlier[0])) == shared


def test_a_second_run_under_the_same_names_avoids_the_closed_group():
    earlier = first_attempt("Failed", "Failed", closed=True)
    again = joined("wf(0).m0(0)", earlier)
    assert kueue.group_name(again) not in (None, kueue.group_name(earlier[0]))
    assert group_of([again]).count == 2


def test_a_group_that_its_author_chose_is_left_alone():
    raw = raw_member("wf.m0")
    raw["metadata"]["labels"][kueue.GROUP] = "mine"
    kueue.join(raw, [])
    assert kueue.COUNT not in raw["metadata"]["annotations"]
    assert kueue.waiting_since([msgspec.convert(raw, Pod)], NOW) == NOW


@pytest.mark.parametrize(
    ("nodes", "last", "seconds"),
    [
        ({"wf": "Running", "wf(0)": "Running"}, "Failed", decisions.ARGO_REACTS),
        ({"wf": "Running", "wf(0)": "Error"}, "Failed", BACKOFF),
        ({"wf": "Running", "wf(0)": "Error", "wf(1)": "Running"}, "Failed", decisions.ARGO_REACTS),
        ({"wf": "Failed", "wf(0)": "Failed"}, "Failed", 0),
        ({"wf": "Running", "wf(0)": "Error"}, "Succeeded", 0),
    ],
)
def test_how_long_a_group_waits_for_a_retry(nodes, last, seconds):
    by_id = {name: {"name": name, "type": "DAG", "phase": phase} for name, phase in nodes.items()}
    raw = {"metadata": {"name": "wf"}, "status": {"phase": "Running", "nodes": by_id}}
    group = group_of(first_attempt("Failed", last))
    workflow = msgspec.convert(raw, Workflow)
    assert decisions.patience(workflow, "wf(0).m0(0)", group, BACKOFF) == seconds


@pytest.mark.parametrize(
    ("parts", "later", "removed"),
    [
        pytest.param({"grace": 30, "status": RUNNING}, 0, 0, id="stopping"),
        pytest.param({"grace": 0, "status": RUNNING}, 0, 2, id="deleted by force"),
        pytest.param({"grace": 0, "status": {"phase": "Pending"}}, 0, 2, id="never ran"),
        pytest.param({"grace": 0, "status": RERUN}, 0, 1, id="run again"),
        pytest.param({"grace": 0, "status": RERUN}, 61, 2, id="run again, but not admitted"),
    ],
)
def test_which_deleted_pods_lose_kueues_finalizer(parts, later, removed):
    group = group_of([joined(f"wf.m{rank}", nodeName="n", **parts) for rank in range(2)])
    assert len(decisions.finalizers_to_remove(group, NOW + later)) == removed


@pytest.mark.parametrize(("graces", "removed"), [((0, None), ["wf.m0"]), ((None, 0), [])])
def test_the_same_old_pod_keeps_the_workload_whichever_is_deleted_first(graces, removed):
    pods = [joined(f"wf.m{i}", nodeName="n", status=RERUN, grace=g) for i, g in enumerate(graces)]
    going = decisions.finalizers_to_remove(group_of(pods), NOW)
    assert [pod.metadata.name for pod in going] == removed


def test_a_member_that_joined_as_its_group_was_closed_is_stranded():
    earlier = first_attempt("Failed", "Failed")
    late = joined("wf(1).m0(0)", earlier, schedulingGates=GATE)
    assert not decisions.is_stranded(late, group_of([*earlier, late]))
    closed = first_attempt("Failed", "Failed", closed=True)
    assert decisions.is_stranded(late, group_of([*closed, late]))


def test_a_retry_that_stays_gated_is_taken_to_have_no_quota():
    earlier = first_attempt("Failed", "Failed")
    gated, admitted = (joined("wf(1).m0(0)", earlier, schedulingGates=g) for g in (GATE, []))
    gated.metadata.creation_timestamp = timestamp(NOW)
    assert decisions.admission_due(group_of([*earlier, gated])) == NOW + 30
    assert decisions.admission_due(group_of([*earlier, gated, admitted])) is None


def train():
    pass


def member_labels(**arguments):
    """Returns the labels of each kind of member, in both forms."""
    with HeraWorkflow(name="wf") as built:
        gang(replicas=2, **arguments)(train)()
        Gang(name="step", image="trainer", roles=[Role(name="a"), Role(name="b")], **arguments)
    templates = built.to_dict()["spec"]["templates"]
    roles = [role["template"] for role in templates[-1]["plugin"]["gang"]["roles"]]
    return [each["metadata"]["labels"] for each in [*templates[1:-1], *roles]]


@pytest.mark.parametrize("queue", ["gpus", "{{workflow.parameters.queue}}"])
def test_heras_queue_labels_every_member(queue):
    assert [labels[kueue.QUEUE] for labels in member_labels(queue=queue)] == [queue] * 4


@pytest.mark.parametrize(
    "arguments",
    [
        {"queue": "My Queue"},
        {"queue": ""},
        {"queue": 1},
        {"queue": "a", "labels": {kueue.QUEUE: "b"}},
    ],
)
def test_a_wrong_queue_is_refused(arguments):
    with pytest.raises(ValueError, match="@gang: queue"):
        gang(replicas=2, **arguments)
    with pytest.raises(ValueError, match="Gang step: queue"):
        Gang(name="step", image="trainer", replicas=2, **arguments)
