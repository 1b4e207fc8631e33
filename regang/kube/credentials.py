"""Where the API server is and who we are, from a kubeconfig or the pod's service account."""

import contextlib
import os
import ssl
from typing import Any

import yaml
from kubernetes import config
from kubernetes.client import Configuration


class CredentialsError(Exception):
    pass


class Credentials:
    def __init__(self, files: str | None, context: str | None) -> None:
        self._files = files
        self._context = context
        self._in_cluster = not (files or context) and "KUBERNETES_SERVICE_HOST" in os.environ
        self._found = found = self._read()
        self.server: str = found.host.rstrip("/")
        self.tls_server_name: str | None = found.tls_server_name
        self.proxy: str | None = found.proxy
        self.tls = _tls(found)
        self.namespace = "default"
        if not self._in_cluster:
            contexts, current = config.list_kube_config_contexts(files)
            chosen = next((each for each in contexts if each["name"] == context), current)
            self.namespace = chosen["context"].get("namespace", self.namespace)

    def headers(self, *, refused: bool = False) -> dict[str, str]:
        """May block: it rereads a rotated token, or reruns an expired exec plugin."""
        if refused:
            # The library rereads a kubeconfig's tokenFile never, and a pod's token once a minute.
            with contextlib.suppress(*_UNREADABLE):
                self._found = self._read()
        token = self._found.get_api_key_with_prefix("BearerToken")
        return {"Authorization": token} if token else {}

    def _read(self) -> Any:
        found = Configuration()
        if self._in_cluster:
            config.load_incluster_config(found)
        else:
            config.load_kube_config(self._files, self._context, found, persist_config=False)
        return found


_UNREADABLE = (config.ConfigException, OSError, yaml.YAMLError, TypeError, ValueError)


def load(kubeconfig: str | None = None, context: str | None = None) -> Credentials:
    """Takes the given file, else $KUBECONFIG, else the pod's account, else ~/.kube/config."""
    files = kubeconfig or os.environ.get("KUBECONFIG")
    try:
        return Credentials(files, context)
    except _UNREADABLE as error:
        detail = " ".join(str(error).split())
        raise CredentialsError(f"cannot load {files or 'a kubeconfig'}: {detail}") from error


def _tls(found: Any) -> ssl.SSLContext:
    tls = ssl.create_default_context(cafile=found.ssl_ca_cert)
    if found.cert_file:
        tls.load_cert_chain(found.cert_file, found.key_file)
    # Python 3.13 refuses the CAs of many older clusters, which Go accepts.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not found.verify_ssl:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    return tls
