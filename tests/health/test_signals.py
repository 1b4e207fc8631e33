import pytest

from regang.api.policy import Quarantine
from regang_controller.health.standing import Standing, standing
from tests.builders import node


@pytest.mark.parametrize(
    ("kind", "bad", "result"),
    [
        ("KernelDeadlock", "True", Standing.QUARANTINED),
        ("FrequentContainerdRestart", "True", Standing.SUSPECT),
        ("GpuNvlinkWatch", "True", Standing.QUARANTINED),
        ("SysLogsGPUFallenOff", "True", Standing.QUARANTINED),
        ("AcceleratedHardwareReady", "False", Standing.QUARANTINED),
        ("XidCriticalError", "True", Standing.QUARANTINED),
        ("GPUMissing", "True", Standing.QUARANTINED),
        ("VMEventScheduled", "True", Standing.SUSPECT),
        ("GpuAllWatch", "True", Standing.QUARANTINED),
        ("GpuNvswitchFatalWatch", "True", Standing.QUARANTINED),
        ("GpuNvswitchNonfatalWatch", "True", Standing.SUSPECT),
        ("GpuDcgmConnectivityFailure", "True", Standing.HEALTHY),
        ("KubeletProblem", "True", Standing.QUARANTINED),
        ("ContainerRuntimeProblem", "True", Standing.QUARANTINED),
        ("FilesystemCorruptionProblem", "True", Standing.QUARANTINED),
        ("HardwareIssuesSuspected", "True", Standing.QUARANTINED),
        ("NebiusContainerRuntimeError", "True", Standing.QUARANTINED),
        ("NebiusMaintenanceScheduled", "True", Standing.SUSPECT),
    ],
)
def test_each_condition_has_its_own_polarity(kind, bad, result):
    for status in ("True", "False", "Unknown"):
        expected = result if status == bad else Standing.HEALTHY
        assert standing(node(conditions={kind: status})) == expected


@pytest.mark.parametrize(
    ("value", "result"),
    [("EVICT", Standing.QUARANTINED), ("WARN", Standing.SUSPECT), ("PASS", Standing.HEALTHY)],
)
def test_autopilots_label(value, result):
    assert standing(node(labels={"autopilot.ibm.com/gpuhealth": value})) == result


IMEX = "ErrorCode:DCGM_FR_IMEX_UNHEALTHY GPU:0 not READY. Recommended Action=CONTACT_SUPPORT;"
XID_31 = "ErrorCode:DCGM_FR_XID_ERROR GPU:1 XID 31; an MMU fault. Recommended Action=NONE;"
LINK_DOWN = "ErrorCode:DCGM_FR_NVLINK_DOWN GPU:0 link 3 is down Recommended Action=RESTART_VM;"


@pytest.mark.parametrize(
    ("message", "product", "result"),
    [
        (IMEX, "", Standing.SUSPECT),
        (XID_31, "", Standing.SUSPECT),
        (IMEX + XID_31, "", Standing.SUSPECT),
        (IMEX + IMEX[:45], "", Standing.SUSPECT),
        (LINK_DOWN, "NVIDIA-A100-80GB-PCIe", Standing.SUSPECT),
        (LINK_DOWN, "NVIDIA-A100-SXM4-80GB", Standing.QUARANTINED),
        (IMEX + LINK_DOWN, "", Standing.QUARANTINED),
        (LINK_DOWN + XID_31, "", Standing.QUARANTINED),
        (XID_31 + "a GPU is gone", "", Standing.QUARANTINED),
    ],
)
def test_a_false_alarm_only_makes_the_node_a_last_choice(message, product, result):
    alarmed = node(
        conditions={"GpuNvlinkWatch": "True"}, labels={"nvidia.com/gpu.product": product}
    )
    alarmed.condition("GpuNvlinkWatch").message = message
    assert standing(alarmed) == result


def test_eks_reports_the_imex_false_alarm_by_number():
    alarmed = node(conditions={"AcceleratedHardwareReady": "False"})
    alarmed.condition("AcceleratedHardwareReady").reason = "DCGMHealthCode122"
    assert standing(alarmed) == Standing.SUSPECT


def test_a_mistyped_signal_cannot_be_ignored():
    with pytest.raises(ValueError, match="'KernelDeadLock' is not a signal"):
        Quarantine(ignoreSignals=["autopilot.ibm.com/gpuhealth", "KernelDeadLock"])
