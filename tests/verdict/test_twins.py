"""Each kind of infrastructure failure, beside the look-alikes that are the user's."""

import pytest

from regang.api import names
from regang.verdict import classify
from regang.verdict.rules import RULES
from tests.builders import REJECTED, REJECTION
from tests.verdict import reports
from tests.verdict.cases import CASES, CASES_WITH_EVIDENCE
from tests.verdict.scenes import (
    END,
    HOOK,
    LOST,
    RUNNING,
    SHUTDOWN,
    condition,
    creating,
    evicted,
    exited,
    not_allocated,
    pending,
    rejected,
    scene,
    start_error,
    survivor,
    target,
    waiting,
)

DRAIN = target("EvictionByEvictionAPI")
NOW = END - 10
LOW = "The node was low on resource: {}. Threshold quantity: 1Gi, available: 500Mi. "
USING = "Container main was using {}, request is {}, has larger consumption of memory. "
REBOOTED = exited(255, reason="Unknown")
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered\n"
EMISSARY = 'level=INFO msg="sub-process exited" argo=true error="<nil>"\nError: exit status 1\n'
NVML = "Failed to initialize NVML: Unknown Error\n"
READMISSION = {"reason": REJECTED["reason"], "message": REJECTION}
DEADLINE = {"reason": "DeadlineExceeded", "message": "Pod was active on the node longer than..."}


def prints(text, **parts):
    return scene(exited(1, text), **parts)


def with_last_state(pod, state):
    pod["status"]["containerStatuses"][0]["lastState"] = state
    return pod


def with_device(pod, name, health):
    report = [{"name": name, "resources": [{"health": "Healthy"}, {"health": health}]}]
    pod["status"]["containerStatuses"][0]["allocatedResourcesStatus"] = report
    pod["spec"]["resourceClaims"] = [{"name": "gpu"}]
    return pod


def stalled(reason):
    return scene(exited(143), condition(names.STALLED, reason, message="on gpu-7"), **DEADLINE)


