"""What the differential test cannot reach, since the sandbox's Kubernetes lacks it."""

import pytest

from regang_controller.scheduler.cache.signatures import footprint_of
from tests.builders import pod


@pytest.mark.parametrize(
    ("asked", "allocated", "actual", "pending", "charged"),
    [
        (2, 2, 2, None, 2),
        (2, 2, 8, None, 8),
        (2, 6, 4, None, 6),
        (8, 2, 2, "Deferred", 8),
        (8, 2, 2, "Infeasible", 2),
    ],
)
def test_a_pod_that_is_resized_as_a_whole(asked, allocated, actual, pending, charged):
    status = {
        "resources": {"requests": {"cpu": actual}},
        "allocatedResources": {"cpu": allocated},
        "conditions": [{"type": "PodResizePending", "reason": pending}] if pending else [],
    }
    resized = pod(gpus=0, resources={"requests": {"cpu": asked}}, status=status)

    assert dict(footprint_of(resized).requests)["cpu"] == 1000 * charged
