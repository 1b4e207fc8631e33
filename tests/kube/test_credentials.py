"""Given the same files and environment, regang and kubectl reach one server as one user."""

import asyncio
import contextlib
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml
from kubernetes.config import incluster_config

from regang.kube import credentials
from regang.kube.client import Client
from regang.kube.errors import ApiError
from regang.kube.meta import Object
from regang_plugin.api import Api
from tests.cli.running import error

WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
REVIEW = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty home and working directory, and no variable that says where a cluster is."""
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith(("KUBE", "POD_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@contextlib.contextmanager
def refusing_server():
    """Yields its URL and the requests that it has refused. It also poses as a proxy."""
    requests = []

    class Refuse(BaseHTTPRequestHandler):
        def refuse(self):
            requests.append((self.command, self.headers["Authorization"]))
            self.send_error(403)

        do_GET = do_DELETE = do_CONNECT = refuse

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Refuse) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def config(name, cluster, user, *, current=True, **context):
    return {
        "current-context": name if current else "",
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, **context}}],
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
    }


def write(files):
    for name, content in files.items():
        path = Path(name)
        path.parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else yaml.safe_dump(content))
        path.chmod(0o700)


def sandbox_entries(kube, host):
    """The sandbox's cluster under another name for its address, and its administrator."""
    stored = yaml.safe_load(kube.kubeconfig.read_text())
    cluster = stored["clusters"][0]["cluster"]
    renamed = {"server": cluster["server"].replace("127.0.0.1", host)}
    return cluster | renamed | {"tls-server-name": "127.0.0.1"}, stored["users"][0]["user"]


@pytest.fixture(scope="module")
def files(module_kube):
    """`staging` and `prod` differ in the server's name, the user and the namespace."""
    kube, plane = module_kube, module_kube.sandbox.control_plane
    token = {}
    for name in ("staging", "prod"):
        kube.api.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})
        token[name] = plane.token(kube.namespace, name)
    here, admin = sandbox_entries(kube, "127.0.0.1")
    there, _ = sandbox_entries(kube, "localhost")
    staging = config("staging", here, {"token": token["staging"]}, namespace="team-s")
    prod = config("prod", there, {"token": token["prod"]}, namespace="team-p")
    version = "client.authentication.k8s.io/v1"
    issued = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": token["prod"]}}
    login = {"apiVersion": version, "command": "./login", "interactiveMode": "Never"}
    someone = {"as": "jo", "as-uid": "7", "as-groups": ["a", "b"]}
    someone["as-user-extra"] = {"example.com/Scope": ["read", "write"]}
    blanks = {"certificate-authority-data": "", "proxy-url": ""}
    return {
        "staging": staging,
        "prod": prod,
        ".kube/config": prod,
        "empty": "",
        "nulls": {"clusters": None, "contexts": None, "users": None, "current-context": None},
        "broken": "a: [",
        "no-current": prod | {"current-context": ""},
        "only-current": {"current-context": "prod"},
        "same-names": config("staging", there, {"token": token["prod"]}),
        "twice": staging | {"clusters": staging["clusters"] * 2},
        "sub/token": token["prod"] + "\n",
        "sub/ca.crt": plane.credentials.certificate.read_text(),
        "sub/login": f"#!/bin/sh\necho '{json.dumps(issued)}'\n",
        "sub/token-file": config("staging", here, {"tokenFile": "token", "token": ""}),
        "sub/both-tokens": config("c", here, {"tokenFile": "token", "token": token["staging"]}),
        "sub/ca": config("c", here | blanks | {"certificate-authority": "ca.crt"}, admin),
        "sub/exec": {"users": [{"name": "staging", "user": {"exec": login}}]},
        "as": config("c", here, admin | someone),
        "as-nobody": config("c", here, admin | {"as-groups": ["a"]}),
    }