INFRASTRUCTURE = {
    "stalled-on-faulty-node": [stalled("NodeFault")],
    "no-healthy-devices": [
        not_allocated("no healthy devices present; cannot allocate unhealthy devices habana.ai/x"),
        not_allocated("cannot allocate unregistered device google.com/tpu"),
        not_allocated(
            "previously allocated devices are no longer healthy; "
            "cannot allocate unhealthy devices nvidia.com/gpu"
        ),
        scene(exited(137), **READMISSION),
        scene(LOST, others={"init": LOST, "wait": LOST}, **READMISSION),
        scene(waiting("PodInitializing"), others={"init": LOST, "wait": None}, **READMISSION),
    ],
    "device-plugin-failed": [
        not_allocated("rpc error: code = Unknown desc = error calling nvml.Init: Unknown Error"),
    ],
    "allocation-failed": [not_allocated("rpc error: code = Unknown desc = no binding pod found")],
    "kubelet-error": [
        rejected("UnexpectedAdmissionError", "Update plugin resources failed due to x"),
        rejected("InvalidNodeInfo", "Kubelet cannot get node info."),
    ],
    "devices-vanished": [rejected("OutOfamd.com/gpu", "requested: 8, used: 0, capacity: 7")],
    "admission-race": [
        rejected("OutOfnvidia.com/gpu", "requested: 1, used: 8, capacity: 8"),
        rejected("OutOfpods", "requested: 1, used: 110, capacity: 110"),
        rejected("OutOfephemeral-storage", "requested: 9, used: 0, capacity: 0"),
        rejected("TaintToleration", "Predicate TaintToleration failed"),
        rejected("NodePorts", "Predicate NodePorts failed"),
        rejected("VolumeAttachmentLimitExceeded", "Node has reached its volume attachment limit"),
    ],
    "cannot-align": [not_allocated("not enough cpus available to satisfy request")],
    "rejected-under-pressure": [rejected("Evicted", "The node had condition: [MemoryPressure]. ")],
    "node-pressure": [
        evicted(LOW.format("pids")),
        evicted(LOW.format("memory") + USING.format("17Gi", "16Gi")),
        evicted(LOW.format("memory") + USING.format("110Gi", "100Gi")),
        evicted(LOW.format("memory"), exited(1, "SignalException: got signal: 15", when=END - 20)),
    ],
    "node-shutdown": [
        scene(exited(143), reason="Shutdown", message="Node is shutting, evicting pods"),
        scene(waiting("PodInitializing"), others={"init": exited(143)}, **SHUTDOWN),
        scene(exited(0), target("TerminationByKubelet", when=END), **SHUTDOWN),
        # A real kubelet stamps the condition after the last container has gone.
        scene(exited(1, when=END - 25), target("TerminationByKubelet", when=END + 2), **SHUTDOWN),
        scene(exited(1, ECC), target("TerminationByKubelet"), **SHUTDOWN),
    ],
    "preempted": [
        scene(exited(137), reason="Preempting", message="Preempted in order to admit critical pod"),
        scene(exited(143), target("PreemptionByKubeScheduler"), deleted=NOW),
        scene(exited(143), condition("TerminationTarget", "StoppedByKueue"), deleted=NOW),
        scene(exited(137), condition("Ready", "Evict", status="False"), deleted=NOW),
    ],
    "drained": [
        scene(exited(1, "KeyboardInterrupt"), DRAIN, deleted=NOW),
        scene(LOST, DRAIN, deleted=NOW),
        scene(exited(143, when=NOW - 2), DRAIN, deleted=NOW),
        scene(exited(0, when=900), DRAIN, deleted=NOW, others={"wait": exited(137)}),
        scene(exited(0, when=900), DRAIN, deleted=NOW, others={"second": exited(143)}),
    ],
    "node-deleted": [
        scene(RUNNING, target("DeletionByPodGC"), others={"wait": RUNNING}),
        scene(RUNNING, deleted=NOW, others={"wait": RUNNING}),
        scene(exited(137), target("DeletionByGCPControllerManager"), deleted=NOW),
    ],
    "ended-by-kueue": [
        scene(
            None,
            condition("TerminatedByKueue", "UnschedulableOnAssignedNode"),
            others={"init": None, "wait": None},
        ),
        scene(
            waiting("PodInitializing"), condition("TerminatedByKueue", ""), others={"wait": None}
        ),
        scene(
            RUNNING, condition("KueueFailureRecovery", ""), deleted=NOW, others={"wait": RUNNING}
        ),
    ],
    "mount-stale": [
        pending("CreateContainerConfigError", "stat /var/lib/kubelet/pods/1/m: host is down"),
        scene(start_error('error mounting "/a": stat /a: transport endpoint is not connected')),
    ],
    "device-tainted": [scene(exited(143), target("DeletionByDeviceTaintManager"), deleted=NOW)],
    "disrupted": [
        scene(exited(143), target("DeletionByTaintManager"), deleted=NOW),
        scene(exited(143), target("SomeNewController"), deleted=NOW),
    ],
    "ended-by-regang": [
        scene(RUNNING, target("RegangNodeFenced"), others={"wait": RUNNING}),
        scene(None, target("RegangScheduleTimeout"), others={"init": None, "wait": None}),
        scene(exited(137), target("RegangHalfBound"), **DEADLINE),
    ],
    "node-unreachable": [
        scene(RUNNING, phase="Running", reason="NodeLost", others={"wait": RUNNING}),
        scene(RUNNING, phase="Unknown", others={"wait": RUNNING}),
    ],
    "node-restarted": [
        scene(exited(0, when=900), others={"wait": REBOOTED}),
        scene(waiting("PodInitializing"), others={"init": REBOOTED, "wait": None}),
        scene(REBOOTED, deleted=END + 60),
    ],
    "container-lost": [scene(LOST), scene(LOST, others={"sidecar": exited(143)})],
    "gpu-runtime-hook": [
        scene(start_error(HOOK + f"nvidia-container-cli: {error}"))
        for error in (
            "initialization error: nvml error: driver not loaded: unknown",
            "device error: GPU-0000-11: unknown device: unknown",
        )
    ]
    + [pending("CreateContainerError", "nvidia-container-cli: detection error: nvml error")],
    "device-not-injected": [scene(start_error("unresolvable CDI devices nvidia.com/gpu=GPU-1"))],
    "runtime-stuck": [pending("CreateContainerError", "context deadline exceeded")],
    "registry-unavailable": [
        pending("ErrImagePull", "unexpected status code: 429 Too Many Requests"),
        pending("ImagePullBackOff", 'Back-off pulling image "a": 503 Service Unavailable'),
    ],
    "device-unhealthy": [with_device(scene(exited(139), gpus=0), "claim:gpu/one", "Unhealthy")],
    "gpu-ecc-error": [
        prints(ECC + EMISSARY),
        prints(ECC + "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n"),
        prints(ECC + "[rank2]: RuntimeError: Connection reset by peer\n"),
        prints(ECC + "RuntimeError: CUDA error: an illegal memory access was encountered\n"),
        prints("OutOfMemoryError: CUDA out of memory. Halving the batch\n" + ECC),
        prints("NCCL WARN Cuda failure 'uncorrectable ECC error encountered'"),
        prints("INTERNAL: CUDA_ERROR_ECC_UNCORRECTABLE"),
        scene(exited(134, "NCCL watchdog thread terminated with exception: " + ECC)),
        scene(exited(1, ECC, when=900), DRAIN, deleted=NOW),
        scene(exited(1, ECC), deleted=END + 5),
        scene(exited(1, ECC), others={"sidecar": exited(143, when=END + 1)}),
        with_device(prints(ECC, gpus=0), "claim:gpu", "Healthy"),
    ],
    "gpu-nvlink-error": [prints("NVRM: Xid (PCI:0000:3b:00): 74, NVLink: fatal error")],
    "gpu-lost": [
        prints("pynvml.NVMLError_GpuIsLost: GPU is lost"),
        prints("Unable to determine the device handle for GPU 0000:01:00.0: GPU is lost."),
    ],
    "gpu-not-ready": [
        prints(NVML + "RuntimeError: No CUDA GPUs are available\n"),
        prints("RuntimeError: cudaGetDeviceCount() failed. Error 802: system not yet initialized"),
    ],
    "gpu-contained-error": [prints("NVRM: Xid (PCI:0000:3b:00): 94, pid=7, Contained")],
}

