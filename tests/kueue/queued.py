"""Either form of gang in a Kueue queue, and a record of what Kueue did with it."""

import contextlib

from regang.api import names
from regang.groups import kueue
from regang_sandbox.waiting import until
from tests.gangs.scenes import of_workflow, plugin_step, running, step_gang, template, workflow
from tests.gangs.staging import Scenes

SIZE = 2


def steps_form(script, metadata, timeout, placement, whole):
    dag, member = step_gang(SIZE, script, **whole)
    member["metadata"]["labels"] |= metadata
    if timeout:
        member["metadata"]["annotations"] = {names.SCHEDULE_TIMEOUT: str(timeout)}
    return dag, member | placement


def plugin_form(script, metadata, timeout, placement, whole):
    body = {"template": template(script, **placement) | {"metadata": {"labels": metadata}}}
    body |= {"scheduleTimeout": timeout} if timeout else {}
    return (plugin_step(replicas=SIZE, body=body, **whole),)


class Queue:
    """A namespace's queue with a quota for one gang. It records every Workload of a gang."""

    def __init__(self, w, form):
        self.w, self.form = w, form
        self.name = None
        self.workloads = {}

    def create(self, name="gpus", **options):
        self.name = name
        self.w.sandbox.kueue.add_queue(self.w.namespace, name, SIZE, **options)

    def submit(
        self, name, script, *, retry=None, timeout=None, placement=None, labels=None, **spec
    ):
        if self.name is None:
            self.create()
        labels = ({} if self.name == "default" else {kueue.QUEUE: self.name}) | (labels or {})
        whole = {"retryStrategy": retry} if retry else {}
        templates = self.form(script, labels, timeout, placement or {}, whole)
        self.w.submit(workflow(name, *templates, **spec))

    def running(self, name):
        return running(self.w, SIZE, of_workflow(name))

    def waiting(self, name):
        """Returns the gang's pods once they are gated and their Workload has been refused."""

        def refused():
            pods = self.w.api.list("Pod", labels=of_workflow(name), fields="status.phase=Pending")
            group = pods and pods[0]["metadata"]["labels"][kueue.GROUP]
            found = len(pods) == SIZE and self.w.api.find("Workload", group)
            return found and conditions(found).get("QuotaReserved") == "False" and pods

        return until(refused, f"{name} to wait in the queue", timeout=90)

    def note(self, workload, _exists):
        if workload["metadata"]["name"].startswith("gang-"):
            self.workloads.setdefault(workload["metadata"]["uid"], []).append(workload)

    def admissions(self):
        """Returns for each Workload its number of pods, and how often it got its quota."""
        found = []
        for history in self.workloads.values():
            has = [conditions(each).get("QuotaReserved") == "True" for each in history]
            times = sum(now and not was for was, now in zip([False, *has], has, strict=False))
            found.append((sum(each["count"] for each in history[0]["spec"]["podSets"]), times))
        return found

    def evictions(self):
        every = (c for h in self.workloads.values() for w in h for c in _conditions(w))
        return {c["reason"] for c in every if c["type"] == "Evicted" and c["status"] == "True"}

    def wait_until_nothing_is_left(self):
        def left():
            api = self.w.api
            found = api.list("Pod", labels=names.GANG) + api.list("Workload")
            status = api.get("LocalQueue", self.name)["status"]
            counts = [key for key in ("reservingWorkloads", "pendingWorkloads") if status.get(key)]
            return counts + [o["metadata"]["name"] for o in found if "finalizers" in o["metadata"]]

        try:
            # Sooner than any limit of ours, which would end a wait that should never have begun.
            until(lambda: not left(), "the quota and the finalizers to go", timeout=50)
        except TimeoutError as error:
            error.add_note(str(left()))
            error.add_note(self.w.kubectl("get", "pods,workloads,workflows", "-o", "wide"))
            raise


def _conditions(workload):
    return workload.get("status", {}).get("conditions", ())


def conditions(workload):
    return {each["type"]: each["status"] for each in _conditions(workload)}


@contextlib.contextmanager
def queue_in(w, form):
    """However its gangs end, they must give their quota back and leave no finalizer."""
    queue = Queue(w, form)
    if form is plugin_form:
        w.enable_plugin()
    with w.sandbox.watching("Workload", queue.note, w.namespace):
        try:
            yield queue
        except Exception as error:
            error.add_note(w.kubectl("get", "pods,workloads,workflows", "-o", "wide"))
            raise
        queue.wait_until_nothing_is_left()


class QueueScenes(Scenes):
    """Scenes that are given a Workspace and a Queue."""

    def of(self, *forms):
        def add(scene):
            for form in forms:

                def played(w, form=form):
                    with queue_in(w, form) as queue:
                        scene(w, queue)

                played.__name__ = f"{scene.__name__}-{form.__name__}"
                self.append(played)

        return add

    def both_forms(self, scene):
        self.of(steps_form, plugin_form)(scene)
