"""Finds out where and how regang was installed, so that advice can name the right command."""

from dataclasses import dataclass

from regang.api import names, resources
from regang.kube.client import Client, ignore_status
from regang.kube.meta import Object, PartialStruct

_BINDINGS = resources.Resource(
    "rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "clusterrolebindings"
)


class _Subject(PartialStruct):
    """A subject of a ClusterRoleBinding."""

    namespace: str = ""


class _Binding(Object):
    """The controller's ClusterRoleBinding."""

    subjects: tuple[_Subject, ...] = ()


@dataclass(frozen=True)
class Installation:
    """Where regang is installed, and whether Helm installed it."""

    namespace: str = names.NAMESPACE
    release: str | None = None
    """Helm's name for it."""
    absent: bool = False
    assumed: bool = False
    """The caller may not read the installation, so these are the defaults."""

    @property
    def restore(self) -> str:
        """Returns advice on how to bring back an object of the installation."""
        if self.absent:
            return "install regang, as docs/install.md says"
        if self.release:
            return f"helm upgrade {self.release} manifests/chart -n {self.namespace} --reuse-values"
        return "kubectl apply --server-side -f manifests/install.yaml"

    def restore_plugin(self, namespace: str) -> str:
        if self.release or self.absent:
            return self.restore
        return f"kubectl apply -n {namespace} -k manifests/plugin"

    def enable_plugin(self, namespace: str) -> str:
        if self.release:
            return f"add {namespace} to plugin.namespaces of the Helm release {self.release}"
        return self.restore_plugin(namespace)


async def find(client: Client) -> Installation:
    """Reads the installation from its ClusterRoleBinding, which needs no running controller."""
    with ignore_status(403):
        binding = await client.find(_BINDINGS.path("", names.CONTROLLER), _Binding)
        if binding is None:
            return Installation(absent=True)
        home = next((each.namespace for each in binding.subjects), "") or names.NAMESPACE
        return Installation(home, binding.metadata.annotations.get("meta.helm.sh/release-name"))
    return Installation(assumed=True)


async def namespace(client: Client) -> str | None:
    """Returns regang's namespace, or None if it is not the default and the caller cannot see it."""
    found = await find(client)
    if found.assumed:
        with ignore_status(403):
            if not await client.find(resources.NAMESPACES.path("", found.namespace), Object):
                return None
    return found.namespace
