"""Parses durations as Argo does."""

import re

_UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001, "": 1}


def argo_seconds(duration: str) -> float | None:
    """Parses a number of seconds, or Go's notation such as 1h30m. Returns None for other text."""
    parts = re.findall(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ms|h|m|s|$)", duration[:64])
    if not parts or "".join(count + unit for count, unit in parts) != duration:
        return None
    return sum(float(count) * _UNIT_SECONDS[unit] for count, unit in parts)


def has_unit(duration: object) -> bool:
    """Returns whether this is a duration in Go's notation, which a bare number is not."""
    return (
        isinstance(duration, str) and duration[-1:].isalpha() and argo_seconds(duration) is not None
    )
