"""Checks that a gang behind Kueue gives its quota back, and leaves no finalizer on its pods."""

from collections.abc import Collection

from benchmarks.chaos.ledger import Ledger
from benchmarks.chaos.lingering import Lingering
from benchmarks.chaos.programs import GANG_SIZE, QUEUE, workflow_of
from benchmarks.chaos.promises import Promise
from regang.api import names
from regang.groups import kueue
from regang_sandbox.api import Object
from regang_sandbox.workspace import Workspace

ADMITTED = "Workloads that Kueue admitted"


class KueueQuota:
    """Follows Workloads and their pods. The `see` methods run on the sandbox's background loop."""

    def __init__(self, stage: Workspace, ledger: Ledger) -> None:
        self._stage, self._ledger = stage, ledger
        self._workflows: dict[str, str] = {}
        """The workflow of each pod group, which has its Workload's name."""
        self._with_quota: set[str] = set()
        self._with_finalizer: dict[str, str] = {}
        self._lingering = Lingering(ledger, Promise.QUOTA)

    def install(self) -> None:
        """The quota is for one gang, so the others wait for it to come back."""
        self._stage.sandbox.kueue.start()
        self._stage.sandbox.kueue.add_queue(self._stage.namespace, QUEUE, 4 * GANG_SIZE)

    def see_pod(self, pod: Object, exists: bool) -> None:
        metadata = pod["metadata"]
        self._with_finalizer.pop(metadata["name"], None)
        if exists and names.KUEUE_FINALIZER in metadata.get("finalizers", ()):
            self._with_finalizer[metadata["name"]] = workflow_of(pod)
        if group := metadata.get("labels", {}).get(kueue.GROUP):
            self._workflows[group] = workflow_of(pod)

    def see_workload(self, workload: Object, exists: bool) -> None:
        name, conditions = (
            workload["metadata"]["name"],
            workload.get("status", {}).get("conditions"),
        )
        true = {each["type"] for each in conditions or () if each["status"] == "True"}
        if exists and "QuotaReserved" in true and "Finished" not in true:
            self._ledger.counts[ADMITTED] += name not in self._with_quota
            self._with_quota.add(name)
        else:
            self._with_quota.discard(name)

    def patrol(self, running: Collection[str]) -> None:
        """Reports what is still held for a workflow that has long stopped running."""
        held = {f"the quota of {w}": self._workflows.get(w) for w in self._with_quota.copy()}
        held |= {f"the finalizer of {pod}": w for pod, w in self._with_finalizer.copy().items()}
        self._lingering.note(what for what, workflow in held.items() if workflow not in running)

    def leftovers(self) -> list[str]:
        api = self._stage.api
        status = api.get("LocalQueue", QUEUE)["status"]
        counted = (key for key in ("reservingWorkloads", "pendingWorkloads") if status.get(key))
        kept = [
            f"{each['kind']} {each['metadata']['name']}"
            for each in (*api.list("Workload"), *api.list("Pod"))
            if each["metadata"].get("finalizers")
        ]
        return kept + [f"{status[key]} {key}" for key in counted]
