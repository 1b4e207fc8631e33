"""Builds the retry strategy that retries only the infrastructure's failures."""

from typing import Annotated

from hera.workflows import RetryPolicy, RetryStrategy
from hera.workflows.models import Backoff
from pydantic import BeforeValidator, Field

from regang.api.durations import has_unit
from regang.hera.arguments import is_tag, number

# Read as text, as Argo does, so that True is no number.
_Int32 = Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(lambda n: str(n))]
_WHOLE = "a whole number from 0"


def retry_on_infrastructure(limit: int | str = 3, backoff: Backoff | None = None) -> RetryStrategy:
    """Retries what the cluster broke, up to `limit` times, and never the program's own failure.

    There is no backoff unless you give one: Argo also makes a final failure sit through it.
    """
    checked = number("limit", limit, _Int32, _WHOLE)
    if backoff is not None:
        _check_backoff(backoff)
    limit = checked if isinstance(limit, str) else int(checked)
    return RetryStrategy(retry_policy=RetryPolicy.on_error, limit=limit, backoff=backoff)


def _check_backoff(backoff: Backoff) -> None:
    """Refuses a wrong backoff, which Argo would notice only when it should retry."""
    if not isinstance(backoff, Backoff) or not backoff.duration:
        raise ValueError('backoff: give a Backoff with a duration, as in Backoff(duration="30s")')
    for field in ("duration", "max_duration", "cap"):
        text = getattr(backoff, field)
        if text and not (is_tag(text) or has_unit(text) or (text.isascii() and text.isdecimal())):
            raise ValueError(
                f"backoff.{field}: write whole seconds, or a duration such as 10m, not {text!r}"
            )
    if backoff.factor is not None:
        number("backoff.factor", backoff.factor.root, _Int32, _WHOLE)
