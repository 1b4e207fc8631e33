"""Recognises the pods that regang makes for its own ends, which are nobody's work."""

from regang.api import names
from regang.kube.pods import Pod

PROBE_LABELS = {"app.kubernetes.io/name": "regang", "app.kubernetes.io/component": "probe"}
# On the pods that serve a reservation without being its placeholders.
RESERVATION_LABELS = {"app.kubernetes.io/component": "regang-reservation"}


def is_own(pod: Pod, namespace: str | None) -> bool:
    """Returns whether the pod is a node's probe or serves a reservation.

    `namespace` is regang's own, so that no tenant's pod can pass for one. It is None if unknown.
    """
    labels = pod.metadata.labels
    return namespace in (None, pod.metadata.namespace) and (
        names.RESERVATION in labels
        or PROBE_LABELS.items() <= labels.items()
        or RESERVATION_LABELS.items() <= labels.items()
    )
