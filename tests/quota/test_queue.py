"""The order in which gangs and pods get a quota's room, on a fake clock."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from regang.kube.meta import Owner
from regang_controller.services.quota.claims import Claimant, State
from regang_controller.services.quota.queue import LIFETIME, Asker, Charge, Ledger, Queue

LIMIT = "team/pods"
ONE = Counter({LIMIT: 1})
WORKFLOW = Owner(kind="Workflow", name="wf", uid="uid")


class Namespace:
    """A quota on the number of pods. Whatever is admitted exists at once."""

    def __init__(self, hard, period=1800):
        self.hard, self.period = hard, period
        self.now, self.claims, self.pods = 0, {}, {}

    def queue(self):
        claims = {key: each for key, each in self.claims.items() if not each.has_expired(self.now)}
        return Queue(Ledger({LIMIT: self.hard}, self.pods.values()), claims, self.now, self.period)

    def member(self, gang, size, rank=0, node_name="wf(0).member"):
        self.now += 0.01
        claimant = Claimant(name=gang, size=size, workflow=WORKFLOW, node_name=node_name)
        claim, refusal = self.queue().admit_gang(gang, claimant, {str(rank): ONE})
        if claim:
            self.claims[gang] = claim
        if not refusal:
            self.pods[gang, rank] = Charge(gang, self.now, ONE, str(rank))
            if sum(name == gang for name, _ in self.pods) == size:
                self.claims[gang] = replace(claim, state=State.COMPLETE, expires=None)
        return refusal

    def gang(self, gang, size):
        """Asks for each missing member, as Argo does. Returns whether the gang is whole."""
        missing = [rank for rank in range(size) if (gang, rank) not in self.pods]
        refusals = [self.member(gang, size, rank) for rank in missing]
        return not any(refusals)

    def pod(self, name, asker=None, assumed=0):
        self.now += 0.01
        refusal = self.queue().admit_pod(asker or Asker(), ONE, Counter({LIMIT: assumed}))
        if admitted := not refusal and len(self.pods) < self.hard:
            self.pods[name, 0] = Charge(None, self.now, ONE)
        return admitted

    def end(self, name):
        self.claims.pop(name, None)
        self.lose(name)

    def lose(self, name):
        self.pods = {key: pod for key, pod in self.pods.items() if key[0] != name}

    def wait(self, seconds, gang, size):
        until = self.now + seconds
        while self.now < until:
            assert not self.gang(gang, size)
            self.now += 10


def test_a_gangs_first_member_takes_room_for_all_of_them():
    team = Namespace(4)
    assert team.member("a", 3) is None
    assert "kept for gang a, which is starting" in team.member("b", 3)
    assert (team.pod("fits"), team.pod("does-not")) == (True, False)
    assert team.gang("a", 3)


def test_a_pod_that_was_just_admitted_counts_before_it_is_seen():
    team = Namespace(4)
    team.member("a", 3)
    assert not team.pod("second", assumed=1)


def test_a_share_that_is_not_used_expires_however_often_the_gang_asks():
    team = Namespace(3)
    team.member("a", 3)
    team.now += LIFETIME - 1
    team.member("a", 3)
    assert not team.pod("early")
    team.now += 2
    assert team.pod("late")


def test_a_gang_keeps_its_place_only_while_it_asks():
    team = Namespace(2)
    team.pod("blocker")
    team.wait(10 * LIFETIME, "a", 2)
    team.end("blocker")
    assert not team.gang("b", 2)
    team.now += LIFETIME
    assert team.gang("b", 2)


def test_asking_again_writes_nothing_for_a_while():
    team = Namespace(2)
    team.gang("a", 3)
    before = dict(team.claims)
    team.wait(20, "a", 3)
    assert team.claims == before


def test_a_gang_that_could_never_fit_is_in_nobodys_way():
    team = Namespace(3)
    assert "the whole quota is pods=3" in team.member("large", 4)
    assert team.gang("small", 2) and team.pod("ordinary")


def test_a_later_pod_that_never_ends_keeps_no_room_idle_for_good():
    team = Namespace(3)
    team.pod("earlier")
    team.gang("a", 3)
    team.pod("notebook")
    team.end("earlier")
    team.wait(1700, "a", 3)
    assert not team.pod("within-the-period")
    team.wait(200, "a", 3)
    assert team.pod("after-the-period")


def test_a_plugin_gang_does_not_wait_for_a_gang_that_waits_for_its_agent():
    team = Namespace(4)
    team.pod("earlier")
    team.gang("steps", 4)
    team.pods["agent", 0] = Charge(None, team.now + 1, ONE, agent_of=WORKFLOW.uid)
    team.end("earlier")
    assert (team.pod("another-agent"), team.gang("plugin", 3)) == (False, True)


def test_with_reservations_off_a_waiting_gang_keeps_room_only_from_gangs():
    team = Namespace(2, period=None)
    team.pod("earlier")
    team.gang("a", 2)
    team.end("earlier")
    assert (team.gang("b", 2), team.pod("ordinary")) == (False, True)


@pytest.mark.parametrize(
    ("asker", "admitted"),
    [
        (Asker(None, "uid", "wf(1).prepare"), True),
        (Asker(None, "uid", "wf(0).beside"), False),
        (Asker(None, "another", "wf(1).prepare"), False),
        (Asker(), False),
    ],
)
def test_only_the_next_attempts_own_steps_may_use_a_restarting_gangs_share(asker, admitted):
    team = Namespace(2)
    team.gang("a", 2)
    team.lose("a")
    assert team.pod("pod", asker) == admitted


def test_a_restarting_gang_goes_before_one_that_has_waited_longer():
    team = Namespace(3)
    team.pod("blocker")
    team.gang("waiting", 3)
    assert team.gang("restarting", 2)
    team.end("blocker")
    team.lose("restarting")
    assert (team.gang("waiting", 3), team.gang("restarting", 2)) == (False, True)


@pytest.mark.parametrize("seed", range(6))
def test_every_gang_runs_whole_among_an_endless_stream_of_pods(seed):
    rng, team = random.Random(seed), Namespace(8, period=60)
    waiting = {f"gang-{index}": rng.randint(2, 8) for index in range(5)}
    ends = {}
    for turn in range(3000):
        team.now += 10
        for name in [name for name, end in ends.items() if end <= team.now]:
            team.end(name)
            del ends[name]
        # The pods ask first, and outlast the period.
        for name in (f"pod-{turn}-{index}" for index in range(3)):
            if team.pod(name):
                ends[name] = team.now + rng.uniform(10, 300)
        for name, size in rng.sample(sorted(waiting.items()), len(waiting)):
            if team.gang(name, size):
                ends[name] = team.now + rng.uniform(10, 300)
                del waiting[name]
        assert len(team.pods) <= 8
        assert not any(name in waiting for name, _ in team.pods)
        if not waiting:
            break
    assert waiting == {}
