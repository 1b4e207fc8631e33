"""The dashboard in Chromium, over a real API server."""

import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from regang.api import names
from regang.api.gang import Cause
from regang.kube.meta import timestamp
from regang_sandbox.nodes import outcomes
from regang_sandbox.waiting import until
from tests import workflows
from tests.builders import GPU, REJECTED, pod, raw_pod
from tests.cli.objects import kubeconfig_with, member, placeholder, store_own_pod
from tests.cli.running import error, run
from tests.cli.staged import busy_board, empty_board, quarantine, serving
from tests.gangs import scenes
from tests.incidents.records import failure, incident, manifest

MARKUP = "<img src=x onerror=\"document.title='run'\"><b id=injected>"
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    page, crashes = browser.new_page(viewport={"width": 1280, "height": 900}, timezone_id="UTC"), []
    page.on("pageerror", crashes.append)
    yield page
    page.close()
    assert not crashes


@contextmanager
def dashboard(workspace):
    """`workspace` may also be the path of a kubeconfig."""
    command = [Path(sys.executable).with_name("regang"), "dashboard"]
    command += ["--kubeconfig", getattr(workspace, "kubeconfig", workspace)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            yield process, httpx.URL(process.stdout.readline().strip())
        finally:
            process.kill()


def test_the_page_follows_the_cluster(cluster, page):
    cluster.nodes.add("a", "b")
    with dashboard(cluster) as (process, url):
        page.goto(str(url))
        expect(page.locator("#link")).to_have_text("Live")
        expect(page.locator("#fleet .use-0")).to_have_count(2)

        run("quarantine", "b", "--reason", MARKUP, on=cluster)
        expect(page.locator("[data-node=b]")).to_have_class("quarantined")
        expect(page.locator("#troubled")).to_contain_text(MARKUP)

        cluster.pods.on_start(
            lambda new: (
                outcomes.Rejection("OutOfcpu", MARKUP) if new["metadata"]["name"] == "pod" else None
            )
        )
        cluster.api.create(raw_pod(namespace=cluster.namespace))
        expect(page.locator("#verdicts")).to_contain_text(f"rejected: {MARKUP}")
        cluster.api.delete("Pod", "pod", grace=0)

        for index in range(2):
            member(cluster.api, "pair", index, size=2)
        expect(page.locator("#gangs")).to_contain_text("1 is quarantined")
        run("release", "b", on=cluster)
        expect(page.locator("#fleet .use-4")).to_have_count(2)
        expect(page.locator("#gangs")).to_have_text("No gang is waiting.")
        expect(page.locator("#totals")).to_contain_text("16of 16 usable")
        expect(page.locator("#verdicts")).to_contain_text("admission-race")
        assert (page.title(), page.locator("main img, #injected").count()) == ("regang", 0)

        cluster.api.delete("Pod", grace=0)
        cluster.nodes.delete("b")
        expect(page.locator("#fleet i")).to_have_class(["use-0"])

        process.send_signal(signal.SIGINT)
        assert (process.wait(), "Traceback" in process.stderr.read()) == (0, False)
        expect(page.locator("#notices")).to_contain_text("has stopped")


def test_a_reservation_shows_on_its_nodes_until_it_ends(kube, page):
    kube.nodes.add("a", "b", "c", inert=True)
    home, holder = kube.api.within(names.NAMESPACE), {"namespace": "llm", "gang": MARKUP}
    with dashboard(kube) as (_, url):
        page.goto(str(url))
        expect(page.locator("#reservations")).to_have_text("No room is reserved.")
        try:
            store_own_pod(home, placeholder("reservation-1", "a", holder))
            store_own_pod(home, placeholder("reservation-1", "c", holder, standby=True))
            store_own_pod(home, placeholder("reservation-1", "b", holder, gpus=4))
            expect(page.locator("#fleet i")).to_have_class([*["use-0 reserved"] * 2, "use-0"])
            expect(page.locator("#totals")).to_contain_text("0of 24GPUs reserved12")
            expect(page.locator("#reservations")).to_contain_text("12 GPUs on a, b are reserved")
            expect(page.locator("#gangs")).to_contain_text(f"next attempt of gang {MARKUP}")
            page.hover("[data-node=b]")
            expect(page.locator("#picked")).to_contain_text(
                f"4 GPUs reserved for llm/{MARKUP} to restart, until 2096-10-02T07:06:40Z"
            )
            page.fill("#filter", "llm/")
            expect(page.locator("#fleet i:not(.dimmed)")).to_have_count(2)
            assert page.locator("main img, #injected").count() == 0
        finally:
            home.delete("Pod", grace=0)
        expect(page.locator("#fleet .reserved")).to_have_count(0)


def test_only_its_owner_can_read_it(cluster):
    with dashboard(cluster) as (process, url), httpx.Client(trust_env=False) as http:
        sockets = psutil.Process(process.pid).net_connections()
        assert [s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN] == ["127.0.0.1"]
        assert "default-src 'self'" in http.get(url).headers["Content-Security-Policy"]
        assert http.get(url, headers={"Host": "localhost:9"}).status_code == 200
        for host in ("rebound.example", "127.0.0.1.example", f"localhost.example:{url.port}"):
            assert http.get(url.join("state"), headers={"Host": host}).status_code == 403
        for path in ("/", "/state", "/wrong/state", "/é/", f"{url.path}..%2Fserver.py"):
            assert http.get(url.join(path)).status_code == 404
        assert http.get(url.join("state?period=year")).status_code == 400
        assert http.post(url.join("state")).is_client_error
        assert "already in use" in error("dashboard", "--port", url.port, on=cluster)


def test_the_history_needs_no_pod(kube, page):
    now = time.time()
    gang = {"workflow": "sweep", "step": "sweep.fit(0)", "gang": "fit", "members": 3, "gpus": 24}
    recent = failure(-7200, started=-9000, restarted=-6600, start=now, **gang)
    old = failure(-3 * 86400, restarted=-3 * 86400 + 900, start=now, workflow="old")
    kube.api.create(manifest(incident(recent, namespace=kube.namespace, summary=MARKUP)))
    with dashboard(kube) as (_, url):
        page.goto(str(url))
        rows = page.locator("#verdicts li")
        expect(rows).to_have_count(1)
        for fact in ("/sweep · fit", MARKUP, "gang of 3", "restarted in 10 min", "Retry succeeded"):
            expect(rows).to_contain_text(fact)
        expect(page.locator("#lost li")).to_have_text(
            ["4 idle", "12 redone at most", "from 1 failure"]
        )

        kube.api.create(manifest(incident(old, namespace=kube.namespace)))
        expect(page.locator("#lost")).to_contain_text("6 idle")
        bars = page.locator('#chart .idle:not([height="0"])')
        expect(bars).to_have_count(2)
        earlier, later = (float(bar.get_attribute("height")) for bar in bars.all())
        assert later == pytest.approx(2 * earlier)
        page.get_by_role("button", name="24 hours").click()
        expect(rows).to_have_count(1)

        page.get_by_role("button", name="gpu-1").click()
        expect(page.locator("#node")).to_contain_text("no longer has this node")
        expect(page.locator("#node-failures li[data-key]")).to_have_count(2)
        told = r"Repeat offender At fault 2 times.*2 failures, 6 GPU-hours idle and up to 12 redone"
        expect(page.locator("#node-total")).to_have_text(re.compile(told))
        kube.api.delete("Incident")
        expect(page.locator("#chart")).to_have_text("No incident in the last 24 hours.")


def test_each_failure_is_one_row_that_tells_how_its_retry_went(argo, page):
    argo.nodes.add("a", "b")
    argo.enable_plugin()
    long_name = "retry-on-error-with-a-name-that-is-as-long-as-they-come"
    script, retried = scenes.FIRST_TRY_HANGS, {"retryStrategy": scenes.ON_ERROR}
    always = {"retryPolicy": "Always", "limit": "1"}
    with dashboard(argo) as (_, url):
        page.goto(str(url))
        argo.submit(scenes.workflow("plugin", scenes.plugin_step(script=script, **retried)))
        argo.submit(scenes.workflow("steps", *scenes.step_gang(3, script, **retried)))
        argo.submit(scenes.workflow(long_name, workflows.step("exit 3", retryStrategy=always)))
        for name, size in (("plugin", 2), ("steps", 3)):
            lost = scenes.running(argo, size, scenes.of_workflow(name))[-1]
            argo.pods.end(lost, outcomes.evicted())
        for name in ("plugin", "steps", long_name):
            argo.finished(name)

        def rows(workflow):
            return page.locator("#verdicts li", has_text=f"{argo.namespace}/{workflow}")

        for name, size in (("plugin", 2), ("steps", 3)):
            told = rf"^infrastructure.*node-pressure.*Retry succeeded.*gang of {size}"
            expect(rows(name)).to_have_text([re.compile(told)])
        for end in ("Retry failed attempt 0", "Not retried attempt 1"):
            expect(rows(long_name).filter(has_text=end)).to_contain_text("exit-code")
        expect(page.locator("#verdicts li")).to_have_count(4)
        cut = "all => all.filter(e => e.scrollWidth > e.clientWidth + 1 && e.clientWidth).length"
        assert page.locator("html, #verdicts, #verdicts *").evaluate_all(cut) == 0


def test_a_large_gang_is_one_row_and_a_cut_list_says_so(page):
    board, now = empty_board(), int(time.time())
    cause = Cause(pod="fit-0", at=now, infrastructure=True, rule="gpu-xid", message="rank 0: Xid")
    stopped = {names.STOPPED_FOR: cause.model_dump_json()}
    ended = {"phase": "Failed", "reason": "DeadlineExceeded"}
    for rank in range(110):
        one = pod(f"fit-{rank}", labels={names.GANG: "fit"}, annotations=stopped, status=ended)
        board.on_pod(None, one)
    board.on_pod(None, pod("agent", labels={names.ARGO_COMPONENT: "agent"}, status=ended))
    for index in range(29):
        board.on_pod(None, pod(f"lone-{index}", status=REJECTED))
    with serving(board) as url:
        page.goto(url)
        expect(page.locator("#verdicts .remark")).to_contain_text("and 5 more")
        page.get_by_role("button", name="Show more").click()
        expect(page.locator("#verdicts li")).to_have_count(30)
        gang = page.locator("#verdicts li", has_text="gang of 110")
        expect(gang).to_have_text(re.compile("^infrastructure.*rank 0: Xid.*gpu-xid"))


def test_a_node_is_reached_by_keyboard_and_tells_its_story(kube, page):
    kube.nodes.add("gpu-1", "gpu-2", "gpu-10", inert=True)
    now = time.time()
    kube.api.patch("Node", "gpu-2", {"metadata": {"annotations": quarantine(now)}})
    kube.api.patch("Node", "gpu-10", {"status": {"allocatable": {GPU: "0"}}}, sub="status")
    labels = {names.ARGO_WORKFLOW: "tune"}
    kube.api.create(raw_pod("fit", namespace=kube.namespace, labels=labels, nodeName="gpu-2"))
    with dashboard(kube) as (_, url):
        page.goto(str(url))
        expect(page.locator("#fleet i")).to_have_class(["use-0", "quarantined", "degraded"])
        expect(page.locator("#troubled")).to_contain_text("Degradedgpu-10")
        expect(page.locator("#totals")).to_contain_text("0of 8 usableGPUs not usable16of 24")

        for key in ("Tab", "Tab", "Tab", "ArrowRight", "Enter"):
            page.keyboard.press(key)
        expect(page.get_by_role("dialog", name="gpu-2")).to_contain_text("8 healthy, 0 usable")
        expect(page.locator("#node-pods")).to_contain_text(f"workflow {kube.namespace}/tune")
        for part, fact, ago in (("strikes", "no-healthy-devices", 900), ("probes", "Failed", 60)):
            clock = timestamp(now - ago)[11:19]
            expect(page.locator(f"#node-{part}")).to_have_text(re.compile(f"{fact}.*{clock}"))
        page.keyboard.press("Escape")
        expect(page.locator("#node")).to_be_hidden()
        expect(page.locator("[data-node=gpu-2]")).to_be_focused()


def test_the_filter_and_the_themes(page):
    with serving(busy_board(20, incidents=40)) as url:
        page.goto(url)
        lit = page.locator("#fleet i:not(.dimmed)")
        expect(lit).to_have_count(20)
        idle = page.locator("#fleet .use-0").count()
        for text, count in (("gpu-1*", 11), ("gpu-1", 1), ("idle", idle), ("gpu-2 gpu-3", 2)):
            page.fill("#filter", text)
            expect(lit).to_have_count(count)
            expect(page.locator("#troubled li")).to_have_count(count)
        page.fill("#filter", "workflow:job-1 -node:gpu-7")
        page.reload()
        expect(page.locator("#pods b")).to_have_text(["team/run-5", "team/run-6"])
        expect(page.locator("#verdicts")).to_have_text("Nothing matches the filter.")

        expect(page.locator("body")).to_have_css("background-color", "rgb(243, 245, 248)")
        page.emulate_media(color_scheme="dark")
        expect(page.locator("body")).to_have_css("background-color", "rgb(13, 17, 23)")
        page.get_by_role("button", name="Light theme").click()
        page.reload()
        expect(page.locator("body")).to_have_css("background-color", "rgb(243, 245, 248)")


def test_it_says_why_it_is_not_live(cluster, page):
    cluster.nodes.add("a", inert=True)
    link, notices = page.locator("#link"), page.locator("#notices")
    with dashboard(cluster) as (process, url):
        page.goto(str(url))
        expect(page.locator("#troubled")).to_have_text("Every node is healthy.")
        cluster.regang.stop()
        expect(link).to_have_text("Controller down")
        expect(page.locator("#troubled")).to_contain_text("may be out of date")

        for suspended, name in (
            (cluster.sandbox.control_plane.apiserver, "The API server"),
            (process, "regang dashboard"),
        ):
            suspended.send_signal(signal.SIGSTOP)
            try:
                told = rf"{name} does not answer\. The data is ([4-9]|\d\d+) s old"
                expect(notices).to_contain_text(re.compile(told))
                expect(link).to_have_text("Stale")
                expect(page.locator("main")).not_to_have_css("opacity", "1")
            finally:
                suspended.send_signal(signal.SIGCONT)
            expect(link).to_have_text("Controller down")


def test_it_names_the_rights_that_are_missing(kube, page):
    rbac, account = "rbac.authorization.k8s.io", kubeconfig_with(kube, [])
    head = {"apiVersion": f"{rbac}/v1", "metadata": {"name": kube.namespace}}
    kinds = {"apiGroups": ["", names.GROUP], "resources": ["nodes", "gangs", "pods"]}
    rules = [kinds | {"verbs": ["list"]}, kinds | {"resources": ["nodes", "gangs"], "verbs": ["*"]}]
    subjects = [{"kind": "ServiceAccount", "name": "limited", "namespace": kube.namespace}]
    role = {"apiGroup": rbac, "kind": "ClusterRole", "name": kube.namespace}
    kube.api.create(head | {"kind": "ClusterRole", "rules": rules})
    kube.api.create(head | {"kind": "ClusterRoleBinding", "roleRef": role, "subjects": subjects})
    until(lambda: run("gangs", "-A", on=account, code=None).exit_code == 0, "the rights to hold")
    with dashboard(account) as (_, url):
        page.goto(str(url))
        expect(page.locator("#notices li")).to_have_text(
            [
                re.compile(r'cannot watch resource "pods".*The data is \d+ s old'),
                re.compile("cannot tell whether the controller runs"),
                re.compile('cannot list resource "incidents"'),
            ]
        )
        expect(page.locator("#link")).to_have_text("Stale")
        kube.api.patch("ClusterRole", kube.namespace, {"rules": [kinds | {"verbs": ["*"]}]})
        expect(page.locator("#link")).to_have_text("Live")


def test_five_thousand_nodes_fit_on_one_screen(page):
    with serving(busy_board(5000)) as url:
        page.goto(url)
        expect(page.locator("#fleet i")).to_have_count(5000)
        expect(page.locator("#fleet")).to_be_in_viewport(ratio=1)
        bad = page.locator("#fleet .quarantined").first
        name = bad.get_attribute("data-node")
        assert bad.bounding_box()["width"] >= 7
        bad.hover()
        expect(page.locator("#picked")).to_contain_text(f"{name} · Quarantined")
        page.fill("#filter", name)
        expect(page.locator("#fleet i:not(.dimmed)")).to_have_count(1)
        expect(page.locator("#troubled li")).to_have_count(1)
