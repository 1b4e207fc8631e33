"""The whole scheduler on a fake clock, with writers that only record what they are given."""

from types import SimpleNamespace
from unittest.mock import Mock

from regang.api.policy import PolicySpec
from regang.kube.meta import timestamp
from regang_controller.scheduler.cache.cache import SchedulerCache
from regang_controller.scheduler.cache.node_table import NodeInfo
from regang_controller.scheduler.event_queue import EventQueue
from regang_controller.scheduler.pausable import finish
from regang_controller.scheduler.scheduler import Scheduler
from regang_controller.scheduler.writers.evictor import Evictor
from regang_controller.scheduler.writers.pre_binder import PreBinder
from regang_controller.scheduler.writers.writers import Writers
from regang_controller.services.failed_nodes import FailedNodeCache
from regang_controller.settings import Settings
from tests.builders import node
from tests.scheduler.planner import parsed

START = 1_000_000.0


class FakeClockQueue(EventQueue):
    def __init__(self):
        super().__init__()
        self.now, self.timers = START, {}

    def post_later(self, seconds, apply, *arguments):
        key = object()
        self.timers[key] = self.now + max(seconds, 0), apply, arguments
        return SimpleNamespace(cancel=lambda: self.timers.pop(key, None))


class FakePlaceholders:
    def __init__(self):
        self.wanted = {}

    def put(self, name, wanted):
        self.wanted.pop(name, None)
        if wanted:
            self.wanted[name] = wanted

    def nodes(self, gang, *, standby=False):
        """The nodes on which that gang has a placeholder."""
        rooms = [each.rooms for each in self.wanted.values() if each.holder.gang == gang]
        return sorted(n for each in rooms for n, room in each.items() if room.standby == standby)

    def nominated(self, name):
        return set(self.wanted[name].rooms)

    def on_pod(self, old, new):
        return False

    def is_refused(self, name):
        return False


class FakeCluster:
    """Has that many nodes. `refuses(pod name)` makes the API server refuse a bind."""

    def __init__(self, nodes, refuses=lambda _: False, gpus=1):
        self.events, self.refuses = FakeClockQueue(), refuses
        self.bound, self.refused_at, self.reports, self._unanswered = {}, [], {}, []
        self.failed_nodes = FailedNodeCache()
        context = Mock(
            policies=Mock(current=PolicySpec(), enforcing=True),
            settings=Settings(),
            clock=lambda: self.events.now,
            failed_nodes=self.failed_nodes,
        )
        leader, cache = Mock(context=context), SchedulerCache()
        self.cache, self.fallback = cache, Mock()
        self.placeholders = FakePlaceholders()
        self._evictor = Evictor(leader)
        self.pre_binder = PreBinder(leader.client, [each.name for each in cache.filters])
        writers = Writers(
            binder=Mock(full=False, submit=self._unanswered.append),
            status_updater=Mock(pending_reports={}, report=self._report),
            evictor=self._evictor,
            fallback=self.fallback,
            pre_binder=self.pre_binder,
            placeholders=self.placeholders,
        )
        self.scheduler = Scheduler(leader, cache, self.events, writers)
        for index in range(nodes):
            self.put_node(f"n{index}", gpus=gpus)

    @property
    def ended(self):
        """The reason for each pod's eviction, by its name."""
        return {uid: each.reason for uid, each in self._evictor.pending_evictions.items()}

    def create(self, pods):
        for pod in map(parsed, pods):
            pod.metadata.creation_timestamp = timestamp(self.events.now)
            self.events.post(self.scheduler.handlers.on_pod, None, pod)
        self._settle()

    def put_node(self, name, **shape):
        self.events.post(self.scheduler.handlers.on_node, name, NodeInfo.of(node(name, **shape), 0))
        self._settle()

    def delete(self, pods):
        for pod in map(parsed, pods):
            self.events.post(self.scheduler.handlers.on_pod, pod, None)
        self._settle()

    def call(self, function, *arguments):
        function(*arguments)
        self._settle()

    def update(self, old, new):
        self.events.post(self.scheduler.handlers.on_pod, parsed(old), parsed(new))
        self._settle()

    def advance_to(self, seconds):
        """Moves the clock to that long after the start, and fires each timer on the way."""
        timers = self.events.timers
        while due := [key for key in timers if timers[key][0] <= START + seconds]:
            self.events.now, apply, arguments = timers.pop(min(due, key=lambda k: timers[k][0]))
            self.events.post(apply, *arguments)
            self._settle()
        self.events.now = START + seconds

    def _report(self, gang, report):
        self.reports[gang.key.name] = report

    def _settle(self):
        while finish(self.scheduler.step()):
            while self._unanswered:
                self._answer(self._unanswered.pop(0))

    def _answer(self, request):
        for pod, node_name in request.places:
            if self.refuses(pod.metadata.name):
                self.refused_at.append(self.events.now - START)
                request.refused[pod.metadata.uid] = node_name, "no"
                request.unbound.append(pod)
            else:
                self.bound[pod.metadata.name] = node_name
        request.done(request)
