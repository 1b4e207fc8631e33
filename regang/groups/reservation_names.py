"""Names a gang's reservation, so that the next attempt of a workflow's step finds it."""

from regang.api import names
from regang.argo.node_names import without_attempts
from regang.groups.membership import scheduling_key
from regang.groups.rendezvous import digest
from regang.kube.pods import Pod


def reservation_name(member: Pod) -> str:
    """Returns the name of the reservation of this pod's gang."""
    key = scheduling_key(member)
    parts = (key.namespace, step) if (step := step_of(member)) else key
    return f"reservation-{digest(*parts)}"


def step_of(member: Pod) -> str:
    """Returns what all attempts of the gang's step have in common, or "" outside a workflow."""
    if member.owner("Gang"):
        return member.metadata.labels.get(names.STEP_KEY, "")
    key = scheduling_key(member)
    return digest(key.owner, key.name, without_attempts(key.attempt)) if key.attempt else ""
