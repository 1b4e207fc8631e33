"""Random changes of every kind at once, after which the scheduler's books must still balance."""

import os
import random
from collections import Counter
from contextlib import suppress

import pytest

from regang.api import names
from regang_sandbox.api import ApiError
from regang_sandbox.waiting import until
from tests.builders import GPU
from tests.scheduler import kit
from tests.scheduler.kit import bound, create, gang
from tests.scheduler.random_cluster import HOST
from tests.scheduler.storage_kit import CLAIM, SELECTED_NODE, claim, late_class, mounting, provision

FLAGS = ["--reserve-after=0.3", "--reserve-for=1.5", "--half-bound-timeout=1"]
SEEDS = range(*map(int, os.environ.get("REGANG_CHURN_SEEDS", "0:1").split(":")))
NODES = [f"n{index}" for index in range(6)]
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Churn(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.pods = []

    def begin(self, w):
        self.w, self.api, self.late = w, w.api, late_class(w)
        self.ranks = [kit.priority_class(w, value) for value in (-1, 0, 1, 2)]
        for node in NODES:
            self.add_node(node)

    def add_node(self, node):
        self.w.nodes.add(node, gpus=4, inert=True, labels={"rack": str(int(node[1:]) % 2)})

    def submit(self):
        name, count = f"g{len(self.pods)}", self.randint(1, 4)
        peers = {"labelSelector": {"matchLabels": {names.GANG: name}}, "topologyKey": HOST}
        spread = peers | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        rules = [
            {},
            {"activeDeadlineSeconds": 1},
            {"annotations": {names.TOPOLOGY_REQUIRED: "rack"}},
            {"annotations": {names.TOPOLOGY_PREFERRED: "rack"}},
            {"annotations": {names.SCHEDULE_TIMEOUT: "2"}},
            {"affinity": {"podAntiAffinity": {REQUIRED: [peers]}}},
            {"affinity": {"podAffinity": {REQUIRED: [peers | {"topologyKey": "rack"}]}}},
            {"topologySpreadConstraints": [spread]},
        ]
        members = gang(
            name,
            self.choices([1, 2, 4], k=count),
            size=self.choice([count, count, self.randint(1, count)]),
            priorityClassName=self.choice(self.ranks),
            terminationGracePeriodSeconds=self.choice([0, 600]),
            **self.choice(rules),
        )
        if self.random() < 0.3:
            wanted = [kit.name_of(self.choice(members)) for _ in members]
            for each in dict.fromkeys(wanted):
                claim(self.api, each, self.late)
            mounting(members, *wanted)
        self.pods += create(self.api, members)

    def recent(self):
        return self.choice(self.pods[-30:])

    def end(self):
        kit.set_phase(self.api, [self.recent()], self.choice(["Succeeded", "Failed"]))

    def replace(self):
        kit.delete(self.api, member := [self.recent()])
        create(self.api, member)

    def drain(self):
        for each in self.api.list("Pod"):
            if "deletionTimestamp" in each["metadata"] or self.random() < 0.15:
                kit.delete(self.api, [each])

    def answer(self):
        for each in self.api.list(CLAIM):
            name, notes = kit.name_of(each), each["metadata"].get("annotations", {})
            if SELECTED_NODE in notes and self.random() < 0.7:
                provision(self.api, name, self.late)
            elif not each["spec"].get("volumeName"):
                self.api.patch(CLAIM, name, {"metadata": {"annotations": {SELECTED_NODE: None}}})

    def nominate(self):
        theirs = kit.pod(f"theirs{len(self.pods)}", 2, schedulerName="other")
        self.pods += create(self.api, [theirs])
        status = {"status": {"nominatedNodeName": self.choice([*NODES, "gone"])}}
        self.api.patch("Pod", kit.name_of(theirs), status, sub="status")

    def change_node(self):
        node = self.choice(NODES)
        if self.api.find("Node", node) is None:
            self.add_node(node)
        elif self.random() < 0.4:
            self.api.delete("Node", node)
        else:
            self.api.patch("Node", node, {"spec": {"unschedulable": self.random() < 0.3}})

    def step(self):
        moves = {self.submit: 4, self.end: 3, self.replace: 3, self.drain: 1, self.answer: 1}
        moves |= {self.nominate: 0.3, self.change_node: 1}
        try:
            self.choices(list(moves), list(moves.values()))[0]()
        except ApiError as error:
            assert error.status in (404, 409)


def gpus_in_use(api):
    used = Counter()
    for each in api.list("Pod", fields="spec.nodeName!=,status.phase=Pending"):
        [main] = each["spec"]["containers"]
        used[each["spec"]["nodeName"]] += int(main["resources"]["limits"][GPU])
    return used


def untold(api):
    unbound = "spec.nodeName=,spec.schedulerName=regang,status.phase=Pending"
    return [each for each in api.list("Pod", fields=unbound) if not kit.condition(each)]


@pytest.mark.parametrize("seed", SEEDS)
def test_no_node_is_overfilled_no_pod_is_forgotten_and_no_room_is_lost(tuned, seed):
    api, churn = tuned.api, Churn(seed)
    churn.begin(tuned)
    churn.submit()

    for step in range(150):
        churn.step()
        if step % 10 == 0:
            assert max(gpus_in_use(api).values(), default=0) <= 4

    with suppress(TimeoutError):
        until(lambda: not untold(api), timeout=kit.PATIENCE)
    assert not [kit.name_of(each) for each in untold(api)]
    api.delete("Pod", grace=0)
    api.delete("Node")
    for node in NODES:
        churn.add_node(node)
    bound(api, create(api, gang("everything", [4] * len(NODES))))
