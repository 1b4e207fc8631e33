"""A controller with flags of a module's own, and a check that no test makes it raise."""

import pytest

from regang_sandbox.workspace import Workspace


@pytest.fixture
def tuned(module_kube, request):
    """As `cluster`, but the module's tests share a controller that runs with its `FLAGS`."""
    module_kube.regang.start(flags=request.module.FLAGS)
    with Workspace(module_kube.sandbox) as fresh:
        yield fresh


@pytest.fixture(autouse=True)
def nothing_raises(request):
    """The scheduler survives its own faults, which would otherwise hide them from a test."""
    if not {"cluster", "tuned"} & set(request.fixturenames):
        yield
        return
    log = request.getfixturevalue("sandbox").folder / "regang-controller-0.log"
    start = log.stat().st_size if log.exists() else 0
    yield
    written = log.read_bytes()[start:].decode().splitlines()
    faults = [line.replace("\\n", "\n") for line in written if '"exception":' in line]
    assert not faults, faults[0]
