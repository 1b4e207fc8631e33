"""Can a namespace's workflows run the gang plugin?"""

import json
import shlex

from regang.api import names
from regang.cli.checks.results import Result, account_may
from regang.cli.installation import Installation
from regang.kube import resources
from regang.kube.client import Client
from regang.kube.meta import Object
from regang.kube.podspec import Named

_PLUGIN = "regang-executor-plugin"
_ACCOUNTS = resources.Resource("v1", "ServiceAccount", "serviceaccounts")
_TOKEN_NAME = "workflows.argoproj.io/service-account-token.name"
_AGENT_RIGHTS = {
    "workflowtasksets.argoproj.io": ("list", "watch"),
    "workflowtasksets.argoproj.io/status": ("patch",),
}


class _Account(Object):
    secrets: tuple[Named, ...] = ()

    @property
    def token_secret(self) -> str:
        """Where Argo looks, in its order."""
        if self.secrets:
            return self.secrets[0].name
        named = self.metadata.annotations.get(_TOKEN_NAME)
        return named or f"{self.metadata.name}.service-account-token"


async def enabled_in(client: Client, namespace: str) -> list[str]:
    named = {"fieldSelector": f"metadata.name={_PLUGIN}"}
    found = await client.list(resources.CONFIG_MAPS.path(namespace), Object, params=named)
    return [each.metadata.namespace for each in found]


def not_enabled(namespace: str, installed: Installation) -> Result:
    if namespace:
        detail = f"not enabled in {namespace}; only gangs in workflows need it"
        return Result("plugin", "warn", detail, installed.enable_plugin(namespace))
    return Result("plugin", "ok", "enabled in no namespace; only gangs in workflows need it")


async def plugin(client: Client, namespace: str, installed: Installation) -> list[Result]:
    check, mend = f"plugin/{namespace}", installed.restore_plugin(namespace)
    account = await client.find(_ACCOUNTS.path(namespace, _PLUGIN), _Account)
    if account is None:
        detail = f"ServiceAccount {_PLUGIN} is missing, which breaks every agent pod there"
        return [Result(check, "fail", detail, mend)]
    if not await _has_token(client, account):
        detail = f"Secret {account.token_secret} is missing, so agent pods stay Pending"
        return [Result(check, "fail", detail, mend)]
    for who, resource in (
        (account.key, resources.GANGS.plural + "." + names.GROUP),
        ((installed.namespace, names.CONTROLLER), resources.PODS.plural),
    ):
        if not await account_may(client, who, namespace, "create", resource):
            return [Result(check, "fail", f"{'/'.join(who)} may not create {resource} there", mend)]
    return [Result(check, "ok", "ServiceAccount, token Secret and rights are in place")]


async def agent(client: Client, namespace: str, name: str | None) -> list[Result]:
    """Argo's agent runs as the workflow's ServiceAccount. With no `name`, any one will do."""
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
    ready = [account.metadata.name for account in entitled if await _has_token(client, account)]
    if not ready:
        detail = f"Secret {entitled[0].token_secret} is missing, so agent pods stay Pending"
        return [Result(check, "fail", detail, _create_token(entitled[0]))]
    return [Result(check, "ok", f"workflows can use the plugin as: {', '.join(ready)}")]


def _is_plugins(account: _Account) -> bool:
    return account.metadata.name.endswith("-executor-plugin")


async def _may_be_agent(client: Client, account: _Account) -> bool:
    for resource, verbs in _AGENT_RIGHTS.items():
        for verb in verbs:
            if not await account_may(client, account.key, account.key[0], verb, resource):
                return False
    return True


async def _has_token(client: Client, account: _Account) -> bool:
    path = resources.SECRETS.path(account.metadata.namespace, account.token_secret)
    return await client.find(path, Object) is not None


def _create_token(account: _Account) -> str:
    annotations = {"kubernetes.io/service-account.name": account.metadata.name}
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "kubernetes.io/service-account-token",
        "metadata": {"name": account.token_secret, "annotations": annotations},
    }
    quoted = shlex.quote(json.dumps(secret))
    return f"echo {quoted} | kubectl -n {account.metadata.namespace} create -f -"
