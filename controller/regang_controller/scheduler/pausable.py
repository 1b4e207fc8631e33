"""Long computations are generators that yield wherever they may be paused."""

from collections.abc import Callable, Generator

type Pausable[T] = Generator[None, None, T]


def finish[T](steps: Pausable[T]) -> T:
    """Runs them without a pause."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: T = end.value
        return result


def with_cleanup[T](work: Pausable[T], cleanup: Callable[[], Pausable[object]]) -> Pausable[T]:
    """Runs the work and then the cleanup, even if the work raises.

    This stands in for a `with` block, whose exit could not pause.
    """
    try:
        result = yield from work
    except Exception:
        finish(cleanup())
        raise
    yield from cleanup()
    return result
