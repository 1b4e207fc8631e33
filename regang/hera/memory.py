"""Shared memory, which NCCL and data loaders need far more of than a container's 64 MiB."""

from typing import Any

from hera.workflows import EmptyDirVolume
from hera.workflows.models import Quantity


def with_shm(volumes: Any, size: str | None) -> Any:
    """Takes and returns a template's `volumes`: none, one or a list."""
    if size is None:
        return volumes
    shm = EmptyDirVolume(
        name="shm", mount_path="/dev/shm", medium="Memory", size_limit=Quantity(size)
    )
    return [*(volumes if isinstance(volumes, list | tuple) else filter(None, [volumes])), shm]
