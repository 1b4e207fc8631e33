"""The entry point. It imports a verb only to run it, so that `--help` is instant."""

import gc
import importlib
import sys
from pathlib import Path
from typing import Any

import click

VERBS = {
    "audit": "Count the failures that were the infrastructure's. Needs nothing installed.",
    "report": "Say what failures have cost, and which nodes keep causing them.",
    "explain": "Say why a workflow's attempts failed, and what happened next.",
    "gangs": "List gangs, and what the waiting ones wait for.",
    "nodes": "List the nodes' health, or describe one node for a ticket.",
    "dashboard": "Serve a live page of the fleet on this machine.",
    "quarantine": "Keep new pods off a node, and autoscalers from deleting it.",
    "release": "Put a node back in use.",
    "rules": "List the built-in rules that give verdicts.",
    "doctor": "Check the installation, and say how to mend it.",
    "uninstall": "Remove the webhooks and taints, and hand retries back.",
}
_TAKE_A_VALUE = ("-n", "--namespace", "--context", "--kubeconfig", "-o", "--output")


class _Verbs(click.Group):
    """The group of subcommands, each of which is imported on demand."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in VERBS:
            return None
        command: click.Command = getattr(
            importlib.import_module(f"regang.cli.{cmd_name}"), cmd_name
        )
        command.help = f"{VERBS[cmd_name]}\n\n{command.callback.__doc__ or ''}"
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(VERBS.items()))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Moves the verb to the front, so that its flags may come before it, as with kubectl."""
        for index, word in enumerate(args):
            if word in ("-h", "--help", "--version"):
                break
            if not word.startswith("-") and (index == 0 or args[index - 1] not in _TAKE_A_VALUE):
                args = [word, *args[:index], *args[index + 1 :]]
                break
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError:
            raise
        except Exception as error:
            from regang.cli.terminal import Failure

            raise Failure(f"unexpected {type(error).__name__}: {error}") from error


@click.group(
    cls=_Verbs, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="regang", prog_name="regang")
def regang() -> None:
    """Makes Argo Workflows survive broken GPU nodes."""


def main() -> None:
    as_plugin = Path(sys.argv[0]).stem == "kubectl-regang"
    # The collector would walk a large cluster's objects again and again, and they hold no cycles.
    gc.set_threshold(200_000)
    regang(prog_name="kubectl regang" if as_plugin else "regang")
