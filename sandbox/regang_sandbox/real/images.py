"""Builds container images with buildah, in a store that is kept in the user's cache folder.

No registry is needed: the store begins with stand-ins for the few public images that are used.
"""

import asyncio
import shutil
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock

from regang_sandbox.real import host
from regang_sandbox.tools import Unavailable, argo_tools, once

PYTHON = "docker.io/library/python:3.14-slim"
BUSYBOX = "docker.io/library/busybox:latest"
PAUSE = "registry.k8s.io/pause:3.10"
EXECUTOR = "quay.io/argoproj/argoexec:v4.0.5"
ARGO = "quay.io/argoproj/workflow-controller:v4.0.5"
_STAND_INS = {"busybox": BUSYBOX, "pause": PAUSE, "executor": EXECUTOR, "argo": ARGO}
_RECIPE = Path(__file__).with_name("stand_ins.Dockerfile")
_AUTHORITIES = Path("/etc/ssl/certs/ca-certificates.crt")
# buildah keeps notes and scratch files outside its store. They go to a file system of their own.
_BUILDAH = """
export TMPDIR=/var/lib/containers
mount --mkdir -t tmpfs tmpfs $TMPDIR
exec buildah --runroot=$TMPDIR/run --storage-driver=overlay "$@"
"""


@dataclass(frozen=True)
class Store:
    """buildah's storage. It keeps each step of a build under a digest of that step's inputs."""

    folder: Path

    def build(self, context: Path, *flags: str) -> str:
        """Builds the Dockerfile in `context`, and returns the image's id."""
        quickly = ("--layers", "--pull-never", "--isolation=chroot")
        return self._buildah("build", *quickly, *flags, context).splitlines()[-1]

    def read(self, archive: Path) -> str:
        """Reads what `docker save` wrote, and returns the image's id."""
        return self._buildah("pull", "--quiet", f"docker-archive:{archive}")

    def export(self, image: str, shelf: Path, name: str) -> None:
        """Writes the image's manifest and its plain layers to a folder in `shelf`."""
        folder = shelf / quote(name, safe="")
        self._buildah("push", "--disable-compression", "--format=oci", image, f"dir:{folder}")

    def _buildah(self, *arguments: str | Path) -> str:
        root = f"--root={self.folder / 'storage'}"
        # Some of buildah's own locks are among those notes, where no other run would see them.
        with FileLock(self.folder / "buildah.lock"):
            return host.run_contained("sh", "-ec", _BUILDAH, "buildah", root, *arguments)


@cache
def store() -> Store:
    """The store, with the stand-in for Python's image in it."""
    host.check()
    pins = _RECIPE.read_text() + _AUTHORITIES.read_text()
    doing = "Building a stand-in for Python's image (about two minutes, once)"
    return Store(once("images", pins, doing, _build_python))


def stand_ins() -> Path:
    """A folder to which each stand-in has been exported, under the name that it takes."""
    argo, images = argo_tools(), store()

    def build(shelf: Path) -> None:
        images.export(PYTHON, shelf, PYTHON)
        with tempfile.TemporaryDirectory(dir=shelf) as context:
            for program in (argo.argoexec, argo.workflow_controller, shutil.which("busybox")):
                shutil.copy(str(program), context)
            for stage, name in _STAND_INS.items():
                image = images.build(Path(context), f"--file={_RECIPE}", f"--target={stage}")
                images.export(image, shelf, name)

    pins = f"{argo.argoexec} {images.folder} {_STAND_INS}"
    return once("stand-ins", pins, "Building stand-ins for Argo's images", build)


def _build_python(folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as context:
        root = Path(context, "root")
        asyncio.run(_install_python(root))
        host.run_contained("debootstrap", "--variant=minbase", "trixie", root)
        # pip and apt then trust what this machine trusts, such as a proxy.
        shutil.copy(_AUTHORITIES, context)
        Store(folder).build(Path(context), f"--file={_RECIPE}", "--target=python", f"-t={PYTHON}")


async def _install_python(root: Path) -> None:
    import rattler

    try:
        detected = rattler.VirtualPackage.detect()
        specs = ["python 3.14.* *_cp314", "pip"]
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=detected)
        await rattler.install(
            records, root / "usr/local", alternative_target_prefix="/usr/local", show_progress=False
        )
    except Exception as error:  # py-rattler's errors share no narrower base class
        raise Unavailable(f"Python could not be fetched from conda-forge: {error}") from error
