"""Adds kubectl's flags to a command, and connects to the cluster that they name."""

import asyncio
import functools
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click
import msgspec

from regang.api import resources
from regang.cli.terminal import Failure
from regang.kube.errors import ApiError

if TYPE_CHECKING:
    from regang.kube.client import Client
    from regang.kube.credentials import Credentials

Verb = Callable[..., None]

output_option = click.option(
    "-o", "--output", type=click.Choice(["json", "yaml"]), help="Print data instead of a table."
)
file_option = click.option(
    "-f",
    "--filename",
    "filenames",
    multiple=True,
    metavar="FILE",
    help="Read pods from YAML or JSON instead of a cluster; - is standard input. Repeatable.",
)


@dataclass
class Target:
    """The cluster and the namespace that a command's flags select."""

    kubeconfig: str | None
    context: str | None
    asked_namespace: str | None
    all_namespaces: bool

    @functools.cached_property
    def credentials(self) -> Credentials:
        # Work on files needs neither this library nor aiohttp, which take 0.5 s to import.
        from regang.kube import credentials

        # It logs a failed exec plugin, then goes on without credentials; the 401 says more.
        logging.basicConfig(format="warning: %(message)s")
        try:
            return credentials.load(self.kubeconfig, self.context)
        except credentials.CredentialsError as error:
            raise Failure(str(error)) from error

    @property
    def namespace(self) -> str:
        """Returns the flag's namespace, or else the context's, as kubectl does. Empty means all."""
        return "" if self.all_namespaces else self.asked_namespace or self.credentials.namespace

    @property
    def narrowed(self) -> str:
        """Returns the namespace that -n gave, for verbs that default to the whole cluster."""
        return "" if self.all_namespaces else self.asked_namespace or ""

    def run[T](self, work: Callable[[Client], Awaitable[T]]) -> T:
        from regang.kube.client import Client, ignore_status

        async def connected() -> T:
            async with Client(self.credentials) as client:
                if self.narrowed:
                    # A list in a mistyped namespace is empty, which would read as good news.
                    with ignore_status(403):
                        await client.request("GET", resources.NAMESPACES.path("", self.narrowed))
                return await work(client)

        try:
            return asyncio.run(connected())
        except ApiError as error:
            hint = ": log in to the cluster again" if error.status == 401 else ""
            raise Failure(error.message + hint) from error
        except msgspec.DecodeError as error:
            server = self.credentials.server
            raise Failure(f"cannot read the answer of {server}: {error}") from error


def targeted(namespace_help: str | None = None) -> Callable[[Verb], Verb]:
    """Gives the verb a Target as its first argument. Without a help text, -n has no effect."""

    def decorate(verb: Verb) -> Verb:
        hidden = namespace_help is None

        @click.option("-n", "--namespace", metavar="NAME", help=namespace_help, hidden=hidden)
        @click.option(
            "-A", "--all-namespaces", is_flag=True, help="Every namespace.", hidden=hidden
        )
        @click.option("--context", metavar="NAME", help="The kubeconfig context to use.")
        @click.option("--kubeconfig", metavar="FILE", help="Default: as kubectl finds it.")
        @functools.wraps(verb)
        def with_target(
            kubeconfig: str | None,
            context: str | None,
            namespace: str | None,
            all_namespaces: bool,
            **arguments: Any,
        ) -> None:
            asked = None if hidden else namespace
            verb(Target(kubeconfig, context, asked, all_namespaces), **arguments)

        return with_target

    return decorate


def name_of(kind: str, *aliases: str) -> Callable[[click.Context, click.Parameter, Any], Any]:
    """Returns a click callback that takes `gpu-1`, or `node/gpu-1` as kubectl prints it."""

    def bare(value: str) -> str:
        prefix, _, name = value.rpartition("/")
        if prefix not in ("", kind, f"{kind}s", *aliases) or not name.strip("."):
            hint = "; a namespace goes after -n, and a file after -f" * (kind == "workflow")
            raise click.BadParameter(f"{value!r} is not the name of a {kind}{hint}")
        return name

    def callback(_context: click.Context, _parameter: click.Parameter, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(bare, value))
        return None if value is None else bare(value)

    return callback
