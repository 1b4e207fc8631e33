"""Long computations are generators that yield wherever they may be paused."""

from collections.abc import Generator
from typing import TypeVar

T = TypeVar("T")
Pausable = Generator[None, None, T]


def finish(steps: Pausable[T]) -> T:
    """Runs them without a pause."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: T = end.value
        return result
