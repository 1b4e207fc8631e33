"""Names a gang's reservation, so that the next attempt of a workflow's step finds it."""

from regang.groups.membership import scheduling_key
from regang.groups.rendezvous import digest
from regang.groups.step_members import attempts_key
from regang.kube.pods import Pod


def reservation_name(member: Pod) -> str:
    """Returns the name of the reservation of this pod's gang."""
    key = scheduling_key(member)
    parts = (key.namespace, step) if (step := attempts_key(member)) else key
    return f"reservation-{digest(*parts)}"
