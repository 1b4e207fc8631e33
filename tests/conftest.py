"""One sandbox for each pytest process, and a fresh namespace in it for each test.

| fixture      | Argo    | regang  |
|--------------|---------|---------|
| `kube`       | stopped | stopped |
| `cluster`    | stopped | running |
| `stock_argo` | running | stopped |
| `argo`       | running | running |

Each is a Workspace, and has a module-scoped twin such as `module_argo`. A test may stop, kill or
reconfigure any part: the next test's fixture puts it right. `kueue` adds Kueue to `module_argo`.
"""

import os
import signal
from contextlib import contextmanager

import pytest

from regang_sandbox import tools as programs
from regang_sandbox.sandbox import Sandbox
from regang_sandbox.workspace import Workspace

SANDBOX = pytest.StashKey[Sandbox]()
LOG_OFFSETS = pytest.StashKey[dict]()

# Go's programs take most of the tests' CPU time, and collect garbage less often with this.
os.environ.setdefault("GOGC", "300")

# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def skipping_if_unavailable():
    try:
        yield
    except programs.Unavailable as reason:
        pytest.skip(str(reason))


@pytest.fixture(scope="session")
def tools():
    """Paths of kubectl, helm, argo, kubelet and the control plane's programs."""
    with skipping_if_unavailable():
        return programs.tools()


@pytest.fixture(scope="session")
def argo_unavailable():
    """Why Argo cannot be installed, or None."""
    try:
        programs.argo_tools()
    except programs.Unavailable as reason:
        return str(reason)
    return None


@pytest.fixture(scope="session")
def argo_tools(argo_unavailable):
    if argo_unavailable:
        pytest.skip(argo_unavailable)
    return programs.argo_tools()


@pytest.fixture(scope="session")
def kueue_unavailable(request):
    """Why Kueue is not to be had, or None. It is built only if a selected test needs it."""
    if not any("kueue" in item.fixturenames for item in request.session.items):
        return "no selected test has the kueue fixture"
    try:
        programs.kueue_tools()
    except programs.Unavailable as reason:
        return str(reason)
    return None


@pytest.fixture(scope="session")
def sandbox(tools, argo_unavailable, kueue_unavailable, pytestconfig):
    with Sandbox() as shared:
        pytestconfig.stash[SANDBOX] = shared
        shared.regang.install()
        if not argo_unavailable:
            shared.argo.install()
        if not kueue_unavailable:
            shared.kueue.install()
        yield shared
        del pytestconfig.stash[SANDBOX]


def workspace_fixture(scope, *, with_argo, with_regang):
    @pytest.fixture(scope=scope)
    def workspace(request):
        if with_argo:
            request.getfixturevalue("argo_tools")
        shared = request.getfixturevalue("sandbox")
        shared.control_plane.start()
        shared.start_kubernetes()
        shared.simulator.resend_seconds = 10
        shared.argo.start() if with_argo else shared.argo.stop()
        if not (with_regang and shared.regang.undisturbed()):
            shared.regang.disable()
        if with_regang:
            shared.regang.start()
        if with_regang and with_argo:
            shared.regang.wait_armed()
        with Workspace(shared) as fresh:
            yield fresh

    return workspace


kube = workspace_fixture("function", with_argo=False, with_regang=False)
cluster = workspace_fixture("function", with_argo=False, with_regang=True)
stock_argo = workspace_fixture("function", with_argo=True, with_regang=False)
argo = workspace_fixture("function", with_argo=True, with_regang=True)
module_kube = workspace_fixture("module", with_argo=False, with_regang=False)
module_cluster = workspace_fixture("module", with_argo=False, with_regang=True)
module_stock_argo = workspace_fixture("module", with_argo=True, with_regang=False)
module_argo = workspace_fixture("module", with_argo=True, with_regang=True)


@pytest.fixture(scope="module")
def kueue(kueue_unavailable, module_argo):
    """Kueue, running beside `module_argo`. Its webhooks and objects go when the module ends."""
    if kueue_unavailable:
        pytest.skip(kueue_unavailable)
    running = module_argo.sandbox.kueue
    running.start()
    yield running
    running.stop()


def component_logs(config):
    shared = config.stash.get(SANDBOX, None)
    return {process.log for process in shared.supervisor.processes} if shared else set()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    item.stash[LOG_OFFSETS] = {log: log.stat().st_size for log in component_logs(item.config)}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and report.when != "teardown":
        for log in sorted(component_logs(item.config)):
            written = log.read_bytes()[item.stash[LOG_OFFSETS].get(log, 0) :]
            lines = written.decode(errors="replace").splitlines()
            if log.stem.startswith(("kube-", "etcd", "argo", "agent-")):
                lines = [line for line in lines if line[:1] in "EF" or "level=ERROR" in line][-8:]
            if lines:
                report.sections.append((log.name, "\n".join(line[:400] for line in lines[-60:])))
    return forbid_skips_in_ci(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return forbid_skips_in_ci((yield))


def forbid_skips_in_ci(report):
    if report.skipped and os.environ.get("CI") == "true" and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"Under CI=true a skip is a failure. {report.longrepr[2]}"
    return report
