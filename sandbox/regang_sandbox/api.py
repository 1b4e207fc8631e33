"""A small synchronous Kubernetes client that speaks in dicts."""

import base64
import copy
import json
import ssl
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import httpx
import yaml

from regang_sandbox.waiting import until

Object = dict[str, Any]
Objects = list[Object]
_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
}
_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status
        self.message = message


@dataclass(frozen=True)
class _Resource:
    prefix: str
    plural: str
    namespaced: bool


def read_documents(text: str) -> Objects:
    return [document for document in yaml.load_all(text, yaml.CSafeLoader) if document]


class Api:
    """`kind` is a Kind or a plural, with its group if ambiguous: Pod, pods, PodGroup.volcano.sh.

    Calls go to `self.namespace`, unless the object or a `namespace=` argument names another.
    """

    def __init__(self, kubeconfig: Path, namespace: str = "default") -> None:
        config = yaml.safe_load(kubeconfig.read_text())
        cluster = config["clusters"][0]["cluster"]
        self.kubeconfig = kubeconfig
        self.namespace = namespace
        self.server: str = cluster["server"]
        self.token: str = config["users"][0]["user"]["token"]
        authority = base64.b64decode(cluster["certificate-authority-data"]).decode()
        self.tls = ssl.create_default_context(cadata=authority)
        self.http = httpx.Client(
            base_url=self.server,
            headers={"Authorization": f"Bearer {self.token}"},
            verify=self.tls,
            timeout=70,
            trust_env=False,
        )
        self._resources: dict[str, _Resource] = {}
        self._headers: dict[str, str | list[str]] = {}

    def within(self, namespace: str) -> Self:
        other = copy.copy(self)
        other.namespace = namespace
        return other

    def as_user(self, user: str, *groups: str) -> Self:
        other = copy.copy(self)
        other._headers = {"Impersonate-User": user, "Impersonate-Group": list(groups)}
        return other

    def as_node(self, name: str) -> Self:
        return self.as_user(f"system:node:{name}", "system:nodes")

    def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        media: str = "application/json",
        **query: Any,
    ) -> httpx.Response:
        headers = [("Content-Type", media)]
        for header, values in self._headers.items():
            headers += [(header, v) for v in ([values] if isinstance(values, str) else values)]
        content = None if body is None else json.dumps(body)
        params = {key: value for key, value in query.items() if value}
        response = self.http.request(method, path, content=content, headers=headers, params=params)
        if response.is_error:
            message = response.text
            with suppress(ValueError, KeyError):
                message = response.json()["message"]
            raise ApiError(response.status_code, f"{method} {path}: {message}")
        return response

    def path(self, kind: str, name: str = "", namespace: str | None = None, sub: str = "") -> str:
        """An empty `namespace` means all of them."""
        resource = self._resource(kind)
        namespace = self.namespace if namespace is None else namespace
        scope = f"namespaces/{namespace}" if resource.namespaced and namespace else ""
        return "/".join(filter(None, (resource.prefix, scope, resource.plural, name, sub)))

    def create(self, obj: Object, **query: Any) -> Object:
        return self._object("POST", self._path_of(obj, named=False), obj, **query)

    def apply(self, obj: Object) -> Object:
        """Server-side apply. A CustomResourceDefinition is served by the time this returns."""
        path, media = self._path_of(obj), "application/apply-patch+yaml"
        applied = self._object("PATCH", path, obj, media, fieldManager="sandbox", force="true")
        if obj["kind"] == "CustomResourceDefinition":
            name = obj["metadata"]["name"]
            until(lambda: self.serves(name), f"{name} to be served")
        return applied

    def get(self, kind: str, name: str, namespace: str | None = None) -> Object:
        return self._object("GET", self.path(kind, name, namespace))

    def find(self, kind: str, name: str, namespace: str | None = None) -> Object | None:
        """As `get`, but None for an object that does not exist."""
        try:
            return self.get(kind, name, namespace)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def list(
        self, kind: str, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> Objects:
        path = self.path(kind, namespace=namespace)
        listed = self._object("GET", path, labelSelector=labels, fieldSelector=fields)
        types = {"apiVersion": listed["apiVersion"], "kind": listed["kind"].removesuffix("List")}
        return [types | item for item in listed["items"]]

    def patch(
        self,
        kind: str,
        name: str,
        patch: Object | Sequence[Object],
        namespace: str | None = None,
        *,
        sub: str = "",
        style: Literal["merge", "strategic", "json"] = "merge",
    ) -> Object:
        path = self.path(kind, name, namespace, sub)
        return self._object("PATCH", path, patch, _PATCH_TYPES[style])

    def delete(
        self, kind: str, name: str = "", namespace: str | None = None, *, grace: int | None = None
    ) -> None:
        """Deletes one object if it exists or, with no name, the whole collection."""
        options = {"gracePeriodSeconds": grace, "propagationPolicy": "Background"}
        try:
            self.request("DELETE", self.path(kind, name, namespace), options)
        except ApiError as error:
            if error.status != 404:
                raise

    def wait(
        self,
        kind: str,
        name: str,
        check: Callable[[Object], object] = bool,
        namespace: str | None = None,
        timeout: float = 90,
    ) -> Object:
        """The object, once it exists and passes `check`. A missing key counts as not yet."""
        last: Object | None = None

        def passes() -> Object | None:
            nonlocal last
            last = self.find(kind, name, namespace)
            with suppress(KeyError, IndexError):
                return last if last and check(last) else None
            return None

        try:
            return until(passes, f"{kind} {name}", timeout)
        except TimeoutError as error:
            seen = yaml.safe_dump(last.get("status")) if last else "It does not exist."
            error.add_note(seen)
            raise

    def bind(self, pod: str, node: str, namespace: str | None = None) -> None:
        binding = {"metadata": {"name": pod}, "target": {"name": node}}
        self.request("POST", self.path("Pod", pod, namespace, "binding"), binding)

    def evict(self, pod: str, namespace: str | None = None) -> None:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        self.request("POST", self.path("Pod", pod, namespace, "eviction"), eviction)

    def logs(self, pod: str, container: str = "", namespace: str | None = None) -> str:
        path = self.path("Pod", pod, namespace, "log")
        return self.request("GET", path, container=container).text

    def serves(self, kind: str) -> bool:
        if kind not in self._resources:
            self._discover()
        return kind in self._resources

    def _object(self, *arguments: Any, **query: Any) -> Object:
        result: Object = self.request(*arguments, **query).json()
        return result

    def _path_of(self, obj: Object, named: bool = True) -> str:
        metadata = obj["metadata"]
        kind = f"{obj['apiVersion']}/{obj['kind']}"
        return self.path(kind, metadata["name"] if named else "", metadata.get("namespace"))

    def _resource(self, kind: str) -> _Resource:
        if not self.serves(kind):
            raise ApiError(404, f"the server has no resource {kind}")
        return self._resources[kind]

    def _discover(self) -> None:
        for root in ("/api", "/apis"):
            response = self.http.get(root, headers={"Accept": _DISCOVERY}).raise_for_status()
            for item in response.json()["items"]:
                group = item["metadata"].get("name", "")
                for served in item["versions"]:
                    version = f"{group}/{served['version']}".lstrip("/")
                    for entry in served.get("resources", ()):
                        kind, plural = entry["responseKind"]["kind"], entry["resource"]
                        found = _Resource(f"{root}/{version}", plural, entry["scope"] != "Cluster")
                        qualified = (f"{kind}.{group}", f"{plural}.{group}", f"{version}/{kind}")
                        for alias in (kind, plural, *qualified):
                            self._resources.setdefault(alias, found)