def kubectl(tools, *arguments):
    done = subprocess.run([tools.kubectl, *arguments], capture_output=True, text=True, input="")
    print(done.stderr)
    return None if done.returncode else done.stdout


def kubectl_reaches(tools, flags):
    given = [f"--{flag}={value}" for flag, value in flags.items()]
    Path("review.json").write_text(json.dumps(REVIEW))
    review = kubectl(tools, *given, "create", "--raw", WHO_AM_I, "-f", "review.json")
    if review is None:
        return None
    view = json.loads(kubectl(tools, *given, "config", "view", "--minify", "-o", "json"))
    return (
        view["clusters"][0]["cluster"]["server"].removeprefix("https://"),
        view["contexts"][0]["context"].get("namespace", "default"),
        json.loads(review)["status"]["userInfo"],
    )


async def regang_reaches(flags):
    try:
        found = credentials.load(**flags)
    except credentials.CredentialsError:
        return None
    async with Client(found) as client:
        user = json.loads(await client.create(WHO_AM_I, REVIEW))["status"]["userInfo"]
    return found.server.removeprefix("https://"), found.namespace, user


@pytest.mark.parametrize(
    ("listed", "flags", "user"),
    [
        ("staging:prod", {}, "staging"),
        ("prod:staging", {}, "prod"),
        ("staging:no-current", {}, "staging"),
        ("no-current:staging", {}, "staging"),
        ("only-current:staging:no-current", {}, "prod"),
        ("staging:same-names", {}, "staging"),
        ("same-names:staging", {}, "prod"),
        ("empty:nulls::missing:staging:staging", {}, "staging"),
        ("no-current", {"context": "prod"}, "prod"),
        ("staging:prod", {"context": "prod"}, "prod"),
        ("prod", {"kubeconfig": "staging"}, "staging"),
        ("", {}, "prod"),
        ("sub/token-file", {}, "prod"),
        ("sub/both-tokens", {}, "prod"),
        ("sub/exec:staging", {}, "prod"),
        ("sub/ca", {}, "admin"),
        ("as", {}, "jo"),
        ("as-nobody", {}, None),
        ("staging:broken", {}, None),
        ("twice", {}, None),
        ("staging", {"context": "prod"}, None),
        ("staging", {"kubeconfig": "missing"}, None),
        ("staging", {"kubeconfig": "staging:prod"}, None),
    ],
)
def test_kubeconfig_files_are_read_as_kubectl_reads_them(
    tools, files, home, monkeypatch, listed, flags, user
):
    write(files)
    monkeypatch.setenv("KUBECONFIG", listed)
    expected = kubectl_reaches(tools, flags)
    assert (expected and expected[2]["username"].rpartition(":")[2]) == user
    assert asyncio.run(regang_reaches(flags)) == expected


def test_uninstall_acts_on_the_cluster_that_kubectl_asks(tools, home, monkeypatch):
    with refusing_server() as (staging, asked), refusing_server() as (prod, spared):
        servers = {"staging": staging.removeprefix("http://"), "prod": prod}
        write({n: config(n, {"server": url}, {"token": "t"}) for n, url in servers.items()})
        monkeypatch.setenv("KUBECONFIG", "staging:prod")
        kubectl(tools, "get", "--raw", "/version")
        error("uninstall", "--yes", on="staging:prod")
    # Neither sends a token over plain HTTP.
    assert (set(asked), spared) == ({("GET", None), ("DELETE", None)}, [])


def test_a_refused_token_is_not_replaced_by_another_clusters(home, monkeypatch):
    def named(name):
        return config(name, {"server": f"https://{name}.example"}, {"token": name})

    write({"first": named("staging"), "second": named("prod")})
    monkeypatch.setenv("KUBECONFIG", "first:second")
    found = credentials.load()
    write({"first": named("staging") | {"current-context": "prod"}})
    assert found.headers(refused=True) == [("Authorization", "Bearer staging")]


