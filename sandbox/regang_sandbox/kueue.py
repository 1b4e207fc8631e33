"""Runs Kueue's real controller, with its integration for plain pods."""

import base64
import shutil
from functools import cached_property

import yaml

from regang_sandbox.api import ApiError, Object, read_documents
from regang_sandbox.control_plane import ControlPlane
from regang_sandbox.processes import LOOPBACK, Process, Supervisor, free_port
from regang_sandbox.tools import kueue_tools
from regang_sandbox.waiting import until

API_VERSION = "kueue.x-k8s.io/v1beta2"
_NAMESPACE = "kueue-system"
# Kueue would put its own authority into configurations that have its usual names. This name sorts
# before regang's, as those do, so the API server calls the webhooks in the usual order.
_WEBHOOKS = "kueue-sandbox"
_WEBHOOK_KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
_SERVED = ("pod", "workload", "clusterqueue", "resourceflavor", "cohort")
_KINDS = ("Workload", "LocalQueue", "ClusterQueue", "ResourceFlavor", "Topology")


class Kueue:
    """Kueue has webhooks only while it runs, so a stopped Kueue is in no pod's way."""

    def __init__(self, supervisor: Supervisor, control_plane: ControlPlane) -> None:
        self._supervisor = supervisor
        self._control_plane = control_plane
        self._api = control_plane.api
        self._config = supervisor.folder / "kueue.yaml"
        self._certificates = supervisor.folder / "kueue-certificates"
        self._port = free_port()
        self.installed = False

    def install(self) -> None:
        """Installs the CRDs. Raises Unavailable where Kueue cannot be built."""
        if self.installed:
            return
        for definition in _manifest("crds"):
            spec = definition["spec"]
            spec["versions"] = [each for each in spec["versions"] if each["storage"]]
            # Kueue starts only once it has patched this. With one version, nothing calls it.
            webhook = {"clientConfig": self._target("/convert"), "conversionReviewVersions": ["v1"]}
            spec["conversion"] = {"strategy": "Webhook", "webhook": webhook}
            self._api.apply(definition)
        api = self._control_plane.create_namespace(_NAMESPACE)
        secret = {"name": "kueue-webhook-server-cert"}
        api.apply({"apiVersion": "v1", "kind": "Secret", "metadata": secret})
        credentials = self._control_plane.credentials
        self._certificates.mkdir()
        shutil.copy(credentials.certificate, self._certificates / "tls.crt")
        shutil.copy(credentials.key, self._certificates / "tls.key")
        self.installed = True

    @cached_property
    def process(self) -> Process:
        self.install()
        flags = (f"--config={self._config}", f"--kubeconfig={self._control_plane.kubeconfig}")
        return self._supervisor.process("kueue", [kueue_tools().kueue, *flags])

    def start(self, config: Object | None = None) -> None:
        """Starts Kueue, or starts it again, with these fields added to its Configuration."""
        self.process.kill()
        self._config.write_text(yaml.safe_dump(self._configuration() | (config or {})))
        self.process.start()
        for configuration in _manifest("webhooks"):
            served = [w for w in configuration["webhooks"] if w["name"][1:-6] in _SERVED]
            for webhook in served:
                webhook["clientConfig"] = self._target(webhook["clientConfig"]["service"]["path"])
            self._api.apply(configuration | {"metadata": {"name": _WEBHOOKS}, "webhooks": served})
        self.process.wait_for(self._queues_pods, "to answer the API server")

    def stop(self) -> None:
        """Stops Kueue, and removes its webhooks and its objects."""
        for kind in _WEBHOOK_KINDS:
            self._api.delete(kind, _WEBHOOKS)
        # The API server goes on calling a webhook for a moment after its deletion.
        until(lambda: not self._queues_pods(), "the API server to forget Kueue")
        self.process.kill()
        for kind in _KINDS:
            for found in self._api.list(kind, ""):
                name, namespace = found["metadata"]["name"], found["metadata"].get("namespace")
                try:
                    self._api.patch(kind, name, {"metadata": {"finalizers": None}}, namespace)
                except ApiError as error:
                    if error.status != 404:
                        raise
                self._api.delete(kind, name, namespace)

    def add_queue(
        self,
        namespace: str,
        name: str,
        gpus: int,
        *,
        flavor: Object | None = None,
        spec: Object | None = None,
    ) -> None:
        """Adds a LocalQueue whose ClusterQueue has a quota of `gpus`, and ample CPU and memory.

        `flavor` is the ResourceFlavor's spec, and `spec` adds to the ClusterQueue's.
        """
        shared = f"{namespace}-{name}"
        quota = {"nvidia.com/gpu": gpus, "cpu": "100k", "memory": "100Pi"}
        quota |= {"ephemeral-storage": "100Pi"}
        resources = [{"name": each, "nominalQuota": amount} for each, amount in quota.items()]
        group = {
            "coveredResources": [*quota],
            "flavors": [{"name": shared, "resources": resources}],
        }
        cluster_queue = {"namespaceSelector": {}, "resourceGroups": [group]} | (spec or {})
        api = self._api.within(namespace)
        for kind, called, its_spec in (
            ("ResourceFlavor", shared, flavor or {}),
            ("ClusterQueue", shared, cluster_queue),
            ("LocalQueue", name, {"clusterQueue": shared}),
        ):
            metadata = {"name": called}
            api.apply(
                {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": its_spec}
            )
        api.wait("LocalQueue", name, lambda q: q["status"]["conditions"][0]["status"] == "True")

    def _configuration(self) -> Object:
        return {
            "apiVersion": "config.kueue.x-k8s.io/v1beta2",
            "kind": "Configuration",
            "namespace": _NAMESPACE,
            "integrations": {"frameworks": ["pod"]},
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"qps": 500, "burst": 1000},
            "webhook": {"host": LOOPBACK, "port": self._port, "certDir": str(self._certificates)},
            # These three servers would listen on every interface.
            "metrics": {"bindAddress": "0"},
            "health": {"healthProbeBindAddress": "0"},
            "featureGates": {"VisibilityOnDemand": False},
        }

    def _target(self, path: str) -> Object:
        authority = self._control_plane.credentials.certificate.read_bytes()
        url = f"https://{LOOPBACK}:{self._port}{path}"
        return {"url": url, "caBundle": base64.b64encode(authority).decode()}

    def _queues_pods(self) -> bool:
        metadata = {"name": "trial", "labels": {"kueue.x-k8s.io/queue-name": "trial"}}
        spec = {"containers": [{"name": "main", "image": "trial"}]}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        try:
            return "schedulingGates" in self._api.create(pod, dryRun="All")["spec"]
        except ApiError:
            return False


def _manifest(name: str) -> list[Object]:
    return read_documents((kueue_tools().manifests / f"{name}.yaml").read_text())
