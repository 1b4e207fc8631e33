"""How the commands show reservations, and keep regang's own pods out of everything else."""

import json

import msgspec
import pytest

from regang.api import names, own_pods
from regang.api.reservations import Purpose
from regang.api.stored_gang import StoredGang
from regang.cli.views import gangs, reserved
from regang.cli.web.board import Board, Choice
from regang.groups.reservation_names import reservation_name
from regang.kube.meta import Owner, timestamp
from regang.kube.pods import Pod
from tests.builders import REJECTED, node, pod, raw_pod
from tests.cli.objects import (
    kubeconfig_with,
    member,
    placeholder,
    step,
    store_own_pod,
    workflow,
)
from tests.cli.running import data, run

FAILED_AT = 1_000_000.5
UNTIL = "2096-10-02T07:06:40Z"


def attempt(number, created, phase, *, loop=""):
    """Returns the two members of one attempt of a gang of steps."""
    labels = {names.GANG: "fit", names.GANG_SIZE: "2", names.ARGO_WORKFLOW: "wf"}
    members = []
    for rank in range(2):
        member = pod(
            gpus=8,
            labels=labels,
            annotations={names.ARGO_NODE_NAME: f"wf.train{loop}({number})[0].rank({rank}:{rank})"},
            schedulerName=names.SCHEDULER,
            nodeName="" if phase == "Pending" else "ab"[rank],
            status={"phase": phase},
        )
        member.metadata.creation_timestamp = timestamp(created)
        member.metadata.owner_references = (Owner(kind="Workflow", uid="wf", controller=True),)
        members.append(member)
    return members


def kept_for(members, purpose=Purpose.RETRY, **more):
    name, namespace = reservation_name(members[0]), members[0].metadata.namespace
    holder = {"namespace": namespace, "purpose": purpose, "began": FAILED_AT}
    raw = (placeholder(name, each, holder, **more) for each in "ab")
    return reserved.views((msgspec.convert(each, Pod) for each in raw), names.NAMESPACE)


FAILED = attempt(0, FAILED_AT - 60, "Failed")


@pytest.mark.parametrize(
    ("pods", "phase", "placed"),
    [
        ([], "Restarting", 0),
        (FAILED, "Restarting", 0),
        (attempt(0, FAILED_AT - 60, "Running"), "Restarting", 0),
        (attempt(0, FAILED_AT, "Failed"), "Restarting", 0),
        (FAILED + attempt(1, FAILED_AT, "Pending"), "Scheduling", 0),
        (FAILED + attempt(1, FAILED_AT + 9, "Running"), "Running", 2),
    ],
    ids=["deleted", "failed", "stopping", "rejected-at-once", "next-waits", "next-is-bound"],
)
def test_a_gang_is_one_row_all_through_its_restart(pods, phase, placed):
    (row,) = gangs.views((), pods, kept_for(FAILED))
    assert (row.name, row.phase, row.placed, row.size, row.gpus) == ("fit", phase, placed, 2, 16)
    assert (row.gpus_reserved, row.reservation.nodes) == (16, {"a": 8, "b": 8})


def test_a_reservation_goes_to_its_own_gang_among_those_of_one_name():
    first, second = (attempt(0, FAILED_AT - 60, "Pending", loop=f"({n}:x)") for n in range(2))
    rows = gangs.views((), first + second, kept_for(second, Purpose.WAITING))
    assert [(row.phase, row.gpus_reserved) for row in rows] == [
        ("Scheduling", 0),
        ("Scheduling", 16),
    ]


def test_the_next_gang_of_a_plugin_step_takes_over_the_reservation():
    def gang(name, created, phase):
        metadata = {"name": name, "namespace": "team", "uid": name}
        metadata["creationTimestamp"] = timestamp(created)
        member = pod(labels={names.GANG: name, names.STEP_KEY: "k"}, schedulerName="regang")
        member.metadata.owner_references = (Owner(kind="Gang", uid=name, controller=True),)
        stored = {"metadata": metadata, "status": {"phase": phase}}
        return msgspec.convert(stored, StoredGang), member

    failed, old = gang("fit", FAILED_AT - 60, "Error")
    retry, new = gang("fit-again", FAILED_AT + 1, "Scheduling")
    for pods in ([old], []):
        (row,) = gangs.views([failed], pods, kept_for([old]))
        assert (row.name, row.phase, row.declared_by) == ("fit", "Restarting", "Gang")
    rows = gangs.views([failed, retry], [old, new], kept_for([old]))
    assert [(row.name, row.phase, row.gpus_reserved) for row in rows] == [
        ("fit-again", "Scheduling", 16),
        ("fit", "Error", 0),
    ]


