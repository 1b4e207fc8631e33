"""Reads pods from the files that people save: YAML or JSON, a Pod or a List, one or several."""

import codecs
import mmap
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import msgspec
import yaml

from regang.cli.terminal import Failure
from regang.kube.pods import Pod

MAX_DEPTH = 100
# What aliases may add to a YAML file, in values.
MAX_EXPANSION = 1_000_000

_JSON = re.compile(rb"\s*[{\[]")
# Up to this size, text that opens with a bracket but is not JSON is read as YAML.
_HANDWRITTEN = 1 << 20


class _Document(Pod):
    """One document in a file, which may be a pod or a list."""

    kind: str = ""
    items: list[_Document] | None = None


_Documents = _Document | list[_Document]
_decoder = msgspec.json.Decoder(_Documents)


class _Loader(yaml.CSafeLoader):
    """A YAML loader that leaves times and versions as text, for the pod's schema to convert."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [each for each in resolvers if each[0].endswith((":null", ":merge"))]
        for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }


def read_pods(filenames: Sequence[str]) -> list[tuple[Pod, float]]:
    """Returns the pods in these files.

    Each comes with the time of saving, so that one that was starting then is not seen as stuck.
    """
    return [saved for filename in filenames for saved in _read(filename)]


def _read(filename: str) -> list[tuple[Pod, float]]:
    try:
        pods = _parse(_content(filename))
        saved_at = time.time() if filename == "-" else Path(filename).stat().st_mtime
        return [(pod, saved_at) for pod in pods]
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise Failure(f"{'standard input' if filename == '-' else filename}: {cause}") from error


def _content(filename: str) -> memoryview:
    """Opens a file, mapped if it can be, since a cluster's pods can take gigabytes."""
    if filename == "-":
        return memoryview(sys.stdin.buffer.read())
    with Path(filename).open("rb") as file:
        if os.fstat(file.fileno()).st_size <= _HANDWRITTEN:
            return memoryview(file.read())
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _parse(content: memoryview) -> list[Pod]:
    """Returns the pods in a file and skips other kinds. Raises ValueError, with the cause."""
    try:
        documents = _documents(content[3:] if bytes(content[:3]) == codecs.BOM_UTF8 else content)
    except RecursionError:
        raise ValueError(f"nested more than {MAX_DEPTH} levels deep") from None
    except msgspec.ValidationError as error:
        raise ValueError(f"not a Pod or a List: {error}") from None
    if not documents:
        raise ValueError("empty: expected a Pod or a List, in YAML or JSON")
    objects = list(_flattened(documents))
    for each in objects:
        if each.spec.containers and not _is_pod(each):
            raise ValueError(f"{each.metadata.name} has containers, but its kind is {each.kind!r}")
    pods: list[Pod] = [each for each in objects if _is_pod(each)]
    if objects and not pods:
        raise ValueError(f"holds no Pod, only {objects[0].kind or 'an object with no kind'}")
    return pods


def _documents(content: memoryview) -> Sequence[_Documents]:
    values = None
    if _JSON.match(content):
        try:
            # Pods as the API server writes them need no tidying, and go straight into structs.
            return _decoder.decode_lines(content)
        except msgspec.ValidationError:
            values = msgspec.json.Decoder().decode_lines(content)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            if len(content) > _HANDWRITTEN:
                raise ValueError(f"not valid JSON: {error}") from None
    values = _yaml(bytes(content)) if values is None else values
    present = [_essentials(value) for value in values if value is not None]
    return [msgspec.convert(value, _Documents, strict=False) for value in present]


def _yaml(content: bytes) -> list[Any]:
    try:
        _check_size(content)
        return list(yaml.load_all(content, _Loader))
    except yaml.MarkedYAMLError as error:
        place = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ValueError(f"not valid YAML or JSON{place}: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        raise ValueError(f"not UTF-8 text, at byte {error.position}: {error.reason}") from None
    except (AttributeError, LookupError, ValueError) as error:
        raise ValueError(f"a value does not suit its YAML tag: {error}") from None


def _check_size(content: bytes) -> None:
    """Refuses YAML whose nesting would crash libyaml, or whose aliases would fill the memory."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    added = 0
    for values, event in enumerate(yaml.parse(content, _Loader)):
        if isinstance(event, yaml.AliasEvent):
            added += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values + added))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values + added - before
        if len(opened) > MAX_DEPTH:
            raise RecursionError
        if added > MAX_EXPANSION:
            raise yaml.MarkedYAMLError(problem="its aliases expand too far")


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
        elif document.kind in ("List", "PodList") or (document.items and not document.kind):
            yield from _flattened(document.items or ())
        else:
            yield document


def _is_pod(document: _Document) -> bool:
    """Returns whether this is a pod. The items of a PodList have no kind."""
    return document.kind == "Pod" or (not document.kind and bool(document.spec.containers))
