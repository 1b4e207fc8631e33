"""The retry strategy that regang serves."""

from hera.workflows import RetryPolicy, RetryStrategy
from hera.workflows.models import Backoff


def retry_on_infrastructure(limit: int | str = 3, backoff: Backoff | None = None) -> RetryStrategy:
    """Retries what the cluster broke, up to `limit` times, and never the program's own failure.

    There is no backoff unless you give one: Argo also makes a final failure sit through it.
    """
    return RetryStrategy(retry_policy=RetryPolicy.on_error, limit=limit, backoff=backoff)
