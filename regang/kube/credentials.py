"""Loads the API server's address and our identity, from a kubeconfig or a service account."""

import contextlib
import os
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import quote

from kubernetes import config
from kubernetes.client import Configuration
from kubernetes.config import incluster_config

from regang.kube import kubeconfig as kubeconfigs
from regang.kube import proxies

Headers = list[tuple[str, str]]

_UNREADABLE = (config.ConfigException, OSError, TypeError, ValueError)


class CredentialsError(Exception):
    """Raised when no usable credentials can be loaded."""


class Credentials:
    """The address, TLS settings and authentication headers for one cluster."""

    def __init__(self, file: str | None, context: str | None) -> None:
        self._file = file
        self._context = chosen = kubeconfigs.read(file, context)
        self._found = found = _configure(chosen)
        self.server: str = found.host.rstrip("/")
        self.tls_server_name: str | None = found.tls_server_name
        self.proxy = proxies.choose(
            self.server, chosen.cluster.get("proxy-url") if chosen else None
        )
        self.tls = _tls(found)
        self.namespace = (chosen and chosen.namespace) or _pod_namespace() or "default"
        self._impersonation = _impersonation(chosen.user) if chosen else []

    def headers(self, *, refused: bool = False) -> Headers:
        """Returns the authentication headers.

        It may block, to read a token or run an exec plugin.
        """
        if refused:
            # The library rereads a kubeconfig's tokenFile never, and a pod's token once a minute.
            with contextlib.suppress(*_UNREADABLE):
                self._reread()
        token = self._found.get_api_key_with_prefix("BearerToken")
        return ([("Authorization", token.strip())] if token else []) + self._impersonation

    def _reread(self) -> None:
        """Loads the token again, unless the context now names another cluster's server."""
        chosen = self._context and kubeconfigs.read(self._file, self._context.name)
        found = _configure(chosen)
        if found.host == self._found.host:
            self._found = found


def load(kubeconfig: str | None = None, context: str | None = None) -> Credentials:
    """Loads credentials from the given file, else $KUBECONFIG, else ~/.kube/config.

    If that yields no context, it takes the pod's service account.
    """
    try:
        return Credentials(kubeconfig, context)
    except _UNREADABLE as error:
        source = kubeconfig or os.environ.get("KUBECONFIG") or "a kubeconfig"
        detail = " ".join(str(error).split())
        raise CredentialsError(f"cannot load {source}: {detail}") from error


def _configure(chosen: kubeconfigs.Context | None) -> Any:
    """Has the library load the certificates and the token, and run an exec plugin."""
    found = Configuration()
    if chosen:
        only = {
            "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
            "clusters": [{"name": "only", "cluster": chosen.cluster}],
            "users": [{"name": "only", "user": chosen.user}],
        }
        config.load_kube_config_from_dict(only, "only", found, persist_config=False)
    elif _in_a_pod():
        config.load_incluster_config(found)
    else:
        raise ValueError("no current context is set")
    return found


def _in_a_pod() -> bool:
    return bool(os.environ.get("KUBERNETES_SERVICE_HOST"))


def _pod_namespace() -> str | None:
    file = Path(incluster_config.SERVICE_TOKEN_FILENAME).with_name("namespace")
    if not (_in_a_pod() and file.exists()):
        return None
    return os.environ.get("POD_NAMESPACE") or file.read_text().strip()


def _impersonation(user: kubeconfigs.Fields) -> Headers:
    """Returns the headers for a user's `as`, `as-uid`, `as-groups` and `as-user-extra`."""
    headers = [("Impersonate-Group", group) for group in user.get("as-groups", ())]
    if "as-uid" in user:
        headers.append(("Impersonate-Uid", user["as-uid"]))
    for key, values in dict(user.get("as-user-extra", {})).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if "as" in user:
        return [("Impersonate-User", user["as"]), *headers]
    if headers:
        raise ValueError("as-uid, as-groups and as-user-extra need a user in `as`")
    return []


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
