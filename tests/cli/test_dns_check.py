"""`regang doctor` warns of a CoreDNS that would delay a gang's start."""

import pytest

from regang.cli.checks.dns import denial_seconds
from tests.cli.test_doctor import checks

UNCACHED = "cache 30 {\n disable success cluster.local\n disable denial cluster.local\n }"


def corefile(cache, ttl="ttl 30"):
    zone = f" kubernetes cluster.local in-addr.arpa {{\n pods insecure\n {ttl}\n }}"
    hosts = " hosts /etc/coredns/NodeHosts {\n ttl 60\n }"
    return f"corp.example:53 {{\n cache 600\n}}\n.:53 {{\n{zone}\n{hosts}\n {cache}\n loop\n}}\n"


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        (corefile("cache 30"), 30),
        (corefile("cache 30").replace("\n", "\r\n"), 30),
        (corefile("cache"), 30),
        (corefile("cache 10"), 10),
        (corefile("cache 30", ttl=""), 5),
        (corefile("cache 30 {\n denial 9984 5\n }"), 5),
        (corefile("cache 30 {\n # disable denial\n }"), 30),
        (corefile(UNCACHED), 0),
        (corefile("# cache 30"), 0),
        ("", 0),
    ],
)
def test_how_long_a_denial_lasts(text, seconds):
    assert denial_seconds(text) == seconds


def test_doctor_warns_until_denials_are_not_cached(kube):
    kube.enable_plugin()
    system = kube.api.within("kube-system")
    header = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "coredns"}}
    try:
        system.apply(header | {"data": {"Corefile": corefile("cache 30")}})
        found = checks(kube)["dns"]
        assert (found["status"], "30 s late" in found["detail"]) == ("warn", True)
        system.apply(header | {"data": {"Corefile": corefile(UNCACHED)}})
        assert checks(kube)["dns"]["status"] == "ok"
    finally:
        system.delete("ConfigMap", "coredns")