async def through_client():
    async with Client(credentials.load()) as client:
        await client.request("GET", "/version")


async def through_plugin():
    api = Api(None)
    try:
        await api.find("/version", Object)
    finally:
        await api.close()


@pytest.mark.parametrize(
    ("host", "variables", "proxied"),
    [
        # 0.0.0.0 leads to the sandbox, but does not count as loopback.
        ("0.0.0.0", {"HTTPS_PROXY": "{url}"}, True),
        ("0.0.0.0", {"https_proxy": "{address}", "NO_PROXY": "10.0.0.0/8,.svc"}, True),
        ("0.0.0.0", {"HTTPS_PROXY": "{url}", "NO_PROXY": "a.example, 0.0.0.0"}, False),
        ("0.0.0.0", {"HTTPS_PROXY": "{url}", "no_proxy": "0.0.0.0/8"}, False),
        ("0.0.0.0", {"HTTPS_PROXY": "{url}", "NO_PROXY": "*", "no_proxy": "a.example"}, False),
        ("0.0.0.0", {"HTTP_PROXY": "{url}", "ALL_PROXY": "{url}"}, False),
        ("127.0.0.1", {"HTTPS_PROXY": "{url}"}, False),
        ("127.0.0.1", {"proxy-url": "{url}", "NO_PROXY": "*"}, True),
    ],
)
def test_the_proxy_is_used_when_kubectl_uses_it(
    tools, module_kube, home, monkeypatch, host, variables, proxied
):
    cluster, admin = sandbox_entries(module_kube, host)
    with refusing_server() as (url, requests):
        for name, template in variables.items():
            value = template.format(url=url, address=url.removeprefix("http://"))
            if name == "proxy-url":
                cluster[name] = value
            else:
                monkeypatch.setenv(name, value)
        write({".kube/config": config("c", cluster, admin)})
        answered = kubectl(tools, "get", "--raw", "/version") is not None
        assert (bool(requests), answered) == (proxied, not proxied)
        for ask in (through_client, through_plugin):
            requests.clear()
            with pytest.raises(ApiError) if proxied else contextlib.nullcontext():
                asyncio.run(ask())
            assert bool(requests) == proxied


@pytest.fixture
def pod(home, monkeypatch, module_kube):
    """The files and variables that a kubelet gives a pod. Nothing connects to the address."""
    authority = module_kube.sandbox.control_plane.credentials.certificate
    write({"account/token": "t", "account/namespace": "ours"})
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(home / "account/token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(authority))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "10.96.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "443")


@pytest.mark.parametrize(
    ("host", "no_proxy", "proxied"),
    [
        ("10.96.0.1", "10.96.0.0/12", False),
        ("10.96.0.1", "10.96.0.1", False),
        ("10.96.0.1", "10.96.0.10,10.0.0.0/16", True),
        ("fd00::1", "fd00::/108", False),
        ("api.hcp.example", ".hcp.example", False),
        ("api.hcp.example", "*.hcp.example", False),
        ("api.hcp.example", "cp.example", True),
    ],
)
def test_no_proxy_holds_in_a_pod(pod, monkeypatch, host, no_proxy, proxied):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", host)
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.example:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert credentials.load().proxy == ("http://proxy.example:3128" if proxied else None)


def test_a_kubeconfig_outranks_the_pods_account(pod):
    found = credentials.load()
    assert (found.server, found.namespace) == ("https://10.96.0.1:443", "ours")
    write({".kube/config": config("c", {"server": "https://other.example"}, {"token": "t"})})
    assert credentials.load().server == "https://other.example"


def test_a_socks_proxy_is_refused_by_name(home):
    cluster = {"server": "https://api.example", "proxy-url": "socks5://proxy.example:1080"}
    write({".kube/config": config("c", cluster, {"token": "t"})})
    with pytest.raises(credentials.CredentialsError, match="socks5"):
        credentials.load()
