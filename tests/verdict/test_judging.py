import copy

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regang.api import names
from regang.api.policy import Rule
from regang.kube.pods import Pod
from regang.verdict import Evidence, classify, failed_at, log_containers, never_started
from tests.builders import GPU, REJECTED, REJECTION, raw_pod
from tests.verdict.cases import CASES
from tests.verdict.scenes import (
    END,
    HOOK,
    LOST,
    RUNNING,
    START,
    condition,
    exited,
    not_allocated,
    pending,
    scene,
    start_error,
    target,
    waiting,
)

ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
BY_ID = {case["id"]: case["pod"] for case in CASES}


def slim(pod):
    return msgspec.convert(pod, Pod)


def rule(cause="infrastructure", *, blames=False, **match):
    return Rule(name="ours", match=match, cause=cause, nodeAtFault=blames)


def test_only_the_platforms_own_word_is_platform_evidence():
    verdicts = {name: classify(pod) for name, pod in BY_ID.items()}
    assert {v.rule for v in verdicts.values() if v.evidence is Evidence.PLATFORM} == {
        "no-healthy-devices",
        "device-plugin-failed",
        "devices-vanished",
        "device-unhealthy",
        "node-restarted",
        "container-lost",
    }
    for name in ("log-uncorrectable-ecc", "hook-detection-error"):
        assert verdicts[name].evidence is Evidence.TENANT
    for name in ("evicted-memory-bystander", "rejected-disk-pressure", "out-of-cpu"):
        assert verdicts[name].evidence is Evidence.NONE


@pytest.mark.parametrize(
    ("case", "device"),
    [
        ("no-healthy-mig-devices", "nvidia.com/mig-1g.5gb"),
        ("devices-unavailable-stale-allocation", GPU),
        ("device-plugin-died-during-allocate", "volcano.sh/vgpu-number"),
        ("log-uncorrectable-ecc", GPU),
        ("container-status-unknown-alone", None),
    ],
)
def test_names_the_device_at_fault(case, device):
    assert classify(BY_ID[case]).resource == device


def test_a_rejection_keeps_the_kubelets_words():
    assert REJECTION in classify(raw_pod(status=REJECTED)).summary


def test_our_own_ending_is_quoted():
    pod = scene(RUNNING, target("RegangHalfBound", message="2 of 4 members had no room"))
    assert classify(pod).summary.endswith("gpu-7: 2 of 4 members had no room")


@pytest.mark.parametrize("rules", [[], [rule(log="hunter2")], [rule(message="hunter2")]])
@pytest.mark.parametrize(
    "pod",
    [
        scene(exited(1, f"hunter2 {ECC}")),
        scene(exited(1, "hunter2")),
        scene(start_error(f"{HOOK} nvidia-container-cli: detection error: hunter2")),
        pending("ErrImagePull", "429 Too Many Requests hunter2"),
    ],
)
def test_no_summary_holds_what_a_container_wrote(pod, rules):
    assert "hunter2" not in classify(pod, logs={"main": "hunter2"}, rules=rules).summary


def test_annotations_are_not_evidence():
    pod = scene(exited(1))
    pod["metadata"]["annotations"][names.VERDICT] = '{"cause":"infrastructure","nodeAtFault":true}'
    assert classify(pod).cause == "user"


def test_a_reshaped_status_gets_the_verdict_of_the_original():
    pod = raw_pod(status=dict(REJECTED))
    expected = classify(pod)
    pod["status"]["message"] = ""
    pod["status"]["initContainerStatuses"] = [
        {"name": name, "image": names.SYNTHETIC_IMAGE, "state": state}
        for name, state in (
            (names.VERDICT_ENTRY, waiting("forged", "anything")),
            (names.ORIGINAL_ENTRY, exited(0, REJECTION)),
        )
    ]
    assert classify(pod) == expected
    assert never_started(slim(pod))


def test_a_wedge_gets_its_grace_but_a_bad_image_needs_none():
    wedged = pending("CreateContainerError", "failed to reserve container name")
    assert classify(wedged, now=START + 184) is None
    assert classify(wedged, now=START + 185).rule == "runtime-stuck"
    assert classify(wedged, now=START + 20, grace=10).rule == "runtime-stuck"
    assert classify(pending("InvalidImageName"), now=START).cause == "user"


def test_a_pod_that_is_ending_is_not_yet_on_a_dead_node():
    pod = scene(RUNNING, target("EvictionByEvictionAPI"), deleted=END, phase="Running")
    assert classify(pod, now=START + END + 60) is None
    assert classify(pod, now=START + END + 600).rule == "node-unreachable"


def mounting(source):
    pod = scene(exited(1), gpus=0)
    pod["spec"]["volumes"] = [{"name": "data", **source}]
    return pod


def test_a_log_decides_only_for_its_own_container():
    pod = scene(exited(1))
    assert classify(pod, logs={"main": ECC}).rule == "gpu-ecc-error"
    assert classify(pod, logs={"wait": ECC}).cause == "user"


