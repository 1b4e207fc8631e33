"""Fills an API server with a month of Incidents, as large as the controller writes them."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor

from regang.groups.rendezvous import digest
from regang_sandbox.sandbox import Sandbox
from tests.builders import REJECTION
from tests.incidents.records import failure, incident, manifest

_NAMESPACES = 40
_NODES = 2000
_SECONDS = 29 * 86400
_RULES = ("gpu-ecc-error", "no-healthy-devices", "node-shutdown", "drained", "preempted")


def store(sandbox: Sandbox, count: int) -> None:
    apis = [sandbox.control_plane.create_namespace(f"team-{n}", None) for n in range(_NAMESPACES)]
    start = time.time() - _SECONDS

    def write(index: int) -> None:
        api, at, workflow = apis[index % _NAMESPACES], index * _SECONDS / count, f"train-{index}"
        times = {"started": at - 3600, "stopped": at + 5, "restarted": at + 60, "start": start}
        names = {
            "workflow": workflow,
            "step": f"{workflow}.fit(0)",
            "pod": f"{workflow}-fit-12345678",
        }
        ids = {
            "id": str(uuid.uuid4()),
            "workflow_uid": str(uuid.uuid4()),
            "step_key": digest(workflow),
        }
        stored = incident(
            failure(at, outcome="ReportedAsError", **times, **names, **ids),
            namespace=api.namespace,
            node=f"gpu-{index % _NODES}",
            provider_id=f"aws:///us-east-1a/i-{index % _NODES:017x}",
            rule=_RULES[index % len(_RULES)],
            summary=REJECTION,
        )
        api.create(manifest(stored))
        # The controller clears these when it notes the restart.
        api.patch("Incident", stored.metadata.name, {"metadata": {"managedFields": [{}]}})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(count)))
