"""Checks that Argo is installed, is of a supported release, and is ready for plugins."""

import re

import msgspec

from regang.api import resources
from regang.cli.checks.results import Result, account_may, guarded
from regang.cli.installation import Installation
from regang.kube.client import Client
from regang.kube.meta import Object, PartialStruct
from regang.kube.podspec import Named

OLDEST, NEWEST = (3, 5), (4, 1)

_PROGRAM = re.compile(r"(^|/)(argo-)?workflow-controller($|[:@])")
_RELEASE = re.compile(r":v?(\d{1,4})\.(\d{1,4})\.\d+")
_SWITCH = "ARGO_EXECUTOR_PLUGINS"
# What Go's strconv.ParseBool takes for true.
_TRUE = ("1", "t", "T", "true", "True", "TRUE")


class _Variable(PartialStruct):
    """An environment variable of Argo's controller."""

    name: str = ""
    value: str = ""
    value_from: PartialStruct | None = None


class _Container(PartialStruct):
    """A container that may be Argo's controller."""

    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()
    env_from: tuple[PartialStruct, ...] = ()


class _PodSpec(PartialStruct):
    """The spec of a Deployment's pods."""

    service_account_name: str = "default"
    containers: tuple[_Container, ...] = ()


class _Template(PartialStruct):
    """A Deployment's pod template."""

    spec: _PodSpec = msgspec.field(default_factory=_PodSpec)


class _Spec(PartialStruct):
    """A Deployment's spec."""

    template: _Template = msgspec.field(default_factory=_Template)


class _Deployment(Object):
    """A Deployment that may run Argo's controller."""

    spec: _Spec = msgspec.field(default_factory=_Spec)


class _Served(PartialStruct):
    """The resources that an API group serves."""

    resources: tuple[Named, ...] = ()


async def argo(
    client: Client, plugin_namespaces: list[str], installed: Installation
) -> list[Result]:
    """Checks each of Argo's controllers. Plugin support is checked only if a namespace needs it."""
    served = await client.find(f"/apis/{resources.WORKFLOWS.api_version}", _Served)
    # Argo CD and Argo Events share the group.
    if served is None or Named(resources.WORKFLOWS.plural) not in served.resources:
        mend = "install Argo Workflows, unless you want only the gang scheduler"
        return [Result("argo", "warn", "Argo Workflows is not installed", mend)]
    controllers = [
        (deployment, container)
        for deployment in await client.list(resources.DEPLOYMENTS.path(), _Deployment)
        for container in filter(_is_controller, deployment.spec.template.spec.containers)
    ]
    # The chart's values name one account, so setting them for one Argo would cut off another.
    by_values = installed if installed.release and len(controllers) == 1 else None
    results = []
    for deployment, container in controllers:
        results.append(_version(deployment, container))
        if plugin_namespaces:
            results.append(_switch(deployment, container))
            rights = _task_sets(client, deployment, plugin_namespaces[0], by_values)
            results += await guarded("argo-rbac", rights)
    mend = f"see for yourself that it is {_supported()} and, for gangs, has {_SWITCH}=true"
    return results or [Result("argo", "warn", "found no Deployment of Argo's controller", mend)]


def _is_controller(container: _Container) -> bool:
    return any(_PROGRAM.search(name) for name in (container.image, *container.command[:1]))


def _version(deployment: _Deployment, container: _Container) -> Result:
    detail = f"{'/'.join(deployment.key)} runs {container.image}"
    release = _RELEASE.search(container.image)
    if release is None:
        return Result("argo-version", "warn", detail, f"see for yourself that it is {_supported()}")
    minor = (int(release[1]), int(release[2]))
    if minor < OLDEST:
        return Result("argo-version", "fail", detail, f"upgrade Argo to {_supported()}")
    if minor > NEWEST:
        mend = f"regang knows {_supported()}: try it in Observe mode first"
        return Result("argo-version", "warn", detail, mend)
    return Result("argo-version", "ok", detail)


def _switch(deployment: _Deployment, container: _Container) -> Result:
    namespace, name = deployment.key
    words = (word.partition("=") for word in container.command + container.args)
    flags = [value or "true" for flag, _, value in words if flag == "--executor-plugins"]
    variables = [each for each in container.env if each.name == _SWITCH]
    stated = [each.value for each in variables if not each.value_from] + flags
    if stated and stated[-1] in _TRUE:
        return Result("argo-plugins", "ok", "executor plugins are on")
    mend = f"kubectl -n {namespace} set env deploy/{name} {_SWITCH}=true"
    if "helm.sh/chart" in deployment.metadata.labels:
        mend += "  # to keep it, add it to controller.extraEnv in Argo's Helm values"
    if not stated and (variables or container.env_from):
        return Result("argo-plugins", "warn", f"cannot tell whether {_SWITCH} is set", mend)
    mend += ", and remove its flag --executor-plugins" if flags else ""
    return Result("argo-plugins", "fail", "executor plugins are off", mend)


async def _task_sets(
    client: Client, deployment: _Deployment, namespace: str, by_values: Installation | None
) -> list[Result]:
    account = (deployment.metadata.namespace, deployment.spec.template.spec.service_account_name)
    resource = "workflowtasksets.argoproj.io/status"
    if await account_may(client, account, namespace, "patch", resource):
        return [Result("argo-rbac", "ok", "Argo may clear finished plugin tasks")]
    if by_values:
        values = "argo.namespace={},argo.serviceAccount={}".format(*account)
        mend = f"{by_values.restore} --set-string {values}"
    else:
        mend = (
            f"kubectl create clusterrole argo-tasksets --verb=patch --resource={resource} && "
            "kubectl create clusterrolebinding argo-tasksets --clusterrole=argo-tasksets "
            f"--serviceaccount={':'.join(account)}"
        )
    return [Result("argo-rbac", "fail", f"{'/'.join(account)} may not patch {resource}", mend)]


def _supported() -> str:
    return "{}.{} to {}.{}".format(*OLDEST, *NEWEST)
