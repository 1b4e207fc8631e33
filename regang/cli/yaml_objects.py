"""Reads YAML one object at a time, since PyYAML's own loader builds a whole List at once.

libyaml does the parsing. This only joins its events, at several times the speed of PyYAML's loader.
Scalars stay text, for the pod's schema to convert, so a bare time or version keeps its spelling.
"""

from collections.abc import Iterator
from typing import IO, Any

import yaml
from yaml import events

MAX_DEPTH = 100
# What aliases may add to a file, in values.
MAX_EXPANSION = 1_000_000

_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_MERGE = object()
_PLAIN_TAGS = (None, "!", "tag:yaml.org,2002:map", "tag:yaml.org,2002:seq")


def read(file: IO[bytes]) -> Iterator[Any]:
    """Yields each document. The entries of a list, or of `items`, come singly and before it.

    Raises ValueError, with the cause, or RecursionError for YAML that is nested too deeply.
    """
    try:
        yield from _Reader(file).objects()
    except yaml.MarkedYAMLError as error:
        place = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ValueError(f"not valid YAML or JSON{place}: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        raise ValueError(f"not UTF-8 text, at byte {error.position}: {error.reason}") from None


class _Reader:
    """Builds values from libyaml's events."""

    def __init__(self, file: IO[bytes]) -> None:
        self._loader = yaml.CSafeLoader(file)
        self._next: Any = self._loader.get_event
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0
        self._added = 0

    def objects(self) -> Iterator[Any]:
        for event in iter(self._next, None):
            if isinstance(event, events.DocumentStartEvent):
                self._anchors.clear()
                yield from self._document(self._next())

    def _document(self, start: Any) -> Iterator[Any]:
        if isinstance(start, events.SequenceStartEvent):
            yield from self._entries(1)
            yield []
        elif isinstance(start, events.MappingStartEvent):
            built = {}
            while type(event := self._next()) is not events.MappingEndEvent:
                key, event = self._key(event, 1), self._next()
                if key == "items" and isinstance(event, events.SequenceStartEvent):
                    yield from self._entries(2)
                    built[key] = self._anchored(event, [], 1)
                else:
                    built[key] = self._value(event, 1)
            yield _merged(built, start)
        else:
            value = self._value(start, 0)
            # A stray first line reads as a document of its own. The error after it says more.
            self._next()
            self._loader.peek_event()
            yield value

    def _entries(self, depth: int) -> Iterator[Any]:
        while type(event := self._next()) is not events.SequenceEndEvent:
            yield self._value(event, depth)

    def _value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        if kind is events.ScalarEvent:
            return self._scalar(event)
        if kind is events.AliasEvent:
            return self._alias(event)
        if depth >= MAX_DEPTH:
            raise RecursionError
        if event.tag not in _PLAIN_TAGS:
            raise _error(f"the tag {event.tag} is not supported", event)
        before = self._values + self._added
        if event.anchor:
            self._anchors[event.anchor] = None, -1
        built: Any
        if kind is events.MappingStartEvent:
            built = self._mapping(event, depth + 1)
        else:
            built = list(self._entries(depth + 1))
        self._values += len(built) + 1
        return self._anchored(event, built, self._values + self._added - before)

    def _mapping(self, start: Any, depth: int) -> dict[Any, Any]:
        """Builds a mapping. Most of a file's time is spent here, so plain text makes no call."""
        built, take, scalar = {}, self._next, events.ScalarEvent
        while (kind := type(event := take())) is not events.MappingEndEvent:
            if kind is not scalar or event.anchor or (key := event.value) == "<<":
                key = self._key(event, depth)
            event = take()
            if type(event) is not scalar or event.anchor or event.tag or event.value in _NULLS:
                built[key] = self._value(event, depth)
            else:
                built[key] = event.value
        return _merged(built, start) if _MERGE in built else built

    def _key(self, event: Any, depth: int) -> Any:
        key = self._value(event, depth)
        if isinstance(key, dict | list):
            raise _error("a key is a mapping or a list", event)
        return _MERGE if key == "<<" and not getattr(event, "style", None) else key

    def _scalar(self, event: Any) -> Any:
        value = None if event.value in _NULLS and not event.style else event.value
        if event.tag not in (None, "!"):
            node = yaml.ScalarNode(event.tag, event.value, event.start_mark, event.end_mark)
            try:
                value = self._loader.construct_document(node)
            except (AttributeError, LookupError, ValueError) as error:
                raise ValueError(f"a value does not suit its YAML tag: {error}") from None
        return self._anchored(event, value, 1)

    def _anchored(self, event: Any, value: Any, size: int) -> Any:
        if event.anchor:
            self._anchors[event.anchor] = value, size
        return value

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise _error(f"the alias {event.anchor} is not defined", event)
        value, size = self._anchors[event.anchor]
        if size < 0:
            raise RecursionError
        self._added += size
        if self._added > MAX_EXPANSION:
            raise _error("its aliases expand too far", event)
        return value


def _merged(built: dict[Any, Any], start: Any) -> dict[Any, Any]:
    """Applies `<<`. The mapping's own keys win, and then those of the earlier source."""
    sources = built.pop(_MERGE, [])
    for source in sources if isinstance(sources, list) else [sources]:
        if not isinstance(source, dict):
            raise _error("only mappings can be merged", start)
        built = source | built
    return built


def _error(problem: str, event: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
