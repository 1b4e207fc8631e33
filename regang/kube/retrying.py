"""Retries requests that no later reconcile would repeat, such as a webhook's."""

from collections.abc import Callable
from typing import Any, cast

import tenacity

from regang.kube.errors import ApiError


def retry_transient[F: Callable[..., Any]](attempts: int) -> Callable[[F], F]:
    """Repeats a call after a transient ApiError, with pauses that double from 50 ms."""
    decorator = tenacity.retry(
        retry=tenacity.retry_if_exception(lambda e: isinstance(e, ApiError) and e.transient),
        stop=tenacity.stop_after_attempt(attempts),
        wait=tenacity.wait_exponential(0.05, max=1) + tenacity.wait_random(0, 0.05),
        reraise=True,
    )
    return cast("Callable[[F], F]", decorator)
