import asyncio
import json
import subprocess
import sys

import httpx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from regang_sandbox.waiting import until
from tests.gangs.scenes import container, template

ID = "wf.train/0"


def step(**body):
    whole = {"id": ID, "replicas": 2, "template": template()} | body
    return {"name": "train", "plugin": {"gang": {k: v for k, v in whole.items() if v is not None}}}


def roles(*counts):
    return [{"name": f"r{i}", "replicas": n, "template": template()} for i, n in enumerate(counts)]


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def test_a_step_becomes_one_gang_however_often_argo_asks(plugin):
    replies = [plugin.call(step(replicas="4", scheduleTimeout="2m")) for _ in range(3)]

    assert [reply["node"]["phase"] for reply in replies] == ["Pending"] * 3
    assert all(reply["requeue"] for reply in replies)
    assert plugin.create.call_count == 1
    assert plugin.create.calls.last.request.headers["Authorization"] == "Bearer api-token"
    assert plugin.gang["spec"] == {"replicas": 4, "scheduleTimeout": 120, "template": template()}
    assert plugin.gang["metadata"]["ownerReferences"][0]["uid"] == "uid-1"


def test_loop_items_and_attempts_get_gangs_of_their_own(plugin):
    for identity in ("wf.t(0:a/b)/0", "wf.t(1:a/b)/0", "wf.t(1:a/b)/1", "wf.u/{{retries}}"):
        plugin.call(step(id=identity))
    assert len(plugin.gangs) == 4


@pytest.mark.parametrize(
    ("status", "node"),
    [
        ({"phase": "Scheduling", "message": "m"}, {"phase": "Pending", "message": "m"}),
        ({"phase": "Running", "outcome": "Error"}, {"phase": "Running", "message": "Running"}),
        ({"phase": "Error", "message": "m", "new": 1}, {"phase": "Error", "message": "m"}),
        (
            {"phase": "Succeeded", "message": "m", "result": "0.9"},
            {"phase": "Succeeded", "message": "m", "outputs": {"result": "0.9", "exitCode": "0"}},
        ),
        (
            {
                "phase": "Failed",
                "message": "m",
                "cause": {
                    "at": 1,
                    "infrastructure": False,
                    "rule": "",
                    "message": "",
                    "exitCode": 3,
                },
            },
            {"phase": "Failed", "message": "m", "outputs": {"exitCode": "3"}},
        ),
    ],
)
def test_the_status_becomes_the_reply_and_only_an_open_step_is_requeued(plugin, status, node):
    plugin.call(step())
    plugin.gang["status"] = status
    reply = plugin.call(step())
    assert reply["node"] == node
    assert ("requeue" in reply) == (node["phase"] in ("Pending", "Running"))


@pytest.mark.parametrize(
    ("said", "result"), [("", '""'), ("done", '"done"'), ("0.9", "0.9"), ('{"a": 1}', '{"a": 1}')]
)
def test_a_loop_items_result_is_json(plugin, said, result):
    item = step(id="wf.train(3:a.b)/0")
    plugin.call(item)
    plugin.gang["status"] = {"phase": "Succeeded", "result": said}
    assert plugin.call(item)["node"]["outputs"]["result"] == result


@pytest.mark.parametrize("other", [{"plugin": {"slack": {"text": "hi"}}}, {"http": {}}, {}])
def test_another_plugins_template_is_left_alone(plugin, other):
    assert plugin.call(other) == {}
    assert not plugin.get.called


