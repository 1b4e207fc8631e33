import pytest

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
