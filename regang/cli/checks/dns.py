"""Checks that the cluster's DNS does not keep a gang's members waiting for each other's names."""

import re

from regang.api import resources
from regang.cli.checks.results import Result
from regang.kube.client import Client
from regang.kube.meta import Object

# CoreDNS's own default for a cluster's names, and the least time for which it caches any answer.
_USUAL_SECONDS = 5


class _ConfigMap(Object):
    """CoreDNS's configuration."""

    data: dict[str, str] = {}


async def dns(client: Client) -> list[Result]:
    """Says nothing of a cluster whose DNS is not CoreDNS under its usual name."""
    found = await client.find(resources.CONFIG_MAPS.path("kube-system", "coredns"), _ConfigMap)
    if found is None:
        return []
    seconds = denial_seconds(found.data.get("Corefile", ""))
    if seconds <= _USUAL_SECONDS:
        return [Result("dns", "ok", "CoreDNS soon serves a new member's name")]
    detail = f'CoreDNS caches "no such name", so a gang may start {seconds} s late'
    mend = (
        "kubectl -n kube-system edit configmap coredns"
        "  # give `cache` the setting `disable denial cluster.local`"
    )
    return [Result("dns", "warn", detail, mend)]


def denial_seconds(corefile: str) -> int:
    """Returns for how long CoreDNS goes on denying a name of the cluster that it once denied."""
    servers = re.split(r"(?m)^\}", re.sub("#.*", "", corefile))
    server = next((each for each in servers if re.search(r"(?m)^\s*kubernetes\b", each)), "")
    cache = re.search(r"(?m)^\s*cache\b *(\d*)[^{\n]*(\{[^}]*)?", server)
    if not cache or "disable denial" in (settings := cache[2] or ""):
        return 0
    ttl = re.search(r"(?m)^\s*kubernetes\b[^{\n]*\{[^}]*\bttl +(\d+)", server)
    denial = re.search(r"\bdenial +\d+ +(\d+)", settings)
    most = denial[1] if denial else cache[1]
    stated = int(ttl[1]) if ttl else _USUAL_SECONDS
    return min(stated, int(most)) if most else stated
