"""`regang-sandbox up`: a whole sandbox for a person to play with."""

import shlex
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_state_path
from rich.console import Console

from regang_sandbox.nodes import slices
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


def run(
    console: Console, nodes: int, gpus: int, *, with_kueue: bool = False, dra: bool = False
) -> None:
    link = kubeconfig()
    try:
        only_one = FileLock(link.with_suffix(".lock")).acquire(blocking=False)
    except Timeout:
        raise Trouble(f"a sandbox is already running; its kubeconfig is {link}") from None
    with only_one, suppress(KeyboardInterrupt):
        with_argo = install(console)
        if with_kueue:
            kueue_tools()
        with Sandbox() as sandbox:
            with console.status("Starting the sandbox"):
                if with_kueue:
                    sandbox.kueue.install()
                _start(sandbox, with_argo, nodes, gpus, dra)
                if with_kueue:
                    sandbox.kueue.start()
                    sandbox.kueue.add_queue("default", "gpus", nodes * gpus)
            link.unlink(missing_ok=True)
            link.symlink_to(sandbox.kubeconfig)
            console.print(_welcome(sandbox, nodes, gpus), markup=False, soft_wrap=True)
            _attend(sandbox)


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


def _welcome(sandbox: Sandbox, nodes: int, gpus: int) -> str:
    return f"""The sandbox is up: {nodes} nodes of {gpus} GPUs. In another terminal:

  export KUBECONFIG={shlex.quote(str(kubeconfig()))}
  export PATH={shlex.quote(str(tools().kubectl.parent))}:"$PATH"
  regang-sandbox break gpu-0 --fault black-hole
  kubectl get nodes

Logs are in {sandbox.folder}. Ctrl-C stops everything and deletes them."""


def _attend(sandbox: Sandbox) -> None:
    vital = [process for process in sandbox.supervisor.processes if process.running]
    while True:
        time.sleep(1)
        for process in vital:
            if not process.running:
                raise Trouble(f"{process.name} exited with {process.exit_code}:\n{process.tail()}")
