"""Checks that a namespace's workflows can run the gang plugin."""

import json
import shlex

from regang.api import names, resources
from regang.cli.checks.results import Result, account_may
from regang.cli.installation import Installation
from regang.kube.client import Client
from regang.kube.meta import Object
from regang.kube.podspec import Named

_PLUGIN = "regang-executor-plugin"
_ACCOUNTS = resources.Resource("v1", "ServiceAccount", "serviceaccounts")
_TOKEN_NAME = "workflows.argoproj.io/service-account-token.name"
_TOKEN_TYPE = "kubernetes.io/service-account-token"
_INVALID_SINCE = "kubernetes.io/legacy-token-invalid-since"
_AGENT_RIGHTS = {
    "workflowtasksets.argoproj.io": ("list", "watch"),
    "workflowtasksets.argoproj.io/status": ("patch",),
}


class _Account(Object):
    """A ServiceAccount."""

    secrets: tuple[Named, ...] = ()

    @property
    def token_secret(self) -> str:
        """Returns the name of the Secret that Argo would mount as this account's token."""
        if self.secrets:
            return self.secrets[0].name
        return self.metadata.annotations.get(_TOKEN_NAME) or self.default_token_secret

    @property
    def default_token_secret(self) -> str:
        return f"{self.metadata.name}.service-account-token"


class _Secret(Object):
    """A Secret that should hold a ServiceAccount's token."""

    type: str = ""


async def enabled_in(client: Client, namespace: str) -> list[str]:
    """Returns the namespaces that have the plugin's ConfigMap. An empty `namespace` means all."""
    named = {"fieldSelector": f"metadata.name={_PLUGIN}"}
    found = await client.list(resources.CONFIG_MAPS.path(namespace), Object, params=named)
    return [each.metadata.namespace for each in found]


def not_enabled(namespace: str, installed: Installation) -> Result:
    """Returns the result for a namespace, or a whole cluster, that lacks the plugin."""
    if namespace:
        detail = f"not enabled in {namespace}; only gangs in workflows need it"
        return Result("plugin", "warn", detail, installed.enable_plugin(namespace))
    return Result("plugin", "ok", "enabled in no namespace; only gangs in workflows need it")


async def plugin(client: Client, namespace: str, installed: Installation) -> list[Result]:
    """Checks the plugin's ServiceAccount, its token, and the rights that gangs need."""
    check, mend = f"plugin/{namespace}", installed.restore_plugin(namespace)
    account = await client.find(_ACCOUNTS.path(namespace, _PLUGIN), _Account)
    if account is None:
        detail = f"ServiceAccount {_PLUGIN} is missing, which breaks every agent pod there"
        return [Result(check, "fail", detail, mend)]
    if fault := await _token_fault(client, account, restore=mend):
        return [Result(check, "fail", *fault)]
    for who, resource in (
        (account.key, resources.GANGS.plural + "." + names.GROUP),
        ((installed.namespace, names.CONTROLLER), resources.PODS.plural),
    ):
        if not await account_may(client, who, namespace, "create", resource):
            return [Result(check, "fail", f"{'/'.join(who)} may not create {resource} there", mend)]
    return [Result(check, "ok", "ServiceAccount, token Secret and rights are in place")]


async def agent(client: Client, namespace: str, name: str | None) -> list[Result]:
    """Checks the ServiceAccount that Argo's agent runs as. With no `name`, any one will do."""
    check = f"agent/{namespace}"
    accounts = await client.list(_ACCOUNTS.path(namespace), _Account)
    wanted = [a for a in accounts if a.metadata.name == name or not (name or _is_plugins(a))]
    if not wanted:
        mend = f"kubectl -n {namespace} create serviceaccount {name or 'default'}"
        return [Result(check, "fail", f"ServiceAccount {name or 'default'} is missing", mend)]
    entitled = [account for account in wanted if await _may_be_agent(client, account)]
    if not entitled:
        who = name or "default"
        detail = f"{name or 'no ServiceAccount'} may {'not ' * bool(name)}serve WorkflowTaskSets"
        mend = (
            f"kubectl -n {namespace} create role argo-agent-{who} --verb=list,watch,patch "
            f"--resource={','.join(_AGENT_RIGHTS)} && kubectl -n {namespace} create rolebinding "
            f"argo-agent-{who} --role=argo-agent-{who} --serviceaccount={namespace}:{who}"
        )
        return [Result(check, "fail", detail, mend)]
    faults = {account.metadata.name: await _token_fault(client, account) for account in entitled}
    ready = [account for account, fault in faults.items() if fault is None]
    if not ready and (first := faults[entitled[0].metadata.name]):
        return [Result(check, "fail", *first)]
    return [Result(check, "ok", f"workflows can use the plugin as: {', '.join(ready)}")]


def _is_plugins(account: _Account) -> bool:
    return account.metadata.name.endswith("-executor-plugin")


async def _may_be_agent(client: Client, account: _Account) -> bool:
    for resource, verbs in _AGENT_RIGHTS.items():
        for verb in verbs:
            if not await account_may(client, account.key, account.key[0], verb, resource):
                return False
    return True


async def _token_fault(
    client: Client, account: _Account, restore: str | None = None
) -> tuple[str, str] | None:
    """Says what is wrong with the Secret that Argo mounts as the token, and how to mend it."""
    namespace, name = account.metadata.namespace, account.token_secret
    secret = await client.find(resources.SECRETS.path(namespace, name), _Secret)
    if secret is None:
        detail = f"Secret {name} is missing, so agent pods stay Pending"
        return detail, restore or _write_token(account, name, "create")
    if secret.type != _TOKEN_TYPE:
        detail = f"Argo would mount Secret {name} as the token, but its type is {secret.type}"
        return detail, _list_token_first(account)
    if _INVALID_SINCE in secret.metadata.labels:
        detail = f"Kubernetes has invalidated the token in Secret {name}, which went unused"
        return detail, f"kubectl -n {namespace} label secret {name} {_INVALID_SINCE}-"
    return None


def _list_token_first(account: _Account) -> str:
    token = account.default_token_secret
    # A Secret's type cannot be changed.
    verb = "replace --force" if account.token_secret == token else "apply"
    listed = dict.fromkeys([token, *(each.name for each in account.secrets)])
    patch = shlex.quote(json.dumps({"secrets": [{"name": name} for name in listed]}))
    namespace, name = account.key
    return (
        f"{_write_token(account, token, verb)} && "
        f"kubectl -n {namespace} patch serviceaccount {name} --type=merge -p {patch}"
    )


def _write_token(account: _Account, name: str, verb: str) -> str:
    annotations = {"kubernetes.io/service-account.name": account.metadata.name}
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "type": _TOKEN_TYPE,
        "metadata": {"name": name, "annotations": annotations},
    }
    quoted = shlex.quote(json.dumps(secret))
    return f"echo {quoted} | kubectl -n {account.metadata.namespace} {verb} -f -"
