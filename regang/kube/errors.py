"""How a request to the API server fails."""

import msgspec

from regang.kube.meta import PartialStruct


class _Status(PartialStruct):
    message: str = ""


class ApiError(Exception):
    """`status` is the HTTP code, or 0 if no answer came: the request may yet have been applied."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.message = message

    @classmethod
    def from_reply(cls, status: int, body: bytes) -> "ApiError":
        try:
            message = msgspec.json.decode(body, type=_Status).message
        except msgspec.DecodeError:
            message = body[:200].decode(errors="replace").strip()
        return cls(status, message or f"HTTP {status}")

    @property
    def transient(self) -> bool:
        return self.status in (0, 401, 408, 429) or self.status >= 500
