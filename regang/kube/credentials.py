"""Where the API server is and who we are, from a kubeconfig or the pod's service account."""

import os
import ssl
from dataclasses import dataclass
from typing import Any

import yaml
from kubernetes import config
from kubernetes.client import Configuration


class CredentialsError(Exception):
    pass


@dataclass(frozen=True)
class Credentials:
    server: str
    tls: ssl.SSLContext
    tls_server_name: str | None
    proxy: str | None
    namespace: str
    _configuration: Any

    def headers(self) -> dict[str, str]:
        """May block: it rereads a rotated token, or reruns an expired exec plugin."""
        token = self._configuration.get_api_key_with_prefix("BearerToken")
        return {"Authorization": token} if token else {}


def load(kubeconfig: str | None = None, context: str | None = None) -> Credentials:
    """Looks where kubectl does: the given file, $KUBECONFIG, ~/.kube/config, then the pod."""
    found: Any = Configuration()
    namespace = "default"
    files = kubeconfig or os.environ.get("KUBECONFIG")
    try:
        if files or context or "KUBERNETES_SERVICE_HOST" not in os.environ:
            config.load_kube_config(files, context, found, persist_config=False)
            contexts, current = config.list_kube_config_contexts(files)
            chosen = next((each for each in contexts if each["name"] == context), current)
            namespace = chosen["context"].get("namespace", namespace)
        else:
            config.load_incluster_config(found)
        tls = ssl.create_default_context(cafile=found.ssl_ca_cert)
        if found.cert_file:
            tls.load_cert_chain(found.cert_file, found.key_file)
    except (config.ConfigException, OSError, yaml.YAMLError, TypeError, ValueError) as error:
        detail = " ".join(str(error).split())
        raise CredentialsError(f"cannot load {files or 'a kubeconfig'}: {detail}") from error
    # Python 3.13 refuses the CAs of many older clusters, which Go accepts.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not found.verify_ssl:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    return Credentials(
        found.host.rstrip("/"), tls, found.tls_server_name, found.proxy, namespace, found
    )