USER = {
    "spec-rejected": [
        rejected("SysctlForbidden", 'forbidden sysctl: "kernel.msgmax" not whitelisted'),
        rejected("PodOSNotSupported", "Failed to admit pod as the OS field doesn't match node OS"),
        rejected("PodOSSelectorNodeLabelDoesNotMatch", "Failed to admit pod"),
        rejected("InitContainerRestartPolicyForbidden", "may not have a non-default restartPolicy"),
        rejected("SupplementalGroupsPolicyNotSupported", "not supported in this node"),
        rejected("PodLevelResourcesNotSupported", "not supported on Windows"),
        rejected("PodFeatureUnsupported", "requires node features that are not available"),
        not_allocated("invalid request: maximum request size for shared resources is 1; found 4"),
    ],
    "kubelet-refused": [rejected("SomeNewCheck", "the pod is not welcome")],
    "own-storage-limit": [
        evicted('Container main exceeded its local ephemeral storage limit "1Gi". ', LOST),
    ],
    "own-usage-evicted": [
        evicted(LOW.format("memory") + USING.format("47000000Ki", "15Gi")),
        evicted(
            LOW.format("ephemeral-storage")
            + "Container main was using 83886080Ki, which exceeds its request of 0. "
        ),
    ],
    "stopped-with-gang": [survivor()],
    "deadline-exceeded": [
        scene(LOST, **DEADLINE),
        scene(exited(0), **DEADLINE),
        scene(exited(143), DRAIN, deleted=NOW, **DEADLINE),
        scene(waiting("CreateContainerError", "failed to reserve container name"), **DEADLINE),
    ],
    "out-of-memory": [
        scene(exited(137, ECC, reason="OOMKilled")),
        scene(exited(137, reason="OOMKilled", when=NOW), DRAIN, deleted=NOW),
        scene(exited(137, reason="OOMKilled"), others={"wait": LOST}),
        scene(exited(0), others={"wait": exited(137, reason="OOMKilled")}),
        evicted(LOW.format("memory"), exited(137, reason="OOMKilled", when=END - 3)),
        with_device(scene(exited(137, reason="OOMKilled")), "nvidia.com/gpu", "Unhealthy"),
        with_last_state(scene(LOST), exited(137, reason="OOMKilled")),
    ],
    "failed-before-disruption": [
        scene(exited(1, when=NOW - 1), DRAIN, deleted=NOW),
        scene(exited(137, when=900), target("PreemptionByScheduler"), deleted=NOW),
        scene(exited(1, when=900), target("TerminationByKubelet", when=END), **SHUTDOWN),
        scene(exited(1, when=NOW - 5), target("TerminationByKubelet"), **SHUTDOWN),
        scene(exited(1, when=900), **SHUTDOWN),
        scene(exited(1, when=900), condition("TerminatedByKueue", "")),
        scene(exited(1, when=900), target("DeletionByPodGC"), others={"wait": RUNNING}),
        scene(exited(1, when=900), target("RegangNodeFenced"), others={"wait": RUNNING}),
        scene(exited(2, when=900), condition("TerminationTarget", "StoppedByKueue"), deleted=NOW),
        scene(exited(143), DRAIN, deleted=NOW, others={"first": exited(1, when=900)}),
        evicted(LOW.format("memory"), exited(1, when=900)),
    ],
    "deleted": [
        scene(exited(143), deleted=NOW),
        scene(LOST, deleted=NOW),
        scene(exited(143), target("EvictionByEvictionAPI", status="False"), deleted=NOW),
        scene(exited(143), condition("TerminationTarget", "WorkloadDeleted"), deleted=NOW),
    ],
    "bad-command": [
        scene(start_error('exec: "nvidia-container-cli: initialization error": not found')),
        scene(start_error('exec: "/app/run.sh": permission denied')),
    ],
    "cannot-start": [
        scene(start_error("stat /data/x: no such file or directory")),
        scene(start_error("container init was OOM-killed (memory limit too low?)")),
        scene(start_error(HOOK + "nvidia-container-cli: device error: 9: unknown device")),
        scene(start_error(HOOK + "nvidia-container-cli: mount error: file creation failed")),
        scene(start_error(HOOK + "nvidia-container-cli: initialization error: nvml"), gpus=0),
        pending("CreateContainerError", "failed to generate spec: no command specified"),
        pending("CreateContainerError", "unresolvable CDI devices made.up/gpu=1", gpus=0),
    ],
    "bad-configuration": [pending("CreateContainerConfigError", "container has runAsNonRoot")],
    "bad-image": [
        pending("ErrImagePull", "pull access denied, repository does not exist"),
        pending("ErrImagePull", "401 Unauthorized"),
        pending("ErrImageNeverPull", "not present with pull policy of Never"),
    ],
    "image-pull-failed": [pending("ImagePullBackOff", 'Back-off pulling image "train:429"')],
    "executor-failed": [
        scene(waiting("PodInitializing"), others={"init": exited(64, "key does not exist")}),
        scene(exited(65), others={"init": None, "wait": None, "supervisor": exited(1)}),
    ],
    "unexplained": [scene(None, others={"init": None, "wait": None})],
    "exit-code": [
        scene(exited(137)),
        scene(exited(143)),
        scene(exited(255)),
        scene(exited(1), others={"wait": LOST}),
        scene(exited(1, when=900), others={"wait": REBOOTED}),
        scene(exited(1), **READMISSION),
        scene(exited(1, ECC), others={"first": exited(1, when=900)}),
        scene(exited(0), others={"sidecar": exited(1, ECC)}),
        # The eviction never followed its condition.
        scene(exited(1), target("EvictionByEvictionAPI", when=600)),
        scene(exited(137), target("PreemptionByScheduler", when=600)),
        with_device(scene(exited(1)), "nvidia.com/gpu", "Unknown"),
        with_last_state(pending("CrashLoopBackOff"), exited(1)),
        prints(REJECTION),
        prints(SHUTDOWN["message"]),
        prints(LOW.format("memory")),
        prints(HOOK + "nvidia-container-cli: initialization error: nvml error: driver not loaded"),
        prints(ECC, gpus=0),
        prints(ECC + "Error: no such dataset\n" + EMISSARY),
        prints(NVML, gpus=0),
        prints(NVML + "Traceback (most recent call last):\nKeyError: 'labels'\n"),
        prints(NVML + "RuntimeError: mat1 and mat2 shapes cannot be multiplied\n"),
        prints(ECC + "resuming\ntorch.OutOfMemoryError: CUDA out of memory.\n"),
        prints("AssertionError: 'uncorrectable ECC error encountered' not in ''"),
        prints('    if "GPU is lost" in error:\nTypeError: argument is not iterable'),
        prints("check: no uncorrectable ECC error encountered"),
        prints("uncorrectable NVLink errors: 0"),
        prints("Volatile Uncorr. ECC | Uncorrectable ECC errors: 0"),
        prints("NVRM: Xid (PCI:0000:3b:00): 31, MMU Fault"),
        prints("NVRM: Xid (PCI:0000:3b:00): 13, Graphics Exception 79"),
        prints("[rank0]: KeyError: 'x'\n[rank1]: RuntimeError: Connection closed by peer"),
        prints("NCCL watchdog thread terminated: CUDA error: device-side assert triggered"),
        prints("RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error."),
    ],
}

