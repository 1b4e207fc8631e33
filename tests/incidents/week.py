"""A week of faults, as Argo and the kubelets would have left it, and a tally of what it cost."""

import random
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

from regang.api import names
from regang.kube.meta import timestamp
from tests.builders import REJECTED, raw_pod
from tests.workflows import step, workflow

DAY = 86400
NODES = [f"gpu-{number}" for number in range(6)]
ECC = "CUDA error: uncorrectable ECC error encountered"
PEER = "RuntimeError: [gloo/transport/tcp/pair.cc:5] Connection closed by peer"
# What the first pod to fail says, and the rule that it must be counted under.
FAULTS = {"ecc": (ECC, "gpu-ecc-error"), "rejected": ("", "no-healthy-devices")}
FAULTS |= {"unclear": (PEER, "peer-lost"), "bug": ("ValueError: bad shape", None)}


class Week:
    """Plays each workflow's attempts, and adds up their cost from the times that it chose."""

    def __init__(self, apis, now, seed=7):
        self.failures = defaultdict(Counter)
        self.idle, self.redone = defaultdict(Counter), defaultdict(Counter)
        self.recoveries = []
        self._random = random.Random(seed)
        self._pods = []
        for number in range(28):
            self._play(
                apis[number % len(apis)], f"job-{number}", int(now - 6.9 * DAY + number * 20_000)
            )
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda each: _store(*each), self._pods))

    def _play(self, api, name, now):
        choose = self._random
        stored = api.create(workflow(name, step()))
        size, gpus = choose.choice([1, 1, 3]), choose.choice([1, 8])
        faults = choose.choices(list(FAULTS), k=choose.choice([1, 1, 2]))
        faults = faults[: faults.index("bug") + 1] if "bug" in faults else faults
        succeeds = faults[-1] != "bug" and choose.random() < 0.8
        down = []
        for attempt, fault in enumerate(faults + [None] * succeeds):
            nodes = choose.sample(NODES, size)
            ran = 0 if fault == "rejected" else choose.randrange(60, 3600)
            stopped = choose.randrange(5, 40) if size > 1 else 0
            if down:
                self._count(self.idle, down[-1], size * gpus * (now - down[-1]["at"]))
            if fault != "rejected":
                self.recoveries += [now - each["at"] for each in down]
                down = []
            for rank, node in enumerate(nodes):
                status = _status(fault, rank, now, now + ran + (stopped if rank else 0))
                pod = _pod(stored, attempt, rank, size, gpus, node)
                self._pods.append((api, pod, status))
            now += ran
            if fault and (rule := FAULTS[fault][1]):
                down.append({"at": now, "rule": rule, "namespace": api.namespace, "node": nodes[0]})
                self._count(self.failures, down[-1], 1)
                self._count(self.redone, down[-1], size * gpus * ran)
            now += stopped + choose.randrange(10, 900)
        if down:
            self._count(self.idle, down[-1], size * gpus * stopped)
        api.patch("Workflow", name, {"status": {"phase": "Succeeded" if succeeds else "Failed"}})

    @staticmethod
    def _count(tally, failure, amount):
        for by in ("rule", "namespace", "node"):
            tally[by][failure[by]] += amount


def _pod(stored, attempt, rank, size, gpus, node):
    name, uid = stored["metadata"]["name"], stored["metadata"]["uid"]
    labels = {names.ARGO_WORKFLOW: name, names.ARGO_COMPLETED: "true"}
    node_name = f"{name}({attempt})"
    if size > 1:
        labels |= {names.GANG: "train", names.GANG_SIZE: str(size)}
        node_name += f".member({rank}:{rank})"
    annotations = {names.ARGO_NODE_NAME: node_name}
    pod = raw_pod(f"{name}-{attempt}-{rank}", gpus=gpus, labels=labels, annotations=annotations)
    owner = {"apiVersion": stored["apiVersion"], "kind": "Workflow", "name": name, "uid": uid}
    pod["metadata"] |= {"namespace": stored["metadata"]["namespace"]}
    pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    pod["spec"]["nodeName"] = node
    return pod


def _status(fault, rank, start, end):
    scheduled = {"type": "PodScheduled", "status": "True"}
    scheduled["lastTransitionTime"] = timestamp(start - 1)
    status = {"startTime": timestamp(start), "conditions": [scheduled]}
    if fault == "rejected" and rank == 0:
        return status | REJECTED
    ended = {"startedAt": timestamp(start), "finishedAt": timestamp(end), "exitCode": 0}
    if fault:
        ended |= {"exitCode": 1, "reason": "Error", "message": PEER if rank else FAULTS[fault][0]}
    main = {"name": "main", "image": "trainer", "imageID": "", "ready": False, "restartCount": 0}
    main["state"] = {"terminated": ended}
    return status | {"phase": "Failed" if fault else "Succeeded", "containerStatuses": [main]}


def _store(api, pod, status):
    api.create(pod)
    api.patch("Pod", pod["metadata"]["name"], {"status": status}, sub="status")
