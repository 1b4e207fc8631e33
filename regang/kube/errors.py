"""Defines the error that a failed request to the API server raises."""

import msgspec

from regang.kube.meta import PartialStruct


class _Status(PartialStruct):
    """The body of the API server's error reply."""

    message: str = ""


class ApiError(Exception):
    """A request to the API server has failed.

    `status` is the HTTP code, or 0 if no answer came: the request may yet have been applied.
    """

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.message = message

    @classmethod
    def from_reply(cls, status: int, body: bytes) -> ApiError:
        try:
            message = msgspec.json.decode(body, type=_Status).message
        except msgspec.DecodeError:
            message = body[:200].decode(errors="replace").strip()
        return cls(status, message or f"HTTP {status}")

    @property
    def transient(self) -> bool:
        """Returns whether the same request might succeed later."""
        return self.status in (0, 401, 408, 429) or self.status >= 500
