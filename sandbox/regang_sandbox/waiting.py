"""Waiting on a condition rather than on the clock."""

import time
from collections.abc import Callable


def until[T](check: Callable[[], T | None], what: str = "", timeout: float = 90) -> T:
    """The first true value of `check()`. Raises TimeoutError, naming `what`, if none comes."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while not (value := check()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what or 'a condition'}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return value
