"""Chooses the proxy through which the API server is reached, as kubectl does."""

import os
from urllib.parse import urlsplit

from kubernetes.client.rest import should_bypass_proxies

_LOOPBACK = "localhost,127.0.0.0/8,::1"


def choose(server: str, proxy_url: str | None) -> str | None:
    """Returns the kubeconfig's `proxy-url`, or else the environment's proxy for that server."""
    proxy = proxy_url or _from_environment(server)
    if proxy and (scheme := urlsplit(proxy).scheme) not in ("http", "https"):
        raise ValueError(f"the proxy's scheme is {scheme!r}, and regang supports http and https")
    return proxy


def _from_environment(server: str) -> str | None:
    proxy = _variable(f"{urlsplit(server).scheme}_proxy")
    # Go reads *.example.com as .example.com.
    exempt = _variable("no_proxy").replace("*.", ".")
    if not proxy or should_bypass_proxies(server, f"{_LOOPBACK},{exempt}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _variable(name: str) -> str:
    """Reads a proxy variable. Like Go, and unlike Python, it prefers the upper-case name."""
    return os.environ.get(name.upper()) or os.environ.get(name, "")
