"""Queued gangs under what concerns the whole cluster: waitForPodsReady, and regang's absence."""

import subprocess
import sys

import psutil
import pytest

from regang.groups.kueue import GROUP
from regang_sandbox.waiting import until
from tests.gangs.scenes import ON_ERROR, members, of_workflow
from tests.gangs.staging import Stage, one_gang_at_a_time
from tests.kueue.queued import SIZE, plugin_form, queue_in, steps_form


@pytest.fixture(scope="module")
def stage(module_argo):
    module_argo.nodes.add("for-agents", gpus=0)

    def add():
        w = Stage(module_argo.sandbox)
        module_argo.add_namespace(w.namespace)
        return w

    return add


def test_kueue_listens_on_loopback_only(kueue):
    sockets = psutil.Process(kueue.process.pid).net_connections()
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}


def test_gangs_take_turns_at_a_quota_under_block_admission(kueue, stage):
    kueue.start({"waitForPodsReady": {"timeout": "5m", "blockAdmission": True}})
    w = stage()
    placement = w.own_nodes(4 * SIZE)
    with queue_in(w, plugin_form) as queue, one_gang_at_a_time(w):
        queue.create("default")
        forms = {"a": steps_form, "b": steps_form, "c": plugin_form, "d": plugin_form}
        for name, queue.form in forms.items():
            queue.submit(name, "sleep 0.5", placement=placement)
        assert [w.finished(name)["status"]["phase"] for name in forms] == ["Succeeded"] * 4
        assert queue.admissions() == [(SIZE, 1)] * 4


def test_a_gang_that_misses_the_readiness_timeout_runs_once_there_is_room(kueue, stage):
    backoff = {"backoffBaseSeconds": 1, "backoffMaxSeconds": 1}
    kueue.start({"waitForPodsReady": {"timeout": "4s", "requeuingStrategy": backoff}})
    one, other = stage(), stage()
    with queue_in(one, steps_form) as steps, queue_in(other, plugin_form) as plugin:
        for queue in (steps, plugin):
            later = {"nodeSelector": {"rack": queue.w.namespace}}
            queue.submit("wf", "true", retry=ON_ERROR | {"limit": "20"}, placement=later)
        for queue in (steps, plugin):
            until(queue.evictions, "Kueue to evict the gang", timeout=90)
            queue.w.nodes.add(queue.w.namespace, labels={"rack": queue.w.namespace})
        for queue in (steps, plugin):
            assert queue.w.finished("wf")["status"]["phase"] == "Succeeded"
            assert queue.evictions() == {"PodsReadyTimeout"}


def test_what_happens_while_regang_is_down_is_put_right(kueue, stage):
    kueue.start()
    w = stage()
    placement = w.own_nodes(SIZE)
    with queue_in(w, steps_form) as queue:
        queue.submit("fails", "sleep infinity", placement=placement)
        failing = queue.running("fails")
        w.regang.stop()
        for pod in failing:
            w.pods.end(pod, 1)
        queue.submit("missed", "true", placement=placement)
        until(lambda: len(members(w, of_workflow("missed"))) == SIZE, "the members")
        assert not any(GROUP in p["metadata"]["labels"] for p in members(w, of_workflow("missed")))
        w.regang.start()
        assert w.finished("missed")["status"]["phase"] == "Succeeded"
        assert queue.admissions() == [(SIZE, 1)] * 2


def test_a_gang_that_fails_after_regang_is_uninstalled_gives_its_quota_back(kueue, stage):
    w = stage()
    with queue_in(w, steps_form) as queue:
        queue.submit("wf", "sleep infinity", placement=w.own_nodes(SIZE))
        failing = queue.running("wf")
        w.regang.kill()
        uninstall = [sys.executable, "-m", "regang.cli", "uninstall", "--yes"]
        try:
            subprocess.run([*uninstall, f"--kubeconfig={w.kubeconfig}"], check=True)
        finally:
            w.regang.installed = False
            w.regang.install()
        for pod in failing:
            w.pods.end(pod, 1)
