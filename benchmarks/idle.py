"""Measures what the controller costs while it watches gangs for stalls, and keeps reservations."""

import time
from collections import Counter

import click

from benchmarks.scheduler.arena import cpu_seconds
from benchmarks.scheduler.footprint import writes_by_resource
from regang.api import names
from regang_sandbox.sandbox import Sandbox
from regang_sandbox.waiting import until
from tests.gangs.scenes import gang, template
from tests.gangs.staging import Stage

_MEMBERS = 2
# Two rounds of the checks for stalls, and three renewals of each reservation's deadline.
_SECONDS = 120


def _fill(stage: Stage, gangs: int, holds: int) -> None:
    """Starts gangs on nodes of their own, and has one more wait for each of the first `holds`."""
    for number in range(gangs):
        own = {"pool": str(number)}
        stage.nodes.add(*(f"gpu-{number}-{each}" for each in range(_MEMBERS)), gpus=1, labels=own)
        members = template("echo step; sleep infinity", nodeSelector=own)
        stage.api.create(gang(f"runs-{number}", _MEMBERS, template=members, stallTimeout="10m"))
    stage.pods.running(gangs * _MEMBERS, names.GANG)
    for number in range(holds):
        members = template(nodeSelector={"pool": str(number)})
        stage.api.create(gang(f"waits-{number}", _MEMBERS, template=members))
    ours = stage.api.within(names.NAMESPACE)
    until(lambda: len(ours.list("Job", labels=names.RESERVATION)) == holds, "the reservations")


@click.command(help=__doc__)
@click.option("--gangs", default=200, show_default=True)
@click.option("--holds", default=20, show_default=True)
def main(gangs: int, holds: int) -> None:
    with Sandbox() as sandbox:
        sandbox.start_kubernetes()
        sandbox.regang.start()
        sandbox.regang.wait_armed()
        stage, (replica,) = Stage(sandbox), sandbox.regang.replicas
        stage.add_namespace(stage.namespace)
        stage.enable_plugin()
        _fill(stage, gangs, holds)
        time.sleep(10)
        before, cpu = writes_by_resource(sandbox.api), cpu_seconds(replica)
        time.sleep(_SECONDS)
        cpu = cpu_seconds(replica) - cpu
        writes: Counter[str] = writes_by_resource(sandbox.api) - before
    click.echo(f"{100 * cpu / _SECONDS:.1f}% of a core over {_SECONDS} s")
    click.echo(f"Writes by every client, other than of Leases: {dict(writes)}")


if __name__ == "__main__":
    main()