@pytest.mark.parametrize(
    ("options", "gpus", "summary"),
    [
        ({}, 16, "16 GPUs on a, b are reserved"),
        ({"gpus": 0}, 0, "room on a, b is reserved"),
        ({"standby": True}, 0, "the next room to come free is reserved"),
    ],
)
def test_what_a_reservation_says(options, gpus, summary):
    (view,) = kept_for(FAILED, **options)
    assert view.gpus == gpus
    assert view.summary == f"{summary} for the next attempt of gang fit, until {UNTIL}"


@pytest.mark.parametrize("labels", [own_pods.PROBE_LABELS, own_pods.RESERVATION_LABELS])
def test_our_own_pods_are_no_gang_no_failure_and_no_use_of_gpus(labels):
    def shown(namespace):
        board = Board("", names.NAMESPACE)
        board.on_node(None, node("a"))
        for parts in ({"nodeName": "a"}, {"nodeName": "a", "status": REJECTED}, {}):
            made = pod(namespace=namespace, labels=labels, schedulerName="regang", **parts)
            board.on_pod(None, made)
        state = board.state(Choice())
        return state.fleet.totals.gpus_in_use, state.failures.total, state.gangs.total

    assert shown(names.NAMESPACE) == (0, 0, 0)
    assert shown("team") == (1, 1, 1)
    saved = [raw_pod("ours", labels=labels, status=REJECTED), raw_pod("theirs", status=REJECTED)]
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": saved})
    assert data("audit", "-f", "-", stdin=listed)["failed"] == 1


@pytest.fixture
def home(kube):
    api = kube.api.within(names.NAMESPACE)
    yield api
    api.delete("Pod", grace=0)


def test_the_commands_read_the_stored_placeholders(kube, home, argo_tools):
    kube.nodes.add("a", "b", inert=True)
    for name in ("wf", "other"):
        kube.submit(workflow(name, step("s")))
    for each in "ab":
        store_own_pod(home, placeholder("reservation-1", each, {"namespace": kube.namespace}))
    forged = placeholder("reservation-2", "a", {"namespace": kube.namespace, "gang": "forged"})
    forged["metadata"]["namespace"] = kube.namespace
    store_own_pod(kube.api, forged)
    probe = raw_pod("probe", namespace=names.NAMESPACE, labels=own_pods.PROBE_LABELS, nodeName="a")
    store_own_pod(home, probe)
    here = ("-n", kube.namespace)
    summary = f"16 GPUs on a, b are reserved for the next attempt of gang fit, until {UNTIL}"

    header, row = run("gangs", *here, on=kube).stdout.splitlines()
    cells = dict(zip(header.split(), row.split(maxsplit=7), strict=True))
    assert [cells[key] for key in ("NAME", "WORKFLOW", "PHASE", "PLACED", "RESERVED")] == [
        *("fit", "wf", "Restarting", "0/2", "16")
    ]
    assert cells["REASON"] == summary
    (gang,) = data("gangs", "-A", on=kube)
    assert (gang["reservation"]["purpose"], gang["reservation"]["until"]) == ("Retry", UNTIL)
    assert data("gangs", "-n", "default", on=kube) == []
    assert f"Reservation: {summary}" in run("explain", "wf", *here, on=kube).stdout
    assert data("explain", "wf", *here, on=kube)["reservations"] == [gang["reservation"]]
    assert data("explain", "other", *here, on=kube)["reservations"] == []
    assert [each["gpusInUse"] for each in data("nodes", on=kube)] == [0, 0]

    rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]
    tenant = kubeconfig_with(kube, rules)
    member(kube.api, "waits", 0, size=2)
    result = run("gangs", *here, on=tenant)
    assert "may not read regang's reservations" in result.stderr
    assert result.stdout.splitlines()[1].split()[5] == "?"
    assert data("gangs", *here, on=tenant)[0]["gpusReserved"] is None
    assert data("explain", "wf", *here, on=tenant)["reservations"] is None