UNCLEAR = {
    "stalled": [stalled("NoProgress")],
    "peer-lost": [
        prints("RuntimeError: Connection closed by peer\n" + EMISSARY),
        prints("Watchdog caught collective operation timeout: WorkNCCL(OpType=ALLREDUCE)"),
        prints("DistBackendError: NCCL error: remote process exited\nChildFailedError: "),
        prints("RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer", gpus=0),
        prints("ORTE has lost communication with a remote daemon."),
    ],
    "device-error": [
        prints("RuntimeError: CUDA error: unspecified launch failure"),
        prints("RuntimeError: CUDA error: unknown error"),
        prints("RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable"),
        prints("Memory access fault by GPU node-2 (Agent handle: 0x1) on address (nil)."),
    ],
}

SANDBOX = ("FailedCreatePodSandBox", "failed to setup network for sandbox: no IP addresses")
NO_DRIVER = ("FailedMount", "driver name x not found in the list of registered CSI drivers")
EVENTS = [
    ([SANDBOX], "sandbox-failed"),
    ([NO_DRIVER], "mount-failed"),
    ([("FailedPrepareDynamicResources", "NodePrepareResources failed")], "device-not-prepared"),
    ([NO_DRIVER, ("FailedMount", 'secret "token" not found')], "bad-configuration"),
    ([("FailedCreatePodSandBox", 'no runtime for "kata" is configured')], "bad-configuration"),
    ([("FailedMount", "timed out waiting for the condition")], None),
    ([SANDBOX, ("Pulling", "Pulling a large image")], None),
    ([], None),
]

