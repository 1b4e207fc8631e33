"""Kubernetes' quantities and versions, for a CEL library that has no types of its user's own.

Each is tagged bytes in a canonical form, so that CEL's `==` compares them by value.
"""

import functools
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from regang.kube.quantity import exact

_QUANTITY, _VERSION = b"q", b"v"
_NUMBER = "0|[1-9][0-9]*"
_LABEL = f"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_SEMVER = re.compile(
    rf"((?:(?:{_NUMBER})\.){{2}}(?:{_NUMBER})(?:-{_LABEL}(?:\.{_LABEL})*)?)"
    r"(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)


@functools.lru_cache(maxsize=1024)
def quantity(text: str) -> bytes:
    """Parses a quantity, such as 80Gi."""
    return _packed(Fraction(exact(text)))


@functools.lru_cache(maxsize=1024)
def semver(text: str, normalize: bool = False) -> bytes:
    """Parses a semantic version. `normalize` also takes v1.2 and 01.02.03."""
    if normalize:
        parts = [re.sub("^0+(?=[0-9])", "", each) for each in text.removeprefix("v").split(".", 2)]
        text = ".".join([*parts, "0", "0"][:3])
    if not (found := _SEMVER.fullmatch(text)):
        raise ValueError(f"{text!r} is not a semantic version")
    return _VERSION + found[1].encode()


def _packed(value: Fraction) -> bytes:
    return _QUANTITY + str(value).encode()


def _text(value: bytes, tag: bytes) -> str:
    if not value.startswith(tag):
        raise ValueError("no such overload")
    return value[1:].decode()


def _number(value: bytes | int) -> Fraction:
    return Fraction(value if isinstance(value, int) else _text(value, _QUANTITY))


def _precedence(value: bytes) -> tuple[Any, ...]:
    release, _, labels = _text(value, _VERSION).partition("-")
    early = [(0, int(each), "") if each.isdigit() else (1, 0, each) for each in labels.split(".")]
    return *map(int, release.split(".")), not labels, early


def _compare(left: bytes, right: bytes) -> int:
    order: Callable[[bytes], Any] = _number if left.startswith(_QUANTITY) else _precedence
    first, second = order(left), order(right)
    return int(first > second) - int(first < second)


def _is_integer(value: bytes) -> bool:
    return _number(value).is_integer() and abs(_number(value)) < 2**63


def _as_integer(value: bytes) -> int:
    if not _is_integer(value):
        raise ValueError("cannot convert value to integer")
    return int(_number(value))


def _parses(parse: Callable[..., bytes], *arguments: object) -> bool:
    try:
        parse(*arguments)
    except ValueError:
        return False
    return True


Overload = tuple[str, tuple[type, ...], type, Callable[..., Any]]
"""A function's name, the types of its arguments and of its result, and its code."""

FUNCTIONS: tuple[Overload, ...] = (
    ("quantity", (str,), bytes, quantity),
    ("isQuantity", (str,), bool, functools.partial(_parses, quantity)),
    ("sign", (bytes,), int, lambda value: _compare(value, quantity("0"))),
    ("semver", (str,), bytes, semver),
    ("semver", (str, bool), bytes, semver),
    ("isSemver", (str,), bool, functools.partial(_parses, semver)),
    ("isSemver", (str, bool), bool, functools.partial(_parses, semver)),
)
METHODS: tuple[Overload, ...] = (
    ("compareTo", (bytes, bytes), int, _compare),
    ("isGreaterThan", (bytes, bytes), bool, lambda left, right: _compare(left, right) > 0),
    ("isLessThan", (bytes, bytes), bool, lambda left, right: _compare(left, right) < 0),
    *(
        ("add", (bytes, other), bytes, lambda left, right: _packed(_number(left) + _number(right)))
        for other in (bytes, int)
    ),
    *(
        ("sub", (bytes, other), bytes, lambda left, right: _packed(_number(left) - _number(right)))
        for other in (bytes, int)
    ),
    ("isInteger", (bytes,), bool, _is_integer),
    ("asInteger", (bytes,), int, _as_integer),
    ("asApproximateFloat", (bytes,), float, lambda value: float(_number(value))),
    ("major", (bytes,), int, lambda value: _precedence(value)[0]),
    ("minor", (bytes,), int, lambda value: _precedence(value)[1]),
    ("patch", (bytes,), int, lambda value: _precedence(value)[2]),
)
