"""A control group for each real node, which holds those that its containers get."""

import shlex
from pathlib import Path

from regang_sandbox.processes import until_we_end

_ROOT = Path("/sys/fs/cgroup")


def _parents() -> list[Path]:
    """Where to make a group, in each hierarchy."""
    if (_ROOT / "cgroup.controllers").exists():
        # In version 2, a group that holds a process cannot hand controllers to its children.
        return [_ROOT]
    # In version 1 the nodes can stay under this process's limits.
    entries = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return [
        _ROOT / (controllers.removeprefix("name=") or "unified") / path.lstrip("/")
        for _, controllers, path in entries
        if (_ROOT / (controllers.removeprefix("name=") or "unified")).exists()
    ]


class Cgroups:
    """The groups of one sandbox. They are removed when this process ends, even by SIGKILL."""

    def __init__(self, sandbox_folder: Path) -> None:
        self._prefix, self._parents = sandbox_folder.name, _parents()
        ours = " ".join(f"{shlex.quote(str(each / self._prefix))}-*" for each in self._parents)
        # A group cannot be removed until its processes have died. Until then they may write files.
        self._watchdog = until_we_end(
            f"for group in {ours}; do for _ in $(seq 600); do"
            ' [ -d "$group" ] || break; find "$group" -depth -type d -delete || sleep 0.1;'
            f" done; done; rm -rf {shlex.quote(str(sandbox_folder))}"
        )

    def of(self, node: str) -> list[Path]:
        """Where the node makes its group, in each hierarchy."""
        return [parent / f"{self._prefix}-{node}" for parent in self._parents]

    def close(self) -> None:
        self._watchdog.communicate()
