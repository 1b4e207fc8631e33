"""`regang-sandbox`, run as a user runs it."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from regang_sandbox.api import Api
from regang_sandbox.waiting import until

COMMAND = [sys.executable, "-m", "regang_sandbox"]
GPU = "nvidia.com/gpu"


@pytest.fixture
def environment(tmp_path, tools):
    """Keeps these sandboxes apart from one that the developer has up."""
    return os.environ | {"XDG_STATE_HOME": str(tmp_path), "COLUMNS": "200"}


def run(environment, *arguments):
    return subprocess.run([*COMMAND, *arguments], env=environment, capture_output=True, text=True)


@contextmanager
def up(environment, *flags):
    command = [*COMMAND, "up", "--nodes=2", *flags]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as child:
        try:
            line = next(line for line in child.stdout if "export KUBECONFIG=" in line)
            yield child, Path(line.strip().partition("=")[2])
        finally:
            child.kill()


def assert_nothing_is_left_after(number, child, kubeconfig):
    folder, started = (
        kubeconfig.resolve().parent,
        psutil.Process(child.pid).children(recursive=True),
    )
    assert {"etcd", "kube-apiserver"} <= {process.name() for process in started}
    child.send_signal(number)
    child.wait()

    def gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    until(lambda: all(map(gone, started)), "every process to end")
    until(lambda: not folder.exists(), "the sandbox's folder to go")


def test_up_break_heal_drain_and_ctrl_c(environment):
    with up(environment) as (child, kubeconfig):
        api = Api(kubeconfig)
        family = [psutil.Process(child.pid), *psutil.Process(child.pid).children(recursive=True)]
        sockets = [each for process in family for each in process.net_connections()]
        assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
        assert "already running" in run(environment, "up").stderr
        assert "gpu-0, gpu-1" in run(environment, "break", "gpu-9").stderr

        assert run(environment, "break", "gpu-0", "--lag=0").returncode == 0
        api.wait("Node", "gpu-0", lambda node: node["status"]["allocatable"][GPU] == "0")
        assert run(environment, "drain", "gpu-0").returncode == 0
        assert api.get("Node", "gpu-0")["spec"]["unschedulable"]
        assert run(environment, "heal", "gpu-0").returncode == 0
        node = api.wait("Node", "gpu-0", lambda node: node["status"]["allocatable"][GPU] == "8")
        assert "unschedulable" not in node["spec"]

        assert_nothing_is_left_after(signal.SIGINT, child, kubeconfig)
        assert child.returncode == 0
    assert "no sandbox is running" in run(environment, "heal", "gpu-0").stderr


def test_nothing_outlives_a_killed_sandbox(environment):
    with up(environment) as (child, kubeconfig):
        assert_nothing_is_left_after(signal.SIGKILL, child, kubeconfig)


def test_where_argo_cannot_be_built_the_demo_says_why_and_goes_on(environment, tools, tmp_path):
    installed = tools.kubectl.parents[1]
    (tmp_path / "regang").mkdir(exist_ok=True)
    (tmp_path / "regang" / installed.name).symlink_to(installed)
    go = tmp_path / "go"
    go.write_text("#!/bin/sh\necho no route >&2; exit 1\n")
    go.chmod(0o755)
    offline = {"XDG_CACHE_HOME": str(tmp_path), "PATH": f"{tmp_path}:{environment['PATH']}"}

    done = run(environment | offline, "demo")
    assert done.returncode == 0, done.stderr
    assert "Argo could not be built: `go mod` said: no route" in done.stdout
    assert done.stdout.count("● Running") >= 4
    assert "Quarantined" in done.stdout
