"""A fault is a generator that yields while it waits, so that one thread plays several at once."""

import itertools
import logging
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator

log = logging.getLogger(__name__)

Steps = Iterator[None]
Fault = Callable[[], Steps]


def pause(seconds: float, unless: Callable[[], object] = bool) -> Steps:
    end = time.monotonic() + seconds
    while not unless() and time.monotonic() < end:
        yield


def wait(check: Callable[[], object], what: str) -> Steps:
    """For what a fault needs in order to happen. Without it the run is void."""
    deadline = time.monotonic() + 300
    while not check():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited 5 minutes for {what}")
        yield


def deal(
    deck: list[Fault],
    dice: random.Random,
    more: Callable[[], bool],
    played: Counter[str],
    gap: float,
) -> Steps:
    """Plays the whole deck in a random order, and again for as long as `more` says."""
    for round_number in itertools.count() if deck else ():
        for fault in dice.sample(deck, len(deck)):
            if round_number and not more():
                return
            yield from pause(dice.uniform(0.5, gap if round_number else 1))
            log.info(fault.__name__)
            yield from fault()
            played[fault.__name__] += 1
