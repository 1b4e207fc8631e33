"""`regang doctor` checks the installation, and says how to fix it."""

import asyncio
import sys

import click

from regang.cli import installation, terminal
from regang.cli.checks import argo, controller, dns, plugin
from regang.cli.checks.results import Result, guarded
from regang.cli.target import Target, output_option, targeted
from regang.kube.client import Client


@click.command()
@click.option(
    "--service-account",
    "account",
    metavar="NAME",
    help="The one that workflows with gangs run as. Default: any that is fit.",
)
@output_option
@targeted("Check the gang plugin in this namespace. Default: wherever it is enabled.")
def doctor(target: Target, account: str | None, output: str | None) -> None:
    """It changes nothing. The exit code is 1 if a check fails."""
    results = target.run(lambda client: _examine(client, target.narrowed, account))
    if output:
        terminal.dump(results, output)
    else:
        rows = (("FAIL" if r.status == "fail" else r.status, r.check, r.detail) for r in results)
        terminal.table((), rows, ([f"mend: {r.mend}"] if r.mend else [] for r in results))
    if any(result.status == "fail" for result in results):
        sys.exit(1)


async def _examine(client: Client, namespace: str, account: str | None) -> list[Result]:
    installed = await installation.find(client)
    enabled: list[str] = []

    async def find_plugins() -> list[Result]:
        enabled.extend(await plugin.enabled_in(client, namespace))
        return [] if enabled else [plugin.not_enabled(namespace, installed)]

    about_plugin = await guarded("plugin", find_plugins())
    checks = [
        guarded("crds", controller.definitions(client)),
        guarded("leader", controller.leader(client, installed)),
        guarded("webhook", controller.webhook(client, installed)),
        guarded("policy", controller.policy(client)),
        guarded("argo", argo.argo(client, enabled, installed)),
    ]
    if enabled:
        checks.append(guarded("dns", dns.dns(client)))
    for each in enabled:
        checks.append(guarded(f"plugin/{each}", plugin.plugin(client, each, installed)))
        checks.append(guarded(f"agent/{each}", plugin.agent(client, each, account)))
    return [result for found in await asyncio.gather(*checks) for result in found] + about_plugin
