"""Checks that regang's controller is installed, alive and reachable."""

import asyncio
import time

import msgspec

from regang import webhook_probe
from regang.api import names, resources
from regang.cli.checks.results import Result
from regang.cli.installation import Installation
from regang.kube.client import Client
from regang.kube.leases import Lease
from regang.kube.meta import Condition, Object, PartialStruct, epoch

# Longer than a live leader takes to renew its Lease.
_RENEWAL = 5.0


class _Entry(PartialStruct):
    """One webhook in the configuration."""

    name: str = ""
    failure_policy: str = ""


class Webhooks(Object):
    """regang's MutatingWebhookConfiguration."""

    webhooks: tuple[_Entry, ...] = ()


class _Mode(PartialStruct):
    """A policy's spec, of which only the mode is read."""

    mode: str = "Enforce"


class _PolicyStatus(PartialStruct):
    """A policy's status."""

    conditions: tuple[Condition, ...] = ()
    in_force: _Mode | None = None


class _Policy(Object):
    """The ClusterRetryPolicy, read loosely so that an invalid one can be reported."""

    spec: _Mode = msgspec.field(default_factory=_Mode)
    status: _PolicyStatus = msgspec.field(default_factory=_PolicyStatus)

    @property
    def mode(self) -> str:
        return (self.status.in_force or self.spec).mode


class _Discovery(PartialStruct):
    """The resources that an API version serves."""

    resources: list[dict[str, object]] = []


async def definitions(client: Client) -> list[Result]:
    """Checks that regang's CRDs are served."""
    served = await client.find(f"/apis/{names.API_VERSION}", _Discovery)
    mend = "kubectl apply --server-side -f manifests/chart/crds/"
    if served is None:
        return [Result("crds", "fail", f"{names.API_VERSION} is not served", mend)]
    # Helm installs no CRD that is new in an upgrade.
    if all(each["name"] != resources.INCIDENTS.plural for each in served.resources):
        return [Result("crds", "fail", "no failure is recorded: Incident is not served", mend)]
    return [Result("crds", "ok", f"{names.API_VERSION} is served")]


async def leader(client: Client, installed: Installation) -> list[Result]:
    """Checks that a replica holds the Lease and keeps renewing it."""
    namespace = installed.namespace
    path = resources.LEASES.path(namespace, names.LEASE)
    lease = await client.find(path, Lease)
    if lease is None or not lease.spec.holder_identity:
        detail = f"no replica holds the Lease in namespace {namespace}"
        return [Result("leader", "fail", detail, _look_at(installed))]
    holder, renewed = lease.spec.holder_identity, lease.spec.renew_time
    if renewed is None or abs(time.time() - epoch(renewed)) > _RENEWAL:
        # Our clock may be the one that is wrong.
        await asyncio.sleep(_RENEWAL)
        if (await client.find(path, Lease) or lease).spec.renew_time == renewed:
            detail = f"{holder} has not renewed the Lease since {renewed}"
            return [Result("leader", "fail", detail, _look_at(installed))]
    return [Result("leader", "ok", holder)]


async def webhook(client: Client, installed: Installation) -> list[Result]:
    """Checks that the webhooks are registered, and that the API server can reach them."""
    namespace, path = installed.namespace, resources.WEBHOOK_CONFIGURATIONS.path("", names.WEBHOOKS)
    configuration = await client.find(path, Webhooks)
    if configuration is None:
        detail = "the webhook configuration does not exist"
        return [Result("webhook", "fail", detail, installed.restore)]
    if not configuration.webhooks:
        detail = "no controller has registered its webhooks"
        return [Result("webhook", "fail", detail, _look_at(installed))]
    if not await webhook_probe.reaches_webhook(client, namespace):
        mend = (
            f"kubectl -n {namespace} get pods; if they are ready, let the control plane reach "
            "their webhook port (10250 by default) through firewalls and NetworkPolicies"
        )
        return [Result("webhook", "fail", "the API server cannot reach the controller", mend)]
    armed = any(entry.failure_policy == "Fail" for entry in configuration.webhooks)
    detail = "reachable from the API server" + (", and armed" if armed else "")
    return [Result("webhook", "ok", detail)]


async def policy(client: Client) -> list[Result]:
    """Checks that the policy, if there is one, has been accepted."""
    stored = await client.find(resources.POLICIES.path("", names.POLICY), _Policy)
    if stored is None:
        return [Result("policy", "ok", "none, so the defaults apply: mode Enforce")]
    for condition in stored.status.conditions:
        if condition.type == "Accepted" and condition.status == "False":
            mend = f"kubectl edit clusterretrypolicy {names.POLICY}"
            return [Result("policy", "fail", condition.message, mend)]
    changes = ": failures are recorded, and none is retried" if stored.mode == "Observe" else ""
    return [Result("policy", "ok", f"mode {stored.mode}{changes}")]


def _look_at(installed: Installation) -> str:
    if installed.absent:
        return installed.restore
    namespace = installed.namespace
    return (
        f"start the controller; `kubectl -n {namespace} describe pods` and "
        f"`kubectl -n {namespace} logs deploy/{names.CONTROLLER}` say what stops it"
    )