@pytest.mark.parametrize("token", [None, "", "secre", "secret2", "SECRET"])
def test_a_call_without_argos_token_is_refused(plugin, token):
    call = json.dumps({"workflow": {"metadata": plugin.owner}, "template": step()})
    assert plugin.send(call, token).status_code == 403
    assert not plugin.get.called


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"id": None}, 'id: set it to "{{node.name}}/{{retries}}"'),
        ({"id": "train"}, "id: set it to"),
        ({"id": "{{node.name}}/0"}, "id: set it to"),
        ({"replicas": None}, "replicas: is missing; set replicas and template, or roles"),
        ({"replicas": "four"}, "replicas: must be a whole number, not 'four'"),
        ({"replicas": True}, "replicas: write a whole number"),
        ({"replicas": 0}, "replicas: must be greater than or equal to 1"),
        ({"replicas": 10**9}, "replicas: must be less than or equal to 4096"),
        ({"replica": 2}, "replica: is not a field; check its spelling"),
        ({"minMember": 3}, "minMember: lower it to the gang's size, 2, or less"),
        ({"succeedWhen": "boss"}, "succeedWhen: name one of the roles"),
        ({"scheduleTimeout": "soon"}, "scheduleTimeout: write a number of seconds, or a duration"),
        ({"topology": {}}, "topology: set required or preferred"),
        ({"roles": roles(1)}, "roles: remove replicas and template"),
        ({"replicas": None, "template": None, "roles": roles(4096, 1)}, "the limit is 4096"),
        ({"replicas": None, "template": None, "roles": roles(*[1] * 17)}, "at most 16"),
        ({"replicas": None, "template": None, "roles": roles(1) * 2}, "a name of its own"),
        ({"template": {"containers": []}}, "template.spec: is missing; add it"),
        ({"template": {"spec": {"containers": [{}]}}}, "template.spec.containers[0].name: is"),
        ({"template": template(nodeName="a")}, "template.spec.nodeName: would bypass"),
        ({"template": template(restartPolicy="Always")}, "restartPolicy: must be Never"),
        ({"template": template(affinity=nested(40))}, "template: is nested more than 32 deep"),
        ({"template": template("x" * 300_000)}, "template: is larger than 256 KiB"),
        ({"template": template("x" * 600_000)}, "is larger than 512 KiB"),
        ({"template": template("x" * 3_000_000)}, "is larger than 2 MiB"),
    ],
)
def test_a_bad_body_is_failed_with_the_field_and_the_mend(plugin, body, words):
    reply = plugin.call(step(**body))
    assert reply["node"]["phase"] == "Failed"
    assert words in reply["node"]["message"]
    assert "requeue" not in reply
    assert not plugin.gangs


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ({"name": "main", "steps": [[{"inline": step()}]]}, "an inline template"),
        ({"dag": {"tasks": [{"inline": {"steps": [[{"inline": step()}]]}}]}}, "an inline template"),
        (step(id="{{inputs.parameters.id}}"), "id: set it to"),
        (step(id="{{node.name}}/0"), "id: set it to"),
    ],
)
def test_an_id_that_other_steps_could_share_is_failed(plugin, written, words):
    plugin.workflow["spec"] = {"templates": [written]}
    node = plugin.call(step())["node"]
    assert (node["phase"], words in node["message"], plugin.gangs) == ("Failed", True, {})


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"[]",
        b"\xff\xfe",
        b'{"workflow": {}, "template": {"plugin": {"gang": {"id": "a/0"}}}}',
        b'{"workflow": {}, "template": {"plugin": {"gang": ' + b"[" * 100_000,
    ],
    ids=["empty", "list", "binary", "anonymous", "deep"],
)
def test_a_garbled_call_still_gets_a_200(plugin, content):
    response = plugin.send(content)
    assert (response.status_code, response.json()["node"]["phase"]) == (200, "Failed")


FIELDS = [
    *("id", "replicas", "template", "roles", "minMember", "succeedWhen", "scheduleTimeout"),
    *("topology", "required", "spec", "metadata", "labels", "containers", "initContainers"),
    *("name", "env", "volumes", "volumeMounts", "resources", "limits", "hostAliases"),
]
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(FIELDS), inner),
    max_leaves=6,
)


