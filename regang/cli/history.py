"""Reads a cluster's Incidents, for every command that shows the past."""

from typing import TYPE_CHECKING

import msgspec

from regang.api import resources
from regang.api.incident import Incident
from regang.cli import terminal
from regang.kube.errors import ApiError

if TYPE_CHECKING:
    from regang.kube.client import Client


async def read(client: Client, namespace: str) -> list[Incident]:
    """Lists the Incidents of a namespace, or of all. One that cannot be read gets a warning."""
    decoder, found, unreadable = msgspec.json.Decoder(Incident), [], 0
    async for page in client.pages(resources.INCIDENTS.path(namespace)):
        for item in page.items or ():
            try:
                found.append(decoder.decode(item))
            except msgspec.ValidationError:
                unreadable += 1
    if unreadable:
        left_out = terminal.counted(unreadable, "incident")
        terminal.note(f"warning: leaving out {left_out} that this release cannot read")
    return found


async def read_if_allowed(client: Client, namespace: str) -> list[Incident]:
    """Lists the Incidents. There are none if regang is not installed or the list is forbidden."""
    try:
        return await read(client, namespace)
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        if error.status == 403:
            terminal.note("warning: going without incidents, which you may not list")
        return []
