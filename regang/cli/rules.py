"""`regang rules` lists the built-in rules that give verdicts."""

import click

from regang.cli import terminal
from regang.verdict.rules import RULES
from regang.verdict.rules.rule import Blame


@click.command()
@click.option("-o", "--output", type=click.Choice(["json", "yaml", "markdown"]))
def rules(output: str | None) -> None:
    """The first that matches decides. A ClusterRetryPolicy's own rules come before them."""
    rows = [(rule.name, _cause(rule.blame), _node(rule.blame), rule.when) for rule in RULES]
    if output == "markdown":
        click.echo("| Rule | Cause | Node at fault | When |\n|---|---|---|---|")
        for name, *rest in rows:
            click.echo(f"| `{name}` | {' | '.join(rest)} |")
    elif output:
        listed = [
            {
                "rule": rule.name,
                "cause": rule.blame.cause,
                "unclear": rule.blame is Blame.UNCLEAR,
                "nodeAtFault": rule.blame.node_at_fault,
                "evidence": rule.blame.evidence,
                "when": rule.when,
            }
            for rule in RULES
        ]
        terminal.dump(listed, output)
    else:
        terminal.table(("RULE", "CAUSE", "NODE-AT-FAULT", "WHEN"), rows)


def _cause(blame: Blame) -> str:
    return "user, unclear" if blame is Blame.UNCLEAR else blame.cause


def _node(blame: Blame) -> str:
    strikes = {Blame.NODE: "yes", Blame.NODE_IF_CONFIRMED: "yes, unconfirmed"}
    return strikes.get(blame, "yes, no strike" if blame.node_at_fault else "no")
