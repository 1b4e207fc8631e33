"""Reads the reservations from their placeholder pods, as far as the caller's rights allow."""

from regang.api import names, resources
from regang.cli.terminal import note
from regang.cli.views import reserved
from regang.kube.client import Client, ignore_status
from regang.kube.pods import Pod


async def reservations(
    client: Client, home: str | None, namespace: str
) -> list[reserved.ReservationView] | None:
    """Returns the reservations of one namespace's gangs, or of all if `namespace` is empty.

    `home` is regang's own namespace. Returns None, with a note, if they cannot be read.
    """
    if home:
        with ignore_status(403):
            selector = {"labelSelector": names.RESERVATION}
            pods = await client.list(resources.PODS.path(home), Pod, params=selector)
            return [v for v in reserved.views(pods, home) if namespace in ("", v.namespace)]
    note(
        "warning: you may not read regang's reservations, so this leaves out the room that is "
        "kept for a gang between two attempts"
    )
    return None
