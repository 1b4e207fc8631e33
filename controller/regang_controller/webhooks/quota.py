"""The creation webhook that has a pod wait while the quota's room is a gang's."""

from typing import Any

import msgspec

from regang.kube.pods import Pod
from regang_controller.context import Context


async def refusal(context: Context, raw: dict[str, Any]) -> str | None:
    """Returns why the pod may not be created now, if it may not."""
    if not context.quotas.applies_in(raw["metadata"]["namespace"]):
        return None
    pod = msgspec.convert(raw, Pod)
    return await context.quotas.admit_pod(pod, raw["metadata"].get("generateName", ""))
