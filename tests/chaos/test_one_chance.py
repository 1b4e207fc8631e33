"""A webhook's reads and a leader's resignation get no second reconcile, so they must insist."""

from collections import Counter

import pytest

from benchmarks.chaos.proxy import Proxy
from regang_sandbox.installation import ACCOUNT, NAMESPACE
from regang_sandbox.nodes import outcomes
from tests.workflows import (
    ON_ERROR,
    cover_by_default,
    dag,
    phases,
    step,
    task,
    workflow,
    workflow_of,
)

FATES = {
    "needs-its-workflow": outcomes.evicted(),
    "needs-its-log": outcomes.Exit(1, log="CUDA error: uncorrectable ECC error encountered\n"),
    "needs-its-count": outcomes.no_healthy_devices(),
}


class Stammerer(Proxy):
    """Refuses every other request for each of these paths."""

    def __init__(self, control_plane):
        super().__init__(control_plane, replicas=1, seed=0)
        self.paths = ["/workflows/", "/log"]
        self.asked = Counter()

    def mishap(self, request):
        if not any(part in request.path for part in self.paths):
            return None
        self.asked[request.method, request.path] += 1
        return 429 if self.asked[request.method, request.path] % 2 else None


@pytest.fixture
def proxy(stock_argo):
    sandbox = stock_argo.sandbox
    proxy = Stammerer(sandbox.control_plane)
    sandbox.background.run(proxy.serve())
    token = sandbox.control_plane.token(NAMESPACE, ACCOUNT)
    sandbox.regang.start(kubeconfigs=proxy.kubeconfigs(token))
    yield proxy
    sandbox.regang.disable()
    sandbox.background.run(proxy.close())


def test_one_refusal_costs_neither_a_retry_nor_the_handover(stock_argo, proxy):
    argo = stock_argo
    argo.nodes.add("a", "b", "c")
    cover_by_default(argo, {"limit": 1})
    argo.regang.wait_armed()
    fates = dict(FATES)
    argo.pods.on_start(lambda pod: fates.pop(workflow_of(pod), None))
    argo.submit(workflow("needs-its-workflow", dag(task("main"), retryStrategy=ON_ERROR), step()))
    argo.submit(workflow("needs-its-log", step(retryStrategy=ON_ERROR)))
    argo.finished("needs-its-log")
    argo.submit(workflow("needs-its-count", step()))
    ends = {name: phases(argo.finished(name)) for name in FATES}
    assert not fates
    assert ends.pop("needs-its-count") == ["Succeeded"]
    assert list(ends.values()) == [["Error", "Succeeded"]] * 2

    proxy.paths.append("/leases/")
    argo.regang.stop()
    assert not argo.api.get("Lease", "regang", NAMESPACE)["spec"].get("holderIdentity")
