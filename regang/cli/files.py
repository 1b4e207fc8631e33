"""Reads pods from the files that people save: YAML or JSON, a Pod or a List, one or several."""

import contextlib
import io
import json
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, cast

import msgspec

from regang.cli import json_objects, yaml_objects
from regang.cli.terminal import Failure
from regang.kube.pods import Pod

_JSON = re.compile(r"\s*[{\[]")
# Up to this size, text that opens with a bracket but is not JSON is read as YAML.
_HANDWRITTEN = 1 << 20


class _Document(Pod):
    """One document in a file, which may be a pod or a list."""

    kind: str = ""
    items: list[_Document] | None = None


_Documents = _Document | list[_Document]


class _Rewound(io.RawIOBase):
    """A file with its first bytes put back, since a pipe cannot seek."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def read_pods(filenames: Sequence[str]) -> Iterator[tuple[Pod, float]]:
    """Yields the pods in these files, and holds only one at a time.

    Each comes with the time of saving, so that one that was starting then is not seen as stuck.
    """
    for filename in filenames:
        try:
            yield from _read(filename)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            source = "standard input" if filename == "-" else filename
            raise Failure(f"{source}: {cause}") from error


def _read(filename: str) -> Iterator[tuple[Pod, float]]:
    if filename == "-":
        yield from ((pod, time.time()) for pod in _pods(sys.stdin.buffer))
        return
    with Path(filename).open("rb") as file:
        saved_at = Path(filename).stat().st_mtime
        yield from ((pod, saved_at) for pod in _pods(file))


def _pods(file: IO[bytes]) -> Iterator[Pod]:
    """Yields the pods in a file and skips other kinds. Raises ValueError, with the cause."""
    count, has_pods, other = 0, False, ""
    try:
        for document in (_converted(value) for value in _values(file) if value is not None):
            count += 1
            for each in _flattened([document]):
                if _is_pod(each):
                    has_pods = True
                    yield each
                elif each.spec.containers:
                    name = each.metadata.name
                    raise ValueError(f"{name} has containers, but its kind is {each.kind!r}")
                else:
                    other = other or each.kind or "an object with no kind"
    except RecursionError:
        raise ValueError(f"nested more than {yaml_objects.MAX_DEPTH} levels deep") from None
    except UnicodeError as error:
        raise ValueError(f"not UTF-8 text: {error}") from None
    except msgspec.ValidationError as error:
        place = f" (object {count + 1})" * bool(count)
        raise ValueError(f"not a Pod or a List{place}: {error}") from None
    if not count:
        raise ValueError("empty: expected a Pod or a List, in YAML or JSON")
    if other and not has_pods:
        raise ValueError(f"holds no Pod, only {other}")


def _values(file: IO[bytes]) -> Iterable[Any]:
    head = file.read(_HANDWRITTEN + 1)
    encoding, whole = json.detect_encoding(head), io.BufferedReader(_Rewound(head, file))
    if _JSON.match(head.decode(encoding, errors="replace")):
        if len(head) > _HANDWRITTEN:
            return json_objects.read(io.TextIOWrapper(whole, encoding, newline=""))
        with contextlib.suppress(json_objects.Malformed):
            return list(json_objects.read(io.StringIO(head.decode(encoding))))
    return yaml_objects.read(whole)


def _converted(value: Any) -> _Documents:
    with contextlib.suppress(msgspec.ValidationError):
        return cast(_Documents, msgspec.convert(value, _Documents, strict=False))
    return cast(_Documents, msgspec.convert(_essentials(value), _Documents, strict=False))


def _essentials(value: Any) -> Any:
    """Drops nulls, which Kubernetes reads as absent, and the bodies of other kinds of object."""
    if isinstance(value, list):
        return [_essentials(each) for each in value if each is not None]
    if not isinstance(value, dict):
        return value
    kind, spec = value.get("kind"), value.get("spec")
    foreign = isinstance(kind, str) and kind not in ("Pod", "PodList", "List")
    if foreign and isinstance(spec, dict) and not isinstance(spec.get("containers"), list):
        return {"kind": kind}
    return {key: _essentials(each) for key, each in value.items() if each is not None}


def _flattened(documents: Sequence[_Documents]) -> Iterator[_Document]:
    for document in documents:
        if isinstance(document, list):
            yield from _flattened(document)
        elif document.kind in ("List", "PodList") or (
            not document.kind and document.items is not None
        ):
            yield from _flattened(document.items or ())
        else:
            yield document


def _is_pod(document: _Document) -> bool:
    """Returns whether this is a pod. The items of a PodList have no kind."""
    return document.kind == "Pod" or (not document.kind and bool(document.spec.containers))
