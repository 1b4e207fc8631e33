"""`regang-sandbox up`: a whole sandbox for a person to play with."""

import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_state_path
from rich.console import Console

from regang_sandbox.nodes import slices
from regang_sandbox.processes import Process
from regang_sandbox.sandbox import Sandbox
from regang_sandbox.tools import Unavailable, argo_tools, kueue_tools, tools
from regang_sandbox.workspace import Workspace


class Trouble(Exception):
    pass


def kubeconfig() -> Path:
    """A link to the running sandbox's kubeconfig. It dangles once that sandbox has gone."""
    return user_state_path("regang", ensure_exists=True) / "sandbox.kubeconfig"


def install(console: Console) -> bool:
    """Fetches the programs, and tells whether Argo is among them."""
    tools()
    try:
        argo_tools()
    except Unavailable as reason:
        console.print(f"Going on without Argo. {reason}", style="yellow", markup=False)
        return False
    return True


@contextmanager
def the_only_one() -> Iterator[None]:
    """Refuses to go on if a sandbox is up, and ends quietly at Ctrl-C."""
    link = kubeconfig()
    try:
        lock = FileLock(link.with_suffix(".lock")).acquire(blocking=False)
    except Timeout:
        raise Trouble(f"a sandbox is already running; its kubeconfig is {link}") from None
    with lock, suppress(KeyboardInterrupt):
        yield


def run(
    console: Console,
    nodes: int,
    gpus: int,
    *,
    with_kueue: bool = False,
    dra: bool = False,
    run_seconds: int | None = None,
) -> None:
    with the_only_one():
        with_argo = install(console)
        if with_kueue:
            kueue_tools()
        with Sandbox() as sandbox:
            if run_seconds:
                sandbox.simulator.run_seconds = run_seconds
            with console.status("Starting the sandbox"):
                if with_kueue:
                    sandbox.kueue.install()
                _start(sandbox, with_argo, nodes, gpus, dra)
                if with_kueue:
                    sandbox.kueue.start()
                    sandbox.kueue.add_queue("default", "gpus", nodes * gpus)
            welcome(console, sandbox.kubeconfig, nodes, gpus)
            attend([process for process in sandbox.supervisor.processes if process.running])


def _start(sandbox: Sandbox, with_argo: bool, nodes: int, gpus: int, dra: bool) -> None:
    sandbox.start_stock(with_argo)
    sandbox.regang.start()
    names = (f"gpu-{index}" for index in range(nodes))
    sandbox.nodes.add(*names, gpus=gpus, dra=dra, clique="sandbox.0" if dra else "")
    workspace = Workspace(sandbox, "default")
    workspace.add_namespace("default")
    if dra:
        workspace.api.create(slices.claim_template("gpus", gpus))
        workspace.api.create(slices.claim_template("channel", of_class=slices.CHANNEL_CLASS))
    workspace.enable_plugin()
    sandbox.regang.wait_armed()


def welcome(console: Console, access: Path, nodes: int, gpus: int) -> None:
    """Makes the kubeconfig `access` that of the sandbox that is up, and says how to use it."""
    kubeconfig().unlink(missing_ok=True)
    kubeconfig().symlink_to(access)
    text = f"""The sandbox is up: {nodes} nodes of {gpus} GPUs. In another terminal:

  export KUBECONFIG={shlex.quote(str(kubeconfig()))}
  export PATH={shlex.quote(str(tools().kubectl.parent))}:"$PATH"
  regang-sandbox break gpu-0 --fault black-hole
  kubectl get nodes

Logs are in {access.parent}. Ctrl-C stops everything and deletes them."""
    console.print(text, markup=False, soft_wrap=True)


def attend(vital: Sequence[Process], chore: Callable[[], None] = lambda: None) -> None:
    """Does the chore each second, until one of these processes exits."""
    while True:
        time.sleep(1)
        for process in vital:
            if not process.running:
                raise Trouble(f"{process.name} exited with {process.exit_code}:\n{process.tail()}")
        chore()
