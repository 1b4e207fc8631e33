"""A cluster whose controller runs with the flags in the test module's `FLAGS`."""

import pytest

from regang_sandbox.workspace import Workspace


@pytest.fixture
def tuned(module_kube, request):
    """As `cluster`, but the module's tests share one controller."""
    module_kube.regang.start(flags=request.module.FLAGS)
    with Workspace(module_kube.sandbox) as fresh:
        yield fresh
