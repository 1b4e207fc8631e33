"""regang as manifests/ installs it, with local processes in place of the Deployment's pods."""

import asyncio
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from regang_sandbox.api import Object, read_documents
from regang_sandbox.background import Background
from regang_sandbox.balancer import balance
from regang_sandbox.control_plane import ControlPlane
from regang_sandbox.processes import LOOPBACK, Process, Supervisor, free_port
from regang_sandbox.tools import manifests

NAMESPACE = "regang"
ACCOUNT = "regang-controller"
_WEBHOOKS = ("MutatingWebhookConfiguration", "regang")


class Replica(Process):
    """One controller process."""

    def __init__(self, owner: Supervisor, name: str, port: int, flags: Sequence[str]) -> None:
        self.port = port
        self.metrics_port = free_port()
        command = [sys.executable, "-m", "regang_controller", f"--namespace={NAMESPACE}"]
        command += [f"--host={LOOPBACK}", f"--port={port}", f"--metrics-port={self.metrics_port}"]
        super().__init__(owner, name, [*command, *flags], {})
        owner.processes.append(self)
        self._http = httpx.Client(
            base_url=f"http://{LOOPBACK}:{self.metrics_port}", trust_env=False
        )

    def ready(self) -> bool:
        with suppress(httpx.TransportError):
            return self._http.get("/readyz").is_success
        return False

    def metric(self, name: str, /, **labels: str) -> float:
        """The sum of the samples of that name which carry these labels."""
        families = text_string_to_metric_families(self._http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )


class Installation:
    def __init__(
        self, supervisor: Supervisor, control_plane: ControlPlane, background: Background
    ) -> None:
        self._supervisor = supervisor
        self._control_plane = control_plane
        self._background = background
        self._api = control_plane.api.within(NAMESPACE)
        self._port = free_port()
        self._balancer: asyncio.Server | None = None
        self._settings: object = None
        self.installed = False
        self.replicas: list[Replica] = []
        self.webhook_url = f"https://{LOOPBACK}:{self._port}"

    def install(self) -> None:
        """Applies install.yaml, with its Deployment scaled to zero."""
        if self.installed:
            return
        for obj in read_documents((manifests() / "install.yaml").read_text()):
            if obj["kind"] == "Deployment":
                obj["spec"]["replicas"] = 0
            self._api.apply(obj)
        self.installed = True

    def start(
        self,
        replicas: int = 1,
        *,
        flags: Sequence[str] = (),
        kubeconfigs: Sequence[Path] = (),
        wait: bool = True,
    ) -> None:
        """Starts the replicas that are not running; other settings than before replace them all.

        `kubeconfigs`, one for each replica, stand in for the ServiceAccount's direct connection.
        """
        self.install()
        if self._settings != (settings := (replicas, tuple(flags), tuple(kubeconfigs))):
            self._settings = settings
            direct = [self._control_plane.kubeconfig_for(NAMESPACE, ACCOUNT)] * replicas
            self._replace(kubeconfigs or direct, flags)
        for replica in self.replicas:
            replica.start()
        if wait:
            for replica in self.replicas:
                replica.wait_for(replica.ready, "to be ready")

    def wait_armed(self) -> None:
        self.replicas[0].wait_for(self.armed, "to arm its webhooks")

    def armed(self) -> bool:
        return any(entry["failurePolicy"] == "Fail" for entry in self._webhooks())

    def stop(self) -> None:
        """An outage: the replicas get SIGTERM, and the webhooks stay registered."""
        for replica in self.replicas:
            replica.stop()

    def kill(self) -> None:
        for replica in self.replicas:
            replica.kill()

    def disable(self) -> None:
        """Back to a stock cluster: no replica, no webhook entry and no Lease."""
        self.kill()
        if self.replicas:
            if self._webhooks():
                self._api.patch(*_WEBHOOKS, {"webhooks": None})
            self._api.delete("Lease")

    def undisturbed(self) -> bool:
        """Whether one replica runs with the default settings."""
        healthy = all(replica.running and not replica.frozen for replica in self.replicas)
        return healthy and self._settings == (1, (), ())

    def enable_plugin(self, namespace: str) -> None:
        self.install()
        self._control_plane.kubectl("apply", "-n", namespace, "-k", manifests() / "plugin")

    def _webhooks(self) -> list[Object]:
        return list((self._api.find(*_WEBHOOKS) or {}).get("webhooks", ()))

    def _replace(self, kubeconfigs: Sequence[Path], flags: Sequence[str]) -> None:
        self.stop()
        if self._balancer:
            self._background.call(self._balancer.close)
        alone = len(kubeconfigs) == 1
        self.replicas = [
            Replica(
                self._supervisor,
                f"regang-controller-{index}",
                self._port if alone else free_port(),
                [f"--kubeconfig={kubeconfig}", f"--webhook-url={self.webhook_url}", *flags],
            )
            for index, kubeconfig in enumerate(kubeconfigs)
        ]
        self._balancer = None
        if not alone:
            front = socket.create_server((LOOPBACK, self._port))
            self._balancer = self._background.run(balance(front, self._up))

    def _up(self) -> list[int]:
        return [replica.port for replica in self.replicas if replica.running and not replica.frozen]
