"""`regang-sandbox up --real`, run as a user runs it."""

import json
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from regang_sandbox.api import Api
from regang_sandbox.nodes.fleet import GPU
from regang_sandbox.processes import LOOPBACK
from regang_sandbox.real.network import BRIDGE
from regang_sandbox.waiting import until
from tests.sandbox.test_commands import assert_nothing_is_left_after, run, up

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]


def host_state():
    """The machine's links, routes, packet filters and mounts."""
    commands = "ip -brief link; ip route; iptables-save | grep -v '^#'; cat /proc/mounts"
    return subprocess.run(commands, shell=True, capture_output=True, text=True).stdout


def assert_cut_off(sandbox):
    """Only a port on loopback leads into the sandbox, and no link leads out of it."""
    started = sandbox.children()
    family = {each.pid for each in (sandbox, *sandbox.children(recursive=True))}
    sockets = [each for each in psutil.net_connections() if each.pid in family]
    assert [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN] == [LOOPBACK]
    assert {each.laddr.ip for each in sockets} == {LOOPBACK}

    ours = Path("/proc/self/ns/net").readlink()
    assert [each for each in started if Path(f"/proc/{each.pid}/ns/net").readlink() == ours] == []
    (etcd,) = (each for each in started if each.name() == "etcd")
    links = subprocess.check_output(f"nsenter -t {etcd.pid} -n ip -json link show up".split())
    assert {link["ifname"] for link in json.loads(links)} == {"lo", BRIDGE, "port0", "port1"}


def test_load_break_heal_and_nothing_is_left_after_sigkill(stand_ins, tmp_path):
    environment = os.environ | {"XDG_STATE_HOME": str(tmp_path), "COLUMNS": "200"}
    before = host_state()
    with up(environment, "--real", "--nodes=1") as (child, kubeconfig):
        api, groups = Api(kubeconfig), f"{kubeconfig.resolve().parent.name}-*"
        assert host_state() == before
        assert_cut_off(psutil.Process(child.pid))

        (tmp_path / "image").mkdir()
        (tmp_path / "image/Dockerfile").write_text(
            'FROM python:3.14-slim\nCMD ["python", "-c", "print(6 * 7)"]\n'
        )
        assert run(environment, "load", "trainer", tmp_path / "image").returncode == 0

        def boot_id(node):
            return node["status"]["nodeInfo"]["bootID"]

        first = boot_id(api.get("Node", "gpu-0"))
        assert "cannot shut down" in run(environment, "break", "gpu-0", "--fault=shutdown").stderr
        assert run(environment, "break", "gpu-0", "--fault=reboot").returncode == 0
        api.wait("Node", "gpu-0", lambda node: boot_id(node) != first)
        api.wait("Node", "gpu-0", lambda node: node["status"]["allocatable"][GPU] == "0")
        assert run(environment, "heal", "gpu-0").returncode == 0

        container = {"name": "main", "image": "trainer", "resources": {"limits": {GPU: 8}}}
        spec = {"containers": [container], "restartPolicy": "Never"}
        api.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec})
        api.wait("Pod", "a", lambda pod: pod["status"]["phase"] == "Succeeded")
        assert api.logs("a") == "42\n"

        assert list(Path("/sys/fs/cgroup").rglob(groups))
        assert_nothing_is_left_after(signal.SIGKILL, child, kubeconfig)
    until(lambda: not list(Path("/sys/fs/cgroup").rglob(groups)), "the control groups to go")
    assert host_state() == before
