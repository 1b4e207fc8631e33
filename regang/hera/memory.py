"""Adds shared memory, of which NCCL and data loaders need more than a container's 64 MiB."""

from typing import Any

from hera.workflows import EmptyDirVolume
from hera.workflows.models import Quantity

from regang.hera.arguments import check_quantities
from regang.kube.quantity import amount

_SMALLEST = 2**20


def with_shm(volumes: Any, size: str | None) -> Any:
    """Adds a volume for /dev/shm to a template's `volumes`, which may be none, one or a list."""
    if size is None:
        return volumes
    limit = Quantity(str(size))
    check_quantities("shm", limit, tags=False)
    if amount("shm", limit.root) < _SMALLEST:
        raise ValueError(f'shm: {size!r} is less than 1Mi; write a size such as "512Mi" or "64Gi"')
    others = list(volumes if isinstance(volumes, list | tuple) else filter(None, [volumes]))
    if any(getattr(volume, "name", None) == "shm" for volume in others):
        raise ValueError("shm: another volume is named shm too; rename or remove it")
    return [
        *others,
        EmptyDirVolume(name="shm", mount_path="/dev/shm", medium="Memory", size_limit=limit),
    ]