NOTHING_WRONG = [
    scene(exited(0), phase="Succeeded"),
    scene(exited(0), DRAIN, deleted=NOW, phase="Succeeded"),
    scene(RUNNING, phase="Running", others={"wait": RUNNING}),
    scene(RUNNING, DRAIN, phase="Running", others={"wait": RUNNING}),
    scene(RUNNING, phase="Running", others={"wait": RUNNING, "sidecar": exited(1)}),
    with_device(scene(RUNNING, phase="Running"), "nvidia.com/gpu", "Unhealthy"),
    with_last_state(scene(RUNNING, phase="Running"), exited(1)),
    pending("ContainerCreating"),
    scene(exited(0), **READMISSION),
    scene(exited(0), others={"sidecar": exited(143)}),
    {},
]


def listed(table):
    return [
        pytest.param(rule, pod, id=f"{rule}-{index}")
        for rule, pods in table.items()
        for index, pod in enumerate(pods)
    ]


@pytest.mark.parametrize(("rule", "pod"), listed(INFRASTRUCTURE))
def test_infrastructure(rule, pod):
    verdict = classify(pod)
    assert (verdict.cause, verdict.rule) == ("infrastructure", rule)
    assert "gpu-7" in verdict.summary


@pytest.mark.parametrize(("rule", "pod"), listed(USER))
def test_user(rule, pod):
    verdict = classify(pod)
    assert (verdict.cause, verdict.rule, verdict.node_at_fault) == ("user", rule, False)
    assert "unclear" not in verdict.public()


@pytest.mark.parametrize(("rule", "pod"), listed(UNCLEAR))
def test_unclear(rule, pod):
    verdict = classify(pod)
    assert (verdict.cause, verdict.rule, verdict.node_at_fault) == ("user", rule, False)
    assert verdict.unclear and verdict.public()["unclear"] is True


@pytest.mark.parametrize("pod", NOTHING_WRONG)
def test_nothing_wrong(pod):
    assert classify(pod) is None


@pytest.mark.parametrize(("events", "rule"), EVENTS)
def test_only_events_say_why_a_pod_is_not_created(events, rule):
    verdict = classify(creating(), events=events)
    assert (verdict and verdict.rule) == rule


def test_an_old_sandbox_event_does_not_count_against_a_pod_that_has_one():
    assert classify(creating(condition("PodReadyToStartContainers", "")), events=[SANDBOX]) is None
    assert classify(pending("ContainerCreating"), events=[SANDBOX]) is None


def test_volcanos_event_outlives_its_condition():
    pod = scene(exited(143), deleted=NOW)
    assert (
        classify(pod, events=[("Evict", "Pod is evicted, because of preempt")]).rule == "preempted"
    )


def test_every_rule_has_a_name_of_its_own_and_a_test():
    tested = {classify(case["pod"]).rule for case in CASES} | {rule for _, rule in EVENTS if rule}
    tested |= {*reports.OUTPUT, *reports.EXECUTOR, *reports.EVENTS}
    tested |= {classify(c["pod"], events=c.get("events", ())).rule for c in CASES_WITH_EVIDENCE}
    assert sorted(rule.name for rule in RULES) == sorted(
        {*tested, *INFRASTRUCTURE, *USER, *UNCLEAR}
    )
