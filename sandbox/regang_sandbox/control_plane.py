"""etcd, kube-apiserver, kube-controller-manager and kube-scheduler, on loopback."""

import secrets
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import httpx

from regang_sandbox.api import Api
from regang_sandbox.credentials import Credentials
from regang_sandbox.processes import LOOPBACK, Supervisor, free_port
from regang_sandbox.tools import tools

# etcd wants host:port even for a Unix socket, and takes the whole of it as the file's name.
_ETCD_SOCKET = "etcd:1"
_ETCD_PEER = "unix://etcd:2"
_NO_RATE_LIMIT = ("--kube-api-qps=100000", "--kube-api-burst=100000")


class ControlPlane:
    def __init__(self, supervisor: Supervisor, apiserver_flags: Sequence[str] = ()) -> None:
        programs = tools()
        self.credentials = credentials = Credentials(supervisor.folder)
        self.port = free_port()
        self.server = f"https://{LOOPBACK}:{self.port}"
        self.kubeconfig = self._static_user("admin", "system:masters")
        self.api = Api(self.kubeconfig)
        self.etcd = supervisor.process(
            "etcd",
            [
                programs.etcd,
                "--data-dir=etcd-data",
                f"--listen-client-urls=unix://{_ETCD_SOCKET}",
                f"--advertise-client-urls=unix://{_ETCD_SOCKET}",
                f"--listen-peer-urls={_ETCD_PEER}",
                f"--initial-advertise-peer-urls={_ETCD_PEER}",
                f"--initial-cluster=default={_ETCD_PEER}",
                "--quota-backend-bytes=8000000000",
                "--unsafe-no-fsync",
            ],
            env={"ETCD_UNSUPPORTED_ARCH": "arm64"},
        )
        self.apiserver = supervisor.process(
            "kube-apiserver",
            [
                programs.kube_apiserver,
                f"--etcd-servers=unix://{supervisor.folder / _ETCD_SOCKET}",
                f"--bind-address={LOOPBACK}",
                f"--advertise-address={LOOPBACK}",
                f"--secure-port={self.port}",
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=10.96.0.0/16",
                f"--tls-cert-file={credentials.certificate}",
                f"--tls-private-key-file={credentials.key}",
                f"--kubelet-client-certificate={credentials.certificate}",
                f"--kubelet-client-key={credentials.key}",
                "--kubelet-preferred-address-types=InternalIP",
                f"--token-auth-file={credentials.token_file}",
                "--service-account-issuer=https://kubernetes.default.svc",
                f"--service-account-key-file={credentials.key}",
                f"--service-account-signing-key-file={credentials.key}",
                "--authorization-mode=Node,RBAC",
                "--enable-admission-plugins=NodeRestriction",
                # New nodes are usable at once, with or without the controller manager.
                "--disable-admission-plugins=TaintNodesByCondition",
                # etcd 3.4 lacks the progress notifications that streamed lists need.
                "--feature-gates=WatchList=false",
                *apiserver_flags,
            ],
        )
        manager = self._static_user("system:kube-controller-manager", "system:masters")
        self.controller_manager = supervisor.process(
            "kube-controller-manager",
            [
                programs.kube_controller_manager,
                f"--kubeconfig={manager}",
                "--secure-port=0",
                "--leader-elect=false",
                f"--service-account-private-key-file={credentials.key}",
                f"--root-ca-file={credentials.certificate}",
                f"--flex-volume-plugin-dir={supervisor.folder / 'volume-plugins'}",
                # Simulated nodes send no heartbeats.
                "--node-monitor-grace-period=8760h",
                "--node-startup-grace-period=8760h",
                *_NO_RATE_LIMIT,
            ],
        )
        scheduler = self._static_user("system:kube-scheduler", "system:authenticated")
        self.scheduler = supervisor.process(
            "kube-scheduler",
            [
                programs.kube_scheduler,
                f"--kubeconfig={scheduler}",
                "--secure-port=0",
                "--leader-elect=false",
                *_NO_RATE_LIMIT,
            ],
        )

    def start(self) -> None:
        """Starts whichever of etcd and the API server is not running."""
        self.etcd.start()
        self.etcd.wait_for((self.etcd.log.parent / _ETCD_SOCKET).exists, "to listen")
        self.apiserver.start()
        self.apiserver.wait_for(self._ready, "to be ready")

    def create_namespace(self, name: str, labels: dict[str, str] | None = None) -> Api:
        """A namespace that takes pods at once, and a client for it."""
        metadata = {"name": name, "labels": labels or {}}
        self.api.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        api = self.api.within(name)
        api.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}})
        return api

    def token(self, namespace: str, account: str) -> str:
        path = self.api.path("ServiceAccount", account, namespace, "token")
        request = {"spec": {"expirationSeconds": 30 * 86400}}
        return str(self.api.request("POST", path, request).json()["status"]["token"])

    def kubeconfig_for(self, namespace: str, account: str) -> Path:
        """A kubeconfig with no more rights than this ServiceAccount has."""
        name, token = f"{account}-{secrets.token_hex(4)}", self.token(namespace, account)
        return self.credentials.kubeconfig(name, self.server, token, namespace)

    def kubectl(self, *arguments: str | Path, stdin: str = "") -> str:
        cache = f"--cache-dir={self.kubeconfig.with_name('kubectl-cache')}"
        command = [tools().kubectl, f"--kubeconfig={self.kubeconfig}", cache, *arguments]
        done = subprocess.run(list(map(str, command)), input=stdin, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"kubectl {' '.join(map(str, arguments))}: {done.stderr}")
        return done.stdout

    def _static_user(self, user: str, group: str) -> Path:
        token = self.credentials.add_user(user, group)
        return self.credentials.kubeconfig(user.removeprefix("system:"), self.server, token)

    def _ready(self) -> bool:
        with suppress(httpx.TransportError):
            return self.api.http.get("/readyz").is_success
        return False
