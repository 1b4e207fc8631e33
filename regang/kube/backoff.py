"""The delay before another try, which doubles with each failure."""

# Far past any cap, and small enough for the power to fit a float.
_MOST_DOUBLINGS = 64


def exponential(failures: int, *, base: float, cap: float) -> float:
    """Returns `base` seconds doubled once for each failure, and at most `cap`."""
    return min(base * 2.0 ** min(failures, _MOST_DOUBLINGS), cap)
