"""The controller's flags, and what the chart tells it through its environment."""

import argparse
import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version

from regang.api import names


@dataclass(frozen=True)
class Image:
    """The controller's own image, which the default probe of a node runs."""

    name: str = f"regang:{version('regang')}"
    pull_secrets: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Holds the values of the controller's flags."""

    kubeconfig: str | None = None
    namespace: str = names.NAMESPACE
    host: str = "127.0.0.1"
    port: int = 10250
    metrics_port: int = 8080
    webhook_url: str | None = None
    argo_configmap: str = "argo/workflow-controller-configmap"
    scheduler_names: Sequence[str] = (names.SCHEDULER,)
    reserve_after: float = 10
    reserve_for: float = 1800
    half_bound_timeout: float = 60
    wedged_after: float = 180
    log_level: str = "info"
    image: Image = Image()


def parse(arguments: Sequence[str] | None = None) -> Settings:
    parser = argparse.ArgumentParser(
        prog="regang-controller",
        description="Reports infrastructure failures to Argo as Error, and schedules gangs.",
    )

    def flag(name: str, metavar: str, purpose: str, kind: type = str) -> None:
        default = getattr(Settings, name.replace("-", "_"))
        shown = "" if default is None else f" (default: {default})"
        parser.add_argument(
            f"--{name}", metavar=metavar, type=kind, default=default, help=purpose + shown
        )

    flag("kubeconfig", "FILE", "credentials to use in place of the pod's service account")
    flag("namespace", "NS", "the controller's own namespace")
    flag("host", "ADDRESS", "the address to listen on")
    flag("port", "PORT", "the webhooks' port", int)
    flag("metrics-port", "PORT", "the port of /metrics, /healthz and /readyz", int)
    flag("webhook-url", "URL", "outside the cluster: the base URL to register for the webhooks")
    flag("argo-configmap", "NS/NAME", "has no effect")
    flag("reserve-after", "SECONDS", "the wait after which a gang gets a reservation", float)
    flag("reserve-for", "SECONDS", "how long a reservation lasts", float)
    flag("half-bound-timeout", "SECONDS", "the time to complete a half-bound gang", float)
    flag("wedged-after", "SECONDS", "the wait before a pod that its node wedged is deleted", float)
    parser.add_argument(
        "--scheduler-name",
        dest="scheduler_names",
        metavar="NAME",
        action="append",
        default=[names.SCHEDULER],
        help="a further schedulerName to answer to; may be repeated",
    )
    parser.add_argument("--log-level", choices=["debug", "info", "warning"], default="info")
    parsed = parser.parse_args(arguments)
    if parsed.webhook_url and not parsed.webhook_url.startswith("https://"):
        parser.error("--webhook-url must start with https://")
    secrets = os.environ.get("REGANG_IMAGE_PULL_SECRETS", "").split()
    return Settings(
        **vars(parsed), image=Image(os.environ.get("REGANG_IMAGE", Image.name), secrets)
    )
