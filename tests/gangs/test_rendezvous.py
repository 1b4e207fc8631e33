"""The variables with which members find each other."""

import json

import pytest

from regang.api.gang import MAX_SIZE
from regang.groups.rendezvous import MOST_PEERS, Network


def connected(size, *own):
    """The variables of a gang's last member, whose container sets `own` itself."""
    spec = {"containers": [{"name": "main", "env": list(own)}]}
    network = Network(namespace="team", service="gang-1", size=size, minimum=size, attempt=0)
    network.connect(spec, size - 1)
    return spec["containers"][0]["env"]


def values(variables):
    return {each["name"]: each.get("value") for each in variables}


@pytest.mark.parametrize("size", [1, 2, MOST_PEERS])
def test_the_peers_are_listed_by_rank(size):
    given = values(connected(size))
    peers = given["REGANG_PEERS"].split(",")
    assert peers == [f"rank-{rank}.{given['REGANG_DOMAIN']}" for rank in range(size)]
    assert peers[0] == given["MASTER_ADDR"] == "rank-0.gang-1.team.svc"


@pytest.mark.parametrize("size", [MOST_PEERS + 1, 1000, MAX_SIZE])
def test_a_large_gangs_pods_stay_small(size):
    variables = connected(size)
    assert "REGANG_PEERS" not in values(variables)
    assert len(json.dumps(variables)) < 1024


@pytest.mark.parametrize(
    "own",
    [
        {"name": "MASTER_ADDR", "value": "$(PET_MASTER_ADDR)"},
        {"name": "MASTER_PORT", "valueFrom": {"configMapKeyRef": {"name": "c", "key": "port"}}},
        {"name": "REGANG_PEERS", "value": ""},
    ],
    ids=lambda own: own["name"],
)
def test_a_containers_own_value_wins_and_can_refer_to_ours(own):
    variables = connected(2, own)
    assert [each for each in variables if each["name"] == own["name"]] == [own] == variables[-1:]
