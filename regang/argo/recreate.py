"""Makes Argo create a Pending step's pod again, which spends none of its retries."""

import msgspec

from regang.api import names, resources
from regang.argo import held
from regang.kube.client import Client, ignore_status
from regang.kube.meta import Object
from regang.kube.pods import Pod


async def recreate(client: Client, pod: Pod) -> bool:
    """Deletes the pod.

    Returns False if it has changed since it was read, and so may have started.
    """
    meta, path = pod.metadata, resources.PODS.path(*pod.key)
    # A held pod cannot be marked Failed, and keeps its gang's quota while Kueue holds on to it.
    lingering = {names.ARGO_FINALIZER} | (set() if held.reason(pod) else {names.KUEUE_FINALIZER})
    with ignore_status(404, 409):
        # A deleted pod that lingers is marked Failed, and Argo would believe that.
        if not lingering.isdisjoint(meta.finalizers):
            others = [each for each in meta.finalizers if each not in lingering]
            patch = {"metadata": {"resourceVersion": meta.resource_version, "finalizers": others}}
            meta = msgspec.json.decode(await client.patch(path, patch), type=Object).metadata
        unchanged = {"uid": meta.uid, "resourceVersion": meta.resource_version}
        await client.request("DELETE", path, {"gracePeriodSeconds": 0, "preconditions": unchanged})
        return True
    return False
