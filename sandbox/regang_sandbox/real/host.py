"""What real nodes need of the machine, and how its programs are run."""

import os
import shutil
import subprocess
from pathlib import Path

from regang_sandbox.tools import Unavailable

_PACKAGES = {
    "buildah": "buildah",
    "busybox-static": "busybox",
    "containerd": "containerd",
    "containernetworking-plugins": "/usr/lib/cni/ptp",
    "debootstrap": "debootstrap",
    "iproute2": "ip",
    "iptables": "iptables",
    "runc": "runc",
}
# The program and all that it starts end with this process, and its mounts with them.
_CONTAINED = ("setpriv", "--pdeathsig=KILL", "unshare", "--pid", "--mount-proc", "--kill-child")


def check() -> None:
    """Raises Unavailable unless this machine can run real nodes."""
    if os.geteuid():
        raise Unavailable("real nodes need root")
    if missing := [package for package, file in _PACKAGES.items() if not shutil.which(file)]:
        raise Unavailable(f"real nodes need more programs: apt-get install {' '.join(missing)}")


def run(*command: str | Path) -> str:
    """Returns the command's output. If it fails, raises Unavailable with the end of that."""
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        said = "\n".join((done.stdout + done.stderr).splitlines()[-20:])
        raise Unavailable(f"`{' '.join(map(str, command))}` failed:\n{said}")
    return done.stdout.strip()


def run_contained(*command: str | Path) -> str:
    """As `run`, for a program that mounts file systems or starts others."""
    return run(*_CONTAINED, *command)
