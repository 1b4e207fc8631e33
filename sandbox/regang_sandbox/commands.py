"""The verbs of `regang-sandbox`."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import get_args

import click
from rich.console import Console

from regang_sandbox import session
from regang_sandbox.api import Api, ApiError
from regang_sandbox.nodes import fleet
from regang_sandbox.nodes.faults import ALLOCATABLE_LAG, NODE_MONITOR_LAG, SIMULATED, Fault, Kind
from regang_sandbox.tools import KUBERNETES_RELEASES, KUBERNETES_VARIABLE, Unavailable

_FAULTS = [kind for kind in get_args(Kind) if kind != "none"]
_MOST_REAL_NODES = 32


@click.group()
@click.option(
    "--kubernetes",
    type=click.Choice(KUBERNETES_RELEASES),
    envvar=KUBERNETES_VARIABLE,
    show_envvar=True,
    help="The version of Kubernetes to start. Default: the newest.",
)
@click.pass_context
def sandbox(context: click.Context, kubernetes: str | None) -> None:
    """A local cluster: real Kubernetes, real Argo and regang, on simulated GPU nodes."""
    if kubernetes:
        os.environ[KUBERNETES_VARIABLE] = kubernetes
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    context.with_resource(_plain_errors())


@sandbox.command()
@click.option("--nodes", type=click.IntRange(1, 5000), help="[default: 6, or 4 with --real]")
@click.option("--gpus", type=click.IntRange(1), default=8, show_default=True, help="On each node.")
@click.option("--kueue", is_flag=True, help="Run Kueue too, with a LocalQueue named gpus.")
@click.option("--dra", is_flag=True, help="Hand out the GPUs through ResourceClaims.")
@click.option(
    "--run-seconds",
    type=click.IntRange(1, 10**9),
    help="How long a step runs if its command is not interpreted.  [default: 0.3]",
)
@click.option("--real", is_flag=True, help="Run real kubelets and containers. Needs root.")
def up(
    nodes: int | None, gpus: int, kueue: bool, dra: bool, run_seconds: int | None, real: bool
) -> None:
    """Run a sandbox until Ctrl-C."""
    if dra and gpus > 32:
        raise click.UsageError("with --dra, --gpus is 32 at most, which is all that a claim holds")
    if not real:
        console = Console(highlight=False)
        session.run(console, nodes or 6, gpus, with_kueue=kueue, dra=dra, run_seconds=run_seconds)
    elif kueue or dra or run_seconds:
        raise click.UsageError(
            "--kueue, --dra and --run-seconds need simulated nodes: leave out --real"
        )
    elif (nodes or 0) > _MOST_REAL_NODES:
        raise click.UsageError(f"with --real, --nodes is {_MOST_REAL_NODES} at most")
    else:
        from regang_sandbox.real.session import run

        run(Console(highlight=False), nodes or 4, gpus)


@sandbox.command()
@click.argument("name")
@click.argument("source", type=click.Path(exists=True, resolve_path=True, path_type=Path))
def load(name: str, source: Path) -> None:
    """Offer real nodes an image under NAME.

    SOURCE is a folder with a Dockerfile, or an archive that `docker save` wrote.
    """
    from regang_sandbox.real import images, registry

    target = registry.Registry(_running().resolve().parent)
    if not target.shelf.exists():
        raise click.ClickException("simulated nodes pull no images: use `regang-sandbox up --real`")
    store = images.store()
    target.add(name, store.build(source) if source.is_dir() else store.read(source))
    click.echo(f"{registry.full_name(name)}: loaded")


@sandbox.command()
def demo() -> None:
    """Show what regang changes, in four scenes."""
    from regang_sandbox.demo.show import show

    if not show(Console(highlight=False)):
        raise click.ClickException("a scene did not end as it should")


@sandbox.command("break")
@click.argument("node")
@click.option("--fault", type=click.Choice(_FAULTS), default="unhealthy", show_default=True)
@click.option(
    "--lag",
    type=click.FloatRange(0),
    help="Seconds until the node's status shows the fault.  "
    f"[default: {ALLOCATABLE_LAG:g}, or {NODE_MONITOR_LAG:g} for dead]",
)
def break_(node: str, fault: Kind, lag: float | None) -> None:
    """Give NODE a fault."""
    usual = NODE_MONITOR_LAG if fault == "dead" else ALLOCATABLE_LAG
    api = _connect(node)
    is_real = SIMULATED not in api.get("Node", node)["metadata"].get("annotations", {})
    if is_real and (fault == "shutdown" or lag is not None):
        raise click.UsageError("a real node takes its own time, and cannot shut down gracefully")
    Fault(fault, usual if lag is None else lag).inflict(api, node)
    click.echo(f"{node}: {fault}")


@sandbox.command()
@click.argument("node")
def heal(node: str) -> None:
    """End NODE's fault and uncordon it."""
    fleet.heal(_connect(node), node)
    click.echo(f"{node}: healed")


@sandbox.command()
@click.argument("node")
def drain(node: str) -> None:
    """Cordon NODE and evict its pods."""
    evicted = fleet.drain(_connect(node), node)
    click.echo(f"{node}: cordoned; evicted {', '.join(evicted) or 'nothing'}")


def _running() -> Path:
    """Returns the kubeconfig of the sandbox that is up."""
    if not session.kubeconfig().exists():
        raise click.ClickException("no sandbox is running: start one with `regang-sandbox up`")
    return session.kubeconfig()


def _connect(node: str) -> Api:
    """Always the sandbox, whichever cluster KUBECONFIG names."""
    api = Api(_running())
    known = [found["metadata"]["name"] for found in api.list("Node")]
    if node not in known:
        raise click.ClickException(f"no node {node!r}; the sandbox has {', '.join(known[:10])}")
    return api


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (Unavailable, ApiError, session.Trouble) as error:
        raise click.ClickException(str(error)) from error
