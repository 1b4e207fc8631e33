"""The real programs that the sandbox runs, installed once into the user's cache folder."""

import asyncio
import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path
from rich.console import Console

KUBERNETES_VARIABLE = "REGANG_SANDBOX_KUBERNETES"
KUBERNETES_RELEASES = {
    "1.30": "1.30.3",
    "1.31": "1.31.4",
    "1.32": "1.32.3",
    "1.33": "1.33.4",
    "1.34": "1.34.3",
}
"""The patch release that stands for each minor version. The last is the default."""
_PACKAGES = ("etcd=3.4.16", "kubernetes-helm=4.2.0", "argo-cli=4.0.4")
_ARGO_MODULE = "github.com/argoproj/argo-workflows/v4"
_ARGO_BUILD = Path(__file__).with_name("argo_build")
_ARGO_MANIFESTS = {
    "crds": "base/crds/minimal/argoproj.io_*.yaml",
    "rbac": "cluster-install-no-crds/workflow-controller-rbac/workflow-controller-cluster*.yaml",
    "agent": "quick-start/base/agent-role.yaml",
}
_KUEUE_MODULE = "sigs.k8s.io/kueue"
_KUEUE_BUILD = Path(__file__).with_name("kueue_build")
_KUEUE_MANIFESTS = {
    "crds": "crd/bases/kueue.x-k8s.io_*.yaml",
    "webhooks": "webhook/manifests.yaml",
}


class Unavailable(Exception):
    """A program could not be installed. The message says why."""


@dataclass(frozen=True)
class Tools:
    etcd: Path
    kube_apiserver: Path
    kube_controller_manager: Path
    kube_scheduler: Path
    kubelet: Path
    kubectl: Path
    helm: Path
    argo: Path


@dataclass(frozen=True)
class ArgoTools:
    workflow_controller: Path
    argoexec: Path
    manifests: Path


@dataclass(frozen=True)
class KueueTools:
    kueue: Path
    manifests: Path


def kubernetes_version() -> str:
    """The release of Kubernetes that the environment asks for, such as 1.34.3."""
    asked = os.environ.get(KUBERNETES_VARIABLE) or [*KUBERNETES_RELEASES][-1]
    if asked not in KUBERNETES_RELEASES:
        known = ", ".join(KUBERNETES_RELEASES)
        raise ValueError(f"{KUBERNETES_VARIABLE} must be one of {known}, not {asked!r}")
    return KUBERNETES_RELEASES[asked]


@cache
def tools() -> Tools:
    """Kubernetes, etcd and their command-line clients, from conda-forge."""
    kubernetes = (f"kubernetes-{part}={kubernetes_version()}" for part in ("server", "client"))
    folder = conda("Kubernetes", (*kubernetes, *_PACKAGES)) / "bin"
    return Tools(**{name: folder / name.replace("_", "-") for name in Tools.__annotations__})


def coredns() -> Path:
    """The DNS server of real nodes."""
    return conda("CoreDNS", ("coredns=1.8.4",)) / "bin/coredns"


def actionlint() -> Path:
    """The linter of GitHub Actions workflows. shellcheck, which it calls, is in the same folder."""
    return conda("actionlint", ("actionlint=1.7.12", "shellcheck=0.11.0")) / "bin/actionlint"


@cache
def argo_tools() -> ArgoTools:
    """Argo's controller and agent, built from source, with their CRDs and roles."""
    pins = (_ARGO_BUILD / "go.sum").read_text()
    folder = once("argo", pins, "Building Argo Workflows (about five minutes, once)", _build_argo)
    return ArgoTools(folder / "workflow-controller", folder / "argoexec", folder / "manifests")


@cache
def kueue_tools() -> KueueTools:
    """Kueue's controller, built from source, with its CRDs and webhook configurations."""
    pins = (_KUEUE_BUILD / "go.sum").read_text()
    folder = once("kueue", pins, "Building Kueue (about three minutes, once)", _build_kueue)
    return KueueTools(folder / "kueue", folder / "manifests")


