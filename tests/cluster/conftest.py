"""What the tests of real nodes share. Each module starts a cluster of its own."""

import pytest

from regang_sandbox.real import images
from regang_sandbox.tools import coredns
from tests.conftest import skipping_if_unavailable


@pytest.fixture(scope="session")
def stand_ins(tools, argo_tools):
    """Builds the stand-in images and fetches CoreDNS, outside of any test's time limit."""
    with skipping_if_unavailable():
        images.stand_ins()
        coredns()
