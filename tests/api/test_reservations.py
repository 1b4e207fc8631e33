"""Reading reservations from their placeholder pods."""

import msgspec

from regang.api import names, reservations
from regang.api.reservations import Holder, Purpose, Record
from regang.kube.pods import Pod


def placeholder(name, node, *, namespace="regang", since=0, text=None, **record):
    holder = Holder(
        namespace="team", gang=name, purpose=Purpose.WAITING, since=since, began=9, expires=99
    )
    text = text or Record(holder=holder, node=node, **record).encode()
    requests = {"nvidia.com/gpu": "8", "cpu": "2"}
    metadata = {
        "namespace": namespace,
        "labels": {names.RESERVATION: name},
        "annotations": {names.RESERVED_FOR: text},
    }
    spec = {
        "schedulingGates": [{"name": "g"}],
        "containers": [{"resources": {"requests": requests}}],
    }
    return msgspec.convert({"metadata": metadata, "spec": spec}, Pod)


def test_placeholders_are_grouped_oldest_first_and_those_on_standby_keep_nothing():
    pods = [
        placeholder("young", "n0", since=5),
        placeholder("old", "n2"),
        placeholder("old", "n1"),
        placeholder("old", "n3", standby=True),
    ]

    old, young = reservations.read(pods, "regang")

    assert (old.holder.gang, old.nodes, old.devices) == (
        "old",
        ["n1", "n2"],
        {"nvidia.com/gpu": 16},
    )
    assert young.nodes == ["n0"]


def test_forged_and_damaged_placeholders_are_ignored():
    pods = [placeholder("forged", "n0", namespace="team"), placeholder("bad", "n0", text="{}")]

    assert reservations.read(pods, "regang") == []
