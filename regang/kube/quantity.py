"""Converts resource quantities to integers."""

import functools
import math
import re
from decimal import Decimal

# The library's parser also takes NaN, and exponents that would fill the memory.
_QUANTITY = re.compile(
    r"[+-]?(\d{1,30}(\.\d{0,30})?|\.\d{1,30})([eE][+-]?\d{1,2}|[KMGTPE]i|[numkMGTPE])?", re.ASCII
)
_LARGEST = 2**62


def exact(quantity: str | int | float) -> Decimal:
    """Returns a quantity's value, or raises ValueError."""
    # Importing any part of the package takes 0.3 s, which `regang --help` cannot spare.
    from kubernetes.utils.quantity import parse_quantity

    if not _QUANTITY.fullmatch(str(quantity)):
        raise ValueError(f"{quantity!r} is not a quantity, such as 2, 500m or 16Gi")
    value: Decimal = parse_quantity(str(quantity))
    return value


@functools.lru_cache(maxsize=16384)
def amount(resource: str, quantity: str | int | float) -> int:
    """Returns millicores of cpu, or whole units of anything else, rounded up to fit an int64."""
    try:
        value = exact(quantity) * (1000 if resource == "cpu" else 1)
    except ValueError as error:
        raise ValueError(f"{resource}: {error}") from None
    return max(-_LARGEST, min(math.ceil(value), _LARGEST))
