"""Cuts JSON into its objects as it is read, since a cluster's pods can take gigabytes."""

import re
from collections.abc import Iterator
from typing import IO

import msgspec

_CHUNK = 1 << 20
# Many times what the API server would store.
_LARGEST_OBJECT = 64 << 20
_TOKEN = re.compile(rb"\S")
# msgspec cannot decode a prefix, but it says where the first value ended.
_TRAILING = re.compile(r"trailing characters \(byte (\d+)\)")
_PLACE = re.compile(r"(?<=\(byte )\d+")
_skip = msgspec.json.Decoder(msgspec.Raw).decode


def read(file: IO[bytes]) -> Iterator[bytes]:
    """Yields each document. The entries of a list, or of `items`, come singly and before it.

    Raises msgspec.DecodeError for text that is not JSON.
    """
    text = _Text(file)
    while first := text.peek():
        if first == b"[":
            yield from _entries(text)
            yield b"[]"
        elif first == b"{":
            yield from _object(text)
        else:
            yield text.value()


def _entries(text: _Text) -> Iterator[bytes]:
    for _ in text.members(b"[", b"]"):
        yield text.value()


def _object(text: _Text) -> Iterator[bytes]:
    fields = []
    for _ in text.members(b"{", b"}"):
        key = text.value()
        text.expect(b":")
        if key == b'"items"' and text.peek() == b"[":
            yield from _entries(text)
            fields.append(key + b":[]")
        else:
            fields.append(key + b":" + text.value())
    yield b"{%b}" % b",".join(fields)


class _Text:
    """A window that moves along a file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._window = b""
        self._at = 0
        self._before = 0

    def peek(self) -> bytes:
        """Moves to the next character that is not white space. Returns none at the end."""
        while not (found := _TOKEN.search(self._window, self._at)):
            self._at = len(self._window)
            if not self._read_on():
                return b""
        self._at = found.start()
        return found[0]

    def expect(self, token: bytes) -> None:
        if (found := self.peek()) != token:
            cause = f"expected {token.decode()!r}" if found else "it ends too soon"
            raise msgspec.DecodeError(f"{cause} (byte {self._before + self._at})")
        self._at += 1

    def members(self, opening: bytes, closing: bytes) -> Iterator[None]:
        """Stops at each member of an array or an object, for the caller to read."""
        self.expect(opening)
        if self.peek() != closing:
            yield
            while self.peek() == b",":
                self._at += 1
                yield
        self.expect(closing)

    def value(self) -> bytes:
        self.peek()
        while (length := self._length()) is None:
            if len(self._window) - self._at > _LARGEST_OBJECT:
                raise ValueError(f"holds an object of more than {_LARGEST_OBJECT >> 20} MiB")
            if not self._read_on():
                length = len(_skip(self._window))
                break
        self._at += length
        return self._window[self._at - length : self._at].rstrip()

    def _length(self) -> int | None:
        """Returns the length of the next value, or None if it may go on past the window."""
        try:
            _skip(memoryview(self._window)[self._at :])
        except msgspec.DecodeError as error:
            if end := _TRAILING.search(str(error)):
                return int(end[1]) - 1
            # A number that is cut short is malformed too, so only an error well inside counts.
            place = _PLACE.search(str(error))
            if place and self._at + int(place[0]) < len(self._window) - 16:
                absolute = str(self._before + self._at + int(place[0]))
                raise msgspec.DecodeError(_PLACE.sub(absolute, str(error))) from None
        return None

    def _read_on(self) -> bool:
        rest = self._window[self._at :]
        more = self._file.read(max(_CHUNK, len(rest)))
        self._window, self._before, self._at = rest + more, self._before + self._at, 0
        return bool(more)