def manifests() -> Path:
    """regang's own manifests: the checkout's, or else the copy in the wheel."""
    package = Path(__file__).resolve().parent
    checkout = package.parents[1] / "manifests"
    return checkout if package.parent.name == "sandbox" else package / "manifests"


def once(name: str, pins: str, doing: str, install: Callable[[Path], None]) -> Path:
    """A folder in the cache that `install` has filled. Other `pins` get another folder."""
    cache_folder = user_cache_path("regang", ensure_exists=True)
    folder = cache_folder / f"{name.lower()}-{hashlib.sha256(pins.encode()).hexdigest()[:12]}"
    complete = folder / ".complete"
    if complete.exists():
        return folder
    console = Console(stderr=True)
    console.print(f"{doing} in {folder}", markup=False, highlight=False)
    with console.status("Working"), FileLock(folder.with_suffix(".lock")):
        if not complete.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            install(folder)
            complete.touch()
    return folder


def conda(name: str, specs: Sequence[str]) -> Path:
    """A folder in the cache with these packages of conda-forge."""

    async def install(prefix: Path) -> None:
        import rattler

        try:
            detected = rattler.VirtualPackage.detect()
            records = await rattler.solve(["conda-forge"], specs, virtual_packages=detected)
            await rattler.install(records, prefix, show_progress=False)
        except Exception as error:  # py-rattler's errors share no narrower base class
            raise Unavailable(f"{name} could not be fetched from conda-forge: {error}") from error

    doing = f"Installing {name} from conda-forge"
    return once(name, " ".join(specs), doing, lambda prefix: asyncio.run(install(prefix)))


def _go() -> str:
    # An older Go fetches the release that go.mod names, or says that it cannot.
    if found := shutil.which("go"):
        return found
    raise Unavailable("Argo and Kueue are built from source, and `go` is not on PATH")


class _GoModule:
    """A scratch copy of a pinned Go module, in which `go` can be run."""

    def __init__(self, name: str, pinned: Path, scratch: Path) -> None:
        self._name, self._compiler, self._scratch = name, _go(), scratch
        shutil.copytree(pinned, scratch, dirs_exist_ok=True)

    def go(self, *arguments: str) -> str:
        done = subprocess.run(
            [self._compiler, *arguments],
            cwd=self._scratch,
            env=os.environ | {"CGO_ENABLED": "0", "GOWORK": "off"},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise Unavailable(f"{self._name} could not be built: `go {arguments[0]}` said: {cause}")
        return done.stdout.strip()

    def source_of(self, dependency: str) -> Path:
        return Path(self.go("list", "-mod=mod", "-m", "-f", "{{.Dir}}", dependency))


def _build_argo(folder: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="regang-argo-") as scratch:
        module = _GoModule("Argo", _ARGO_BUILD, Path(scratch))
        module.go("mod", "vendor")
        # Module archives drop symbolic links, and argoexec does not compile without this one.
        signals = Path(scratch, "vendor", _ARGO_MODULE, "workflow/executor/osspecific")
        (signals / "signal_linux.go").symlink_to("signal_darwin.go")
        module.go("build", "-trimpath", "-o", f"{folder}/", "tool")
        _copy_manifests(module.source_of(_ARGO_MODULE) / "manifests", _ARGO_MANIFESTS, folder)


def _build_kueue(folder: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="regang-kueue-") as scratch:
        module = _GoModule("Kueue", _KUEUE_BUILD, Path(scratch))
        # It compiles sooner without optimisation and debugging data, and runs fast enough.
        quickly = ("-gcflags=all=-N -l -dwarf=false", "-ldflags=-s -w")
        module.go("build", "-trimpath", *quickly, "-o", f"{folder}/", "tool")
        source = module.source_of(_KUEUE_MODULE) / "config/components"
        _copy_manifests(source, _KUEUE_MANIFESTS, folder)


def _copy_manifests(source: Path, patterns: Mapping[str, str], folder: Path) -> None:
    """Joins the files that match each pattern into one file in `folder`/manifests."""
    (folder / "manifests").mkdir()
    for name, pattern in patterns.items():
        documents = [path.read_text() for path in sorted(source.glob(pattern))]
        (folder / "manifests" / f"{name}.yaml").write_text("\n---\n".join(documents))