@pytest.mark.parametrize(
    ("pod", "rules", "wanted"),
    [
        (scene(exited(1)), [], ["main"]),
        (scene(exited(1), gpus=0), [], []),
        (scene(exited(1), gpus=0) | {"metadata": {"labels": {names.GANG: "a"}}}, [], ["main"]),
        (mounting({"persistentVolumeClaim": {"claimName": "data"}}), [], ["main"]),
        (mounting({"csi": {"driver": "s3.csi.aws.com"}}), [], ["main"]),
        (mounting({"emptyDir": {}}), [], []),
        (scene(exited(0), others={"wait": exited(1)}), [], ["wait"]),
        (scene(exited(0), others={"wait": exited(1, "no such file")}), [], []),
        (scene(exited(1), gpus=0), [rule(log="NFS")], ["main"]),
        (scene(exited(1), gpus=0), [rule(log="NFS", exitCodes=[7])], []),
        (scene(exited(1)), [rule(exitCodes=[1])], []),
        (scene(exited(137, reason="OOMKilled")), [], []),
        (scene(start_error("no")), [rule(log="NFS")], []),
        (scene(exited(143), target("EvictionByEvictionAPI"), deleted=END), [], []),
        (scene(exited(0), phase="Succeeded"), [rule(log="NFS")], []),
        (raw_pod(status=REJECTED), [rule(log="NFS")], []),
    ],
)
def test_logs_are_asked_for_only_where_they_could_matter(pod, rules, wanted):
    assert log_containers(slim(pod), rules) == wanted


@pytest.mark.parametrize(
    ("match", "pod", "matches"),
    [
        ({"exitCodes": [42]}, scene(exited(42)), True),
        ({"exitCodes": [42]}, scene(exited(1)), False),
        ({"exitCodes": [42], "message": "NFS"}, scene(exited(42, "disk")), False),
        (
            {"exitCodes": [42], "reason": "OOM"},
            scene(exited(42), others={"b": exited(137, reason="OOMKilled")}),
            False,
        ),
        ({"log": "(?i)stale file"}, scene(exited(1)), True),
        ({"log": "(?i)stale file"}, raw_pod(status=REJECTED), False),
        ({"reason": "^Unexpected", "message": "healthy"}, raw_pod(status=REJECTED), True),
        ({"reason": "ImagePull"}, pending("ErrImagePull"), True),
        ({"message": "(a+)+$"}, scene(exited(1, "a" * 4000 + "!")), False),
    ],
)
def test_the_operators_rules_come_first(match, pod, matches):
    verdict = classify(pod, rules=[rule(**match)], logs={"main": "Stale file handle \udcff"})
    assert (verdict.rule == "ours") is matches


def test_an_operators_rule_fails_no_healthy_pod():
    healthy = scene(RUNNING, phase="Running", others={"wait": RUNNING})
    assert classify(healthy, rules=[rule(reason=".*")]) is None


def test_an_operators_rule_is_as_strong_as_what_it_matched():
    refused = not_allocated("firmware mismatch")
    by_reason = rule(blames=True, reason="Admission", message="firmware")
    assert classify(refused, rules=[by_reason]).evidence is Evidence.PLATFORM
    by_code = rule(blames=True, exitCodes=[1])
    assert classify(scene(exited(1)), rules=[by_code]).evidence is Evidence.TENANT
    assert classify(refused, rules=[rule("user", reason="."), by_reason]).cause == "user"


@pytest.mark.parametrize(
    ("pod", "expected"),
    [
        (raw_pod(status=REJECTED), True),
        (scene(start_error("no")), True),
        (scene(waiting("PodInitializing"), others={"init": exited(137)}), True),
        (scene(LOST, others={"init": LOST}), True),
        (pending("ErrImagePull"), True),
        (scene(LOST, condition("Initialized", "")), False),
        (scene(waiting("ErrImagePull"), others={"first": exited(0)}), False),
        (BY_ID["no-healthy-devices-after-reboot"], False),
        (BY_ID["podgc-node-gone"], False),
    ],
)
def test_never_started(pod, expected):
    assert never_started(slim(pod)) is expected


@pytest.mark.parametrize(
    ("pod", "seconds"),
    [
        (scene(exited(1, when=900)), 900),
        (scene(exited(143), target("EvictionByEvictionAPI", when=1770), deleted=1770), 1770),
        (scene(exited(1, when=900), target("EvictionByEvictionAPI"), deleted=END), 900),
        (BY_ID["no-healthy-devices"], 0),
        (BY_ID["container-status-unknown-alone"], 1830),
        (scene(RUNNING, phase="Running"), None),
    ],
)
def test_failed_at(pod, seconds):
    assert failed_at(slim(pod)) == (None if seconds is None else START + seconds)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.data())
def test_any_mix_of_statuses_gets_a_consistent_verdict(data):
    pod = copy.deepcopy(data.draw(st.sampled_from(CASES))["pod"])
    for field in ("phase", "reason", "message", "conditions", "containerStatuses", "startTime"):
        if data.draw(st.booleans()):
            donor = data.draw(st.sampled_from(CASES))["pod"]["status"]
            pod["status"].pop(field, None)
            pod["status"] |= {field: donor[field]} if field in donor else {}
    verdict = classify(pod, logs={"main": data.draw(st.text())})
    failed_at(slim(pod))
    log_containers(slim(pod))
    if verdict:
        assert "\n" not in verdict.summary
        assert verdict.cause == "infrastructure" or not verdict.node_at_fault
        assert verdict.node_at_fault or verdict.evidence is Evidence.NONE
