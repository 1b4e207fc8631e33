"""How soon and for how long room is kept. The policy has the last word over the flags."""

from dataclasses import dataclass

from regang.api.model import seconds
from regang.api.reservations import Purpose
from regang_controller.services.policy import Policies
from regang_controller.settings import Settings


@dataclass(frozen=True)
class Bounds:
    """The limits in force, in seconds."""

    enabled: bool
    after: float
    duration: float
    retry_duration: float

    @classmethod
    def of(cls, settings: Settings, policies: Policies) -> Bounds:
        given = policies.current.reservations
        return cls(
            given.enabled and policies.enforcing,
            seconds(given.after) if given.after else settings.reserve_after,
            seconds(given.duration) if given.duration else settings.reserve_for,
            seconds(given.retry_duration),
        )

    def length(self, purpose: Purpose) -> float:
        """Returns how long a reservation with that purpose lasts."""
        return self.retry_duration if purpose is Purpose.RETRY else self.duration

    @property
    def pause(self) -> float:
        """How long a gang whose reservation has expired waits for another."""
        return max(self.after, self.duration / 6)
