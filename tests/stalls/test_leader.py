"""What the leader reads and writes: in Observe mode, for healthy gangs, and after a failover."""

import time

from regang.api import names
from regang.kube.meta import timestamp
from regang_sandbox.waiting import until
from tests.gangs.scenes import gang, in_phase, members, running
from tests.workflows import set_policy

READS = "regang_stall_log_reads_total"


def reads(w):
    return sum(w.regang.replicas[0].metric(READS, result=r) for r in ("progress", "silent"))


def test_observe_mode_only_says_what_would_happen(cluster):
    set_policy(cluster, mode="Observe")
    cluster.nodes.add("a")
    cluster.enable_plugin()
    cluster.api.create(gang("g", script="echo hi; sleep infinity", stallTimeout=1))
    before = running(cluster, 2)
    (event, *_) = until(lambda: cluster.api.list("Event", fields="reason=Stalled"))
    assert "for 1 s. In Enforce mode, regang would stop it" in event["message"]
    assert members(cluster) == before


def test_a_gang_without_a_timeout_on_healthy_nodes_costs_no_read(cluster):
    set_policy(cluster, faultyNodeStallTimeout="1s")
    cluster.nodes.add("a")
    cluster.enable_plugin()
    before = reads(cluster)
    cluster.api.create(gang("g", script="echo hi; sleep 3"))
    in_phase(cluster, "g", "Succeeded")
    assert reads(cluster) == before


def test_a_new_leader_stops_the_gang_whose_stall_is_on_record(cluster):
    cluster.nodes.add("a")
    cluster.enable_plugin()
    cluster.api.create(gang("g", replicas=3, minMember=2, stallTimeout="1h"))
    last = running(cluster, 3)[-1]["metadata"]["name"]
    cluster.regang.stop()
    stalled = {"type": names.STALLED, "status": "True", "reason": "NoProgress"}
    stalled |= {"message": "it stalled", "lastTransitionTime": timestamp(time.time())}
    patch = {"status": {"conditions": [stalled]}}
    cluster.api.patch("Pod", last, patch, sub="status", style="strategic")
    cluster.regang.start()
    cause = in_phase(cluster, "g", "Failed")["cause"]
    assert (cause["pod"], cause["rule"], cause["unclear"]) == (last, "stalled", True)
