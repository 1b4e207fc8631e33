"""Pods for our scheduler, and ways to wait for what it does with them."""

import itertools
from concurrent.futures import ThreadPoolExecutor

from regang.api import names
from regang_sandbox.api import ApiError
from regang_sandbox.waiting import until
from tests.builders import raw_pod

PATIENCE = 40
_serial = itertools.count()


def pod(name, gpus=1, *, labels=None, annotations=None, requests=None, **spec):
    built = raw_pod(name, gpus=gpus, labels=labels, annotations=annotations, **spec)
    del built["metadata"]["namespace"], built["status"]
    built["spec"] = {"schedulerName": "regang", "terminationGracePeriodSeconds": 0} | built["spec"]
    resources = built["spec"]["containers"][0]["resources"]
    resources["requests"] = resources["requests"] | (requests or {})
    return built


def gang(name, gpus, *, size=None, labels=None, **parts):
    """`gpus` has an entry for each member."""
    declared = {names.GANG: name, names.GANG_SIZE: str(size or len(gpus)), **(labels or {})}
    return [pod(f"{name}-{i}", count, labels=declared, **parts) for i, count in enumerate(gpus)]


def foreign(name, node, gpus=1, **parts):
    """A pod that another scheduler has placed."""
    return pod(name, gpus, nodeName=node, schedulerName="other", **parts)


def priority_class(w, value, **fields):
    name = f"priority-{value}-{next(_serial)}".replace("--", "-minus-")
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    w.api.create({**kind, "metadata": {"name": name}, "value": value, **fields})

    def admitted():
        """The API server looks classes up in a cache, which lags."""
        try:
            return w.api.create(pod("trial", priorityClassName=name), dryRun="All")
        except ApiError as error:
            if "no PriorityClass" not in str(error):
                raise
        return None

    until(admitted, f"the class {name}")
    return name


def add_nodes(w, count, gpus=1, prefix="n", **parts):
    """Nodes without a kubelet: a test writes its pods' statuses itself."""
    added = [f"{prefix}{i}" for i in range(count)]
    w.nodes.add(*added, gpus=gpus, inert=True, **parts)
    return added


def create(api, objects):
    for each in objects:
        api.create(each)
    return objects


def create_many(api, objects):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(api.create, objects))
    return objects


def name_of(each):
    return each["metadata"]["name"]


def current(api, pods):
    """Those that still exist."""
    listed = {name_of(each): each for each in api.list("Pod")}
    return [listed[name_of(each)] for each in pods if name_of(each) in listed]


def nodes_of(api, pods):
    return [each["spec"].get("nodeName") for each in current(api, pods)]


def bound(api, pods):
    """Their nodes, once all have one."""

    def all_bound():
        nodes = nodes_of(api, pods)
        return len(nodes) == len(pods) and all(nodes) and nodes

    return _until(api, pods, all_bound, "to be bound")


def condition(each, kind="PodScheduled"):
    return next((c for c in each["status"].get("conditions", ()) if c["type"] == kind), {})


def waiting(api, pods, text="", reason="Unschedulable"):
    """Their one message, once all are unbound for that reason and it holds the text."""

    def agreed():
        found = [condition(each) for each in current(api, pods)]
        said = {(c.get("status"), c.get("reason"), c.get("message")) for c in found}
        if len(found) == len(pods) and len(said) == 1:
            status, why, message = said.pop()
            return (status, why) == ("False", reason) and text in message and message
        return None

    return _until(api, pods, agreed, f"to wait as {reason} with {text!r}")


def gone(api, pods):
    _until(api, pods, lambda: not current(api, pods), "to be gone")


def delete(api, pods):
    for each in pods:
        api.delete("Pod", name_of(each), grace=0)


def set_phase(api, pods, phase):
    for each in pods:
        api.patch("Pod", name_of(each), {"status": {"phase": phase}}, sub="status")


def catch_up(api):
    """Returns once the scheduler has acted on all that happened to pods before."""
    probe = [pod(f"probe-{next(_serial)}", 0, nodeSelector={"no-such": "node"})]
    waiting(api, create(api, probe))
    delete(api, probe)


def untouched(api, pods):
    """Whether they are all still there, and none is being deleted, once the scheduler is done."""
    catch_up(api)
    return survivors(api, pods) == [name_of(each) for each in pods]


def survivors(api, pods):
    staying = (p for p in current(api, pods) if "deletionTimestamp" not in p["metadata"])
    return [name_of(each) for each in staying if not condition(each, "DisruptionTarget")]


def nominations(api, pods):
    return [each["status"].get("nominatedNodeName") for each in current(api, pods)]


def event(api, reason, about):
    """The message of the first such Event on that pod."""
    fields = f"reason={reason},involvedObject.name={name_of(about)}"
    return until(lambda: api.list("Event", fields=fields), f"the Event {reason}", PATIENCE)[0][
        "message"
    ]


def events(api, reason):
    return api.list("Event", fields=f"reason={reason}")


def _until(api, pods, check, what):
    try:
        return until(check, f"{name_of(pods[0])} and {len(pods) - 1} more {what}", PATIENCE)
    except TimeoutError as error:
        for each in current(api, pods)[:10]:
            error.add_note(f"{name_of(each)} on {each['spec'].get('nodeName')}: {condition(each)}")
        raise
