"""Reads a Gang as the API server holds it, for the controller, the plugin and the command line."""

from typing import Any

from pydantic import ValidationError

from regang.api import names
from regang.api.gang import GangStatus, Phase
from regang.kube.meta import Object, Owner, epoch


class StoredGang(Object):
    """A Gang's metadata and status. The spec is left out: it is large, and may be invalid."""

    status: Any = None

    def read_status(self) -> GangStatus:
        """Parses the status, passing over any fields that a later release has added."""
        try:
            return GangStatus.model_validate(self.status or {}, extra="ignore")
        except ValidationError:
            return GangStatus(outcome=Phase.FAILED, message="the Gang's status is unreadable")

    @property
    def ended(self) -> bool:
        return isinstance(self.status, dict) and "finishedAt" in self.status

    @property
    def reference(self) -> Owner:
        """Returns an owner reference to this Gang."""
        meta = self.metadata
        return Owner(api_version=names.API_VERSION, kind="Gang", name=meta.name, uid=meta.uid)

    @property
    def created_at(self) -> float:
        return epoch(self.metadata.creation_timestamp or "")

    @property
    def run(self) -> str:
        """Returns the time at which the workflow's run that asked for this Gang began."""
        return self.metadata.annotations.get(names.RUN) or self.metadata.creation_timestamp or ""
