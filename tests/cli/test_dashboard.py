"""The dashboard in Chromium, over a real API server."""

import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from regang.api import names
from regang_sandbox.nodes import outcomes
from tests.builders import raw_pod
from tests.cli.objects import member, placeholder, store_own_pod
from tests.cli.running import error, run
from tests.cli.staged import busy_board, serving

MARKUP = "<img src=x onerror=\"document.title='run'\"><b id=injected>"
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    page, crashes = browser.new_page(viewport={"width": 1440, "height": 900}), []
    page.on("pageerror", crashes.append)
    yield page
    page.close()
    assert not crashes


@contextmanager
def dashboard(workspace):
    command = [Path(sys.executable).with_name("regang"), "dashboard"]
    command += ["--kubeconfig", workspace.kubeconfig]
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
            lambda pod: (
                outcomes.Rejection("OutOfcpu", MARKUP) if pod["metadata"]["name"] == "pod" else None
            )
        )
        cluster.api.create(raw_pod(namespace=cluster.namespace))
        expect(page.locator("#verdicts")).to_contain_text(f"rejected: {MARKUP}")
        cluster.api.delete("Pod", "pod", grace=0)

        for index in range(2):
            member(cluster.api, "pair", index, size=2)
        expect(page.locator("#gangs")).to_contain_text("nvidia.com/gpu")
        run("release", "b", on=cluster)
        expect(page.locator("#fleet .use-4")).to_have_count(2)
        expect(page.locator("#gangs")).to_have_text("No gang is waiting.")
        expect(page.locator("#totals")).to_contain_text("16of 16")
        expect(page.locator("#verdicts")).to_contain_text("admission-race")
        assert (page.title(), page.locator("main img, #injected").count()) == ("regang", 0)

        cluster.api.delete("Pod", grace=0)
        cluster.nodes.delete("b")
        expect(page.locator("#fleet i")).to_have_class(["use-0"])

        process.send_signal(signal.SIGINT)
        assert (process.wait(), "Traceback" in process.stderr.read()) == (0, False)
        expect(page.locator("#link")).to_contain_text("has stopped")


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
            expect(page.locator("#totals")).to_contain_text("0of 24GPUs reserved12for 1 gang")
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
        assert http.post(url.join("state")).is_client_error
        assert "already in use" in error("dashboard", "--port", url.port, on=cluster)


def test_stale_data_is_marked(page):
    troubles = [None]
    with serving(busy_board(10), lambda: troubles[-1]) as url:
        page.goto(url)
        expect(page.locator("#link")).to_have_text("Live")
        troubles.append("no answer from the cluster")
        expect(page.locator("#link")).to_have_text("no answer from the cluster")
        expect(page.locator("main")).not_to_have_css("opacity", "1")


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
