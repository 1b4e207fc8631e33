"""A waiting gang between its cycles, with events in an order that no cluster would keep."""

import msgspec

from regang.groups.membership import scheduling_key
from regang.kube.meta import timestamp
from regang_controller.scheduler.cache.foreign_pods import ForeignPendingPods
from regang_controller.scheduler.cache.node_table import NodeInfo
from regang_controller.scheduler.cache.nominator import Nominator
from regang_controller.scheduler.cache.pod_group_info import PodGroupInfo
from regang_controller.scheduler.event_queue import EventQueue
from regang_controller.scheduler.filters.volumes.types import Claim, StorageClass
from regang_controller.scheduler.pausable import finish
from regang_controller.scheduler.placement.pod_sets import Members, demand_of
from regang_controller.scheduler.queue.flush import Flusher
from regang_controller.scheduler.queue.unschedulable import NoRoom, UnschedulableGangs
from regang_controller.scheduler.reservation.reservations import Reservations
from regang_controller.services.reservation_bounds import Bounds
from tests.builders import node
from tests.scheduler.fake_cluster import FakeClockQueue, FakePlaceholders
from tests.scheduler.kit import foreign, gang, pod
from tests.scheduler.planner import cache_of, parsed
from tests.scheduler.random_cluster import thing
from tests.scheduler.storage_kit import CLAIM, claim_spec, mounting

BOUNDS = Bounds(enabled=True, after=10, duration=1800, retry_duration=900)
CREATED = 1_000_000
ELIGIBLE = CREATED + BOUNDS.after


class Scene:
    """A gang that waits for the one node, which is full."""

    def __init__(self, pods):
        self.cache = cache_of([node("n0")], [foreign("blocker", "n0", 8)])
        self.nominator = Nominator(self.cache)
        self.reservations = Reservations(
            self.cache,
            self.nominator,
            ForeignPendingPods(),
            FakeClockQueue(),
            FakePlaceholders(),
            bounds=BOUNDS,
            activate=lambda _: None,
            clock=lambda: CREATED,
        )
        self.pods = [parsed(each) for each in pods]
        self.gang = PodGroupInfo(scheduling_key(self.pods[0]), CREATED)
        for each in self.pods:
            each.metadata.creation_timestamp = timestamp(CREATED)
            self.gang.put(each, CREATED)

    def cycle(self, now):
        """When the gang is to apply again."""
        self.reservations.review(self.gang)
        pending = list(self.gang.active.values())
        members = Members(gang=self.gang.key, pending=pending, needed=len(pending))
        demand = finish(demand_of(self.cache.usage, self.cache.filters, members))
        return self.reservations.request(self.gang, demand, now)

    def grant(self, now):
        while self.reservations.has_work(now):
            finish(self.reservations.work(now))

    def reserved(self):
        kept = self.nominator.by_owner.values()
        return [each.pod.metadata.name for nomination in kept for each in nomination.places]


def test_a_gang_with_a_claim_gets_its_reservation_after_the_cluster_has_grown():
    scene = Scene(mounting([pod("big", 8)], "data"))
    late = thing(
        "StorageClass", "late", provisioner="csi", volumeBindingMode="WaitForFirstConsumer"
    )
    data = thing(CLAIM, "data", metadata={"namespace": "team"}, spec=claim_spec("late"))
    scene.cache.on_filter_object(scene.cache.filters[0], None, msgspec.convert(late, StorageClass))
    scene.cache.on_filter_object(scene.cache.filters[0], None, msgspec.convert(data, Claim))
    scene.cycle(ELIGIBLE)

    for index in range(10):
        scene.cache.on_node(f"cpu{index}", NodeInfo.of(node(gpus=0), 0))
    scene.grant(ELIGIBLE)

    assert scene.reserved() == ["big"]


def test_room_is_not_reserved_for_a_member_that_left_after_the_gang_had_applied():
    scene = Scene(gang("train", [4, 4]))
    scene.cycle(ELIGIBLE)
    scene.gang.drop("train-1")
    scene.gang.version += 1

    scene.grant(ELIGIBLE)
    scene.cycle(ELIGIBLE)
    scene.grant(ELIGIBLE)

    assert scene.reserved() == ["train-0"]


def test_refreshes_do_not_pile_up_behind_a_busy_scheduler():
    class Prompt(EventQueue):
        def post_later(self, _, apply, *arguments):
            apply(*arguments)

    waiting, lone = UnschedulableGangs(), Scene([pod("lone")]).gang
    waiting.add(lone, NoRoom())
    flusher = Flusher(Prompt(), waiting)

    for _ in range(3):
        flusher.note_change()

    assert flusher.pop() is lone
    assert not flusher
