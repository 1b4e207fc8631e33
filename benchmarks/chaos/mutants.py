"""Shows that each check of the chaos run can fail, on a copy of the controller with a bug in it."""

import sys

import click

from benchmarks.chaos.mutations import MUTATIONS, Mutation
from benchmarks.chaos.run import Plan, Run
from regang_sandbox.sandbox import Sandbox

_PATIENCE = 25
_BY_NAME = {mutation.name: mutation for mutation in MUTATIONS}


def breaches(mutation: Mutation, *, mutate: bool) -> list[str]:
    plan = Plan(
        seconds=mutation.seconds,
        faults=mutation.faults,
        at_once=mutation.at_once,
        patience=_PATIENCE,
        until_broken=mutation.breaks,
        queued=mutation.queued,
    )
    with Sandbox() as sandbox:
        if mutate:
            # The replicas run there, and `python -m` looks in the working directory first.
            mutation.copy_to(sandbox.folder)
        return Run(sandbox, plan).play().broken[mutation.breaks]


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(_BY_NAME)))
@click.option("--control", is_flag=True, help="Make the same runs with no bug. None may fail.")
def main(names: tuple[str, ...], control: bool) -> None:
    surprises = 0
    for mutation in map(_BY_NAME.__getitem__, names or _BY_NAME):
        found = breaches(mutation, mutate=not control)
        surprises += bool(found) == control
        result = f"BROKEN by {found[0]}" if found else "kept"
        click.echo(f'{mutation.name}: "{mutation.breaks}" was {result}')
    sys.exit(bool(surprises))


main()
