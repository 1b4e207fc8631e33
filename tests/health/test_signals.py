import pytest

from regang.api.health_tier import HealthTier, health_tier
from regang.api.policy import Quarantine
from tests.builders import node


@pytest.mark.parametrize(
    ("kind", "bad", "result"),
    [
        ("KernelDeadlock", "True", HealthTier.QUARANTINED),
        ("FrequentContainerdRestart", "True", HealthTier.SUSPECT),
        ("GpuNvlinkWatch", "True", HealthTier.QUARANTINED),
        ("SysLogsGPUFallenOff", "True", HealthTier.QUARANTINED),
        ("AcceleratedHardwareReady", "False", HealthTier.QUARANTINED),
        ("XidCriticalError", "True", HealthTier.QUARANTINED),
        ("GPUMissing", "True", HealthTier.QUARANTINED),
        ("VMEventScheduled", "True", HealthTier.SUSPECT),
        ("GpuAllWatch", "True", HealthTier.QUARANTINED),
        ("GpuNvswitchFatalWatch", "True", HealthTier.QUARANTINED),
        ("GpuNvswitchNonfatalWatch", "True", HealthTier.SUSPECT),
        ("GpuDcgmConnectivityFailure", "True", HealthTier.HEALTHY),
        ("KubeletProblem", "True", HealthTier.QUARANTINED),
        ("ContainerRuntimeProblem", "True", HealthTier.QUARANTINED),
        ("FilesystemCorruptionProblem", "True", HealthTier.QUARANTINED),
        ("HardwareIssuesSuspected", "True", HealthTier.QUARANTINED),
        ("NebiusContainerRuntimeError", "True", HealthTier.QUARANTINED),
        ("NebiusMaintenanceScheduled", "True", HealthTier.SUSPECT),
    ],
)
def test_each_condition_has_its_own_polarity(kind, bad, result):
    for status in ("True", "False", "Unknown"):
        expected = result if status == bad else HealthTier.HEALTHY
        assert health_tier(node(conditions={kind: status})) == expected


@pytest.mark.parametrize(
    ("value", "result"),
    [("EVICT", HealthTier.QUARANTINED), ("WARN", HealthTier.SUSPECT), ("PASS", HealthTier.HEALTHY)],
)
def test_autopilots_label(value, result):
    assert health_tier(node(labels={"autopilot.ibm.com/gpuhealth": value})) == result


IMEX = "ErrorCode:DCGM_FR_IMEX_UNHEALTHY GPU:0 not READY. Recommended Action=CONTACT_SUPPORT;"
XID_31 = "ErrorCode:DCGM_FR_XID_ERROR GPU:1 XID 31; an MMU fault. Recommended Action=NONE;"
LINK_DOWN = "ErrorCode:DCGM_FR_NVLINK_DOWN GPU:0 link 3 is down Recommended Action=RESTART_VM;"


@pytest.mark.parametrize(
    ("message", "product", "result"),
    [
        (IMEX, "", HealthTier.SUSPECT),
        (XID_31, "", HealthTier.SUSPECT),
        (IMEX + XID_31, "", HealthTier.SUSPECT),
        (IMEX + IMEX[:45], "", HealthTier.SUSPECT),
        (LINK_DOWN, "NVIDIA-A100-80GB-PCIe", HealthTier.SUSPECT),
        (LINK_DOWN, "NVIDIA-A100-SXM4-80GB", HealthTier.QUARANTINED),
        (IMEX + LINK_DOWN, "", HealthTier.QUARANTINED),
        (LINK_DOWN + XID_31, "", HealthTier.QUARANTINED),
        (XID_31 + "a GPU is gone", "", HealthTier.QUARANTINED),
    ],
)
def test_a_false_alarm_only_makes_the_node_a_last_choice(message, product, result):
    alarmed = node(
        conditions={"GpuNvlinkWatch": "True"}, labels={"nvidia.com/gpu.product": product}
    )
    alarmed.condition("GpuNvlinkWatch").message = message
    assert health_tier(alarmed) == result


def test_eks_reports_the_imex_false_alarm_by_number():
    alarmed = node(conditions={"AcceleratedHardwareReady": "False"})
    alarmed.condition("AcceleratedHardwareReady").reason = "DCGMHealthCode122"
    assert health_tier(alarmed) == HealthTier.SUSPECT


def test_a_mistyped_signal_cannot_be_ignored():
    with pytest.raises(ValueError, match="'KernelDeadLock' is not a signal"):
        Quarantine(ignoreSignals=["autopilot.ibm.com/gpuhealth", "KernelDeadLock"])
