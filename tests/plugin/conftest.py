"""The plugin's app in front of a mocked API server."""

import json

import httpx
import pytest
import respx
import yaml
from fastapi.testclient import TestClient

from regang_plugin.api import Api
from regang_plugin.app import create_app

SERVER = "https://127.0.0.1:1"
GANGS = f"{SERVER}/apis/regang.io/v1alpha1/namespaces/team/gangs"
WORKFLOW = f"{SERVER}/apis/argoproj.io/v1alpha1/namespaces/team/workflows/wf"
NOT_FOUND = {"message": "not found"}


class Plugin:
    def __init__(self, client, router):
        self.client = client
        self.gangs = {}
        self.owner = {"name": "wf", "namespace": "team", "uid": "uid-1"}
        started = {"startedAt": "2026-01-01T00:00:00Z"}
        self.workflow = {"metadata": dict(self.owner), "spec": {}, "status": started}
        self.watch = router.get(GANGS).respond(200)
        self.get = router.get(url__startswith=f"{GANGS}/").mock(side_effect=self._get)
        self.create = router.post(GANGS).mock(side_effect=self.store)
        self.delete = router.delete(url__startswith=f"{GANGS}/").respond(200, json={})
        router.get(WORKFLOW).mock(side_effect=lambda _: self._found(self.workflow))

    @property
    def gang(self):
        (only,) = self.gangs.values()
        return only

    def send(self, content, token="secret"):
        headers = {"Authorization": f"Bearer {token}"} if token is not None else {}
        return self.client.post("/api/v1/template.execute", content=content, headers=headers)

    def call(self, template):
        response = self.send(
            json.dumps({"workflow": {"metadata": self.owner}, "template": template})
        )
        assert response.status_code == 200
        return response.json()

    def store(self, request):
        gang = json.loads(request.content)
        gang["metadata"] |= {"uid": "gang-uid", "creationTimestamp": "2026-01-01T00:00:05Z"}
        stored = self.gangs.setdefault(gang["metadata"]["name"], gang)
        return httpx.Response(201 if stored is gang else 409, json=gang)

    def _get(self, request):
        return self._found(self.gangs.get(request.url.path.rpartition("/")[2]))

    def _found(self, found):
        return httpx.Response(200 if found else 404, json=found or NOT_FOUND)


@pytest.fixture
def kubeconfig(tmp_path):
    path = tmp_path / "kubeconfig"
    config = {
        "clusters": [{"name": "c", "cluster": {"server": SERVER}}],
        "users": [{"name": "u", "user": {"token": "api-token"}}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "x",
    }
    path.write_text(yaml.safe_dump(config))
    return path


@pytest.fixture
def plugin(kubeconfig):
    with (
        respx.mock(assert_all_called=False) as router,
        TestClient(create_app(b"secret", Api(str(kubeconfig)))) as client,
    ):
        yield Plugin(client, router)