@settings(
    max_examples=300,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(place=st.integers(0, 3), field=st.sampled_from(FIELDS), value=JSON)
def test_any_body_is_accepted_or_failed_and_never_crashes(plugin, place, field, value):
    plugin.workflow["spec"] = {
        "volumes": [{"name": "v", "emptyDir": {}}],
        "hostAliases": [{"ip": "192.0.2.1"}],
        "podMetadata": {"labels": {"a": "b"}},
        "podSpecPatch": "containers: [{name: main, env: [{name: A, value: b}]}]",
    }
    call = step(id=f"wf.{len(plugin.gangs)}/0", template={"spec": {"containers": [container()]}})
    body = call["plugin"]["gang"]
    spec = body["template"]["spec"]
    [body, body["template"], spec, spec["containers"][0]][place][field] = value
    assert plugin.call(call)["node"]["phase"] in ("Pending", "Failed")


@pytest.mark.parametrize(
    "trouble",
    [
        httpx.ConnectError("refused"),
        httpx.ReadTimeout("slow"),
        *(httpx.Response(code, json={"message": "no"}) for code in (401, 403, 429, 500, 503)),
    ],
    ids=repr,
)
def test_api_trouble_is_a_requeue_in_the_same_phase(plugin, trouble):
    plugin.call(step())
    plugin.gang["status"] = {"phase": "Running"}
    plugin.call(step())
    plugin.get.side_effect = [trouble] * 3

    reply = plugin.call(step())

    assert (reply["node"]["phase"], reply["requeue"]) == ("Running", "2000ms")
    assert "will ask the API server again" in reply["node"]["message"]


def test_a_lost_reply_creates_no_second_gang(plugin):
    def lose_the_first(request):
        response = plugin.store(request)
        if response.status_code == 201:
            raise httpx.ReadError("lost")
        return response

    plugin.create.side_effect = lose_the_first
    assert "API server" not in plugin.call(step())["node"]["message"]
    assert (plugin.create.call_count, len(plugin.gangs)) == (2, 1)


def test_a_gang_that_the_api_server_finds_invalid_is_failed(plugin):
    plugin.create.side_effect = [httpx.Response(422, json={"message": "spec.x: bad"})]
    node = plugin.call(step())["node"]
    assert (node["phase"], "spec.x: bad" in node["message"]) == ("Failed", True)


def test_a_watched_gang_is_answered_for_from_memory(plugin):
    plugin.call(step())
    event = {"type": "ADDED", "object": plugin.gang | {"status": {"message": "from\u2028watch"}}}

    class Open(httpx.AsyncByteStream):
        async def __aiter__(self):
            yield json.dumps(event, ensure_ascii=False).encode() + b"\n"
            await asyncio.Event().wait()

    plugin.watch.mock(side_effect=lambda _: httpx.Response(200, stream=Open()))
    until(lambda: plugin.call(step())["node"]["message"] == "from\u2028watch", "the watch")
    reads = plugin.get.call_count
    plugin.call(step())
    assert plugin.get.call_count == reads


def test_after_argo_retry_the_last_runs_gang_is_replaced(plugin):
    plugin.call(step())
    plugin.gang["status"] = {"phase": "Failed"}
    plugin.workflow["status"]["startedAt"] = "2026-01-01T01:00:00Z"

    assert plugin.call(step())["node"]["phase"] == "Pending"
    options = json.loads(plugin.delete.calls.last.request.content)
    assert options == {"preconditions": {"uid": "gang-uid"}, "propagationPolicy": "Foreground"}
    plugin.gangs.clear()
    plugin.call(step())
    assert plugin.gang["metadata"]["annotations"]["regang.io/run"] == "2026-01-01T01:00:00Z"


def test_a_gang_that_was_deleted_is_an_error_and_is_not_run_again(plugin):
    plugin.call(step())
    plugin.gangs.clear()
    assert plugin.call(step())["node"]["phase"] == "Error"
    assert not plugin.gangs


def test_anothers_gang_of_the_same_name_is_not_adopted(plugin):
    plugin.call(step())
    plugin.gang["metadata"]["ownerReferences"] = []
    plugin.gang["status"] = {"phase": "Succeeded"}
    assert plugin.call(step())["node"]["phase"] == "Error"
    assert not plugin.delete.called


@pytest.mark.parametrize(("content", "words"), [(None, "cannot read"), ("\n", "is empty")])
def test_it_does_not_start_without_a_token(tmp_path, content, words):
    if content is not None:
        (tmp_path / "token").write_text(content)
    command = [sys.executable, "-m", "regang_plugin", "--port=0", f"--token-file={tmp_path}/token"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (ended.returncode, words in ended.stderr, ended.stderr.count("\n")) == (1, True, 1)
