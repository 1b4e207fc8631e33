"""Reads JSON one object at a time, since a cluster's pods can take gigabytes.

The standard decoder parses every value. This only steps through the list around them. ijson
does that at less than half the speed, and puts no bound on depth or size.
"""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

# Both count characters. The largest is many times what the API server would store.
_CHUNK = 1 << 20
_LARGEST_OBJECT = 64 << 20
_TOKEN = re.compile(r"\S")
_decode = json.JSONDecoder().raw_decode


class Malformed(ValueError):
    """Raised for text that is not JSON."""


def read(file: IO[str]) -> Iterator[Any]:
    """Yields each document. The entries of a list, or of `items`, come singly and before it."""
    text = _Text(file)
    while first := text.peek():
        if first == "[":
            yield from (text.value() for _ in text.members("[", "]"))
            yield []
        elif first == "{":
            yield from _object(text)
        else:
            yield text.value()


def _object(text: _Text) -> Iterator[Any]:
    built: dict[str, Any] = {}
    for _ in text.members("{", "}"):
        if text.peek() != '"':
            text.expect('"')
        key = text.value()
        text.expect(":")
        if key == "items" and text.peek() == "[":
            yield from (text.value() for _ in text.members("[", "]"))
            built[key] = []
        else:
            built[key] = text.value()
    yield built


class _Text:
    """A window that moves along a file."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file
        self._window = ""
        self._at = 0
        self._first_line = 1

    def peek(self) -> str:
        """Moves to the next character that is not white space. Returns none at the end."""
        while not (found := _TOKEN.search(self._window, self._at)):
            self._at = len(self._window)
            if not self._read_on():
                return ""
        self._at = found.start()
        return found[0]

    def expect(self, token: str) -> None:
        if (found := self.peek()) != token:
            raise self._error(f"expecting {token!r}" if found else "it ends too soon", self._at)
        self._at += 1

    def members(self, opening: str, closing: str) -> Iterator[None]:
        """Stops at each member of an array or an object, for the caller to read."""
        self.expect(opening)
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self._at += 1
                yield
        self.expect(closing)

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _decode(self._window, self._at)
            except json.JSONDecodeError as error:
                # It may only have been cut short by the window's end.
                if not self._read_on():
                    raise self._error(error.msg, error.pos) from None
            else:
                # So may a number, even if it parses: "1e+5" does as "1".
                if end < len(self._window) - 2 or not self._read_on():
                    self._at = end
                    return value

    def _read_on(self) -> bool:
        """Returns False, and moves nothing, at the file's end or the limit of an object's size."""
        left = len(self._window) - self._at
        more = self._file.read(min(max(_CHUNK, left), _LARGEST_OBJECT - left))
        if more:
            self._first_line += self._window.count("\n", 0, self._at)
            self._window, self._at = self._window[self._at :] + more, 0
        return bool(more)

    def _error(self, problem: str, at: int) -> Malformed:
        line = self._first_line + self._window.count("\n", 0, at)
        if len(self._window) - self._at >= _LARGEST_OBJECT:
            problem += f", or an object takes more than {_LARGEST_OBJECT >> 20} MiB"
        return Malformed(f"not valid JSON at line {line}: {problem}")
