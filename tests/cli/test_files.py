"""`explain -f` and `audit -f`, which need no cluster."""

import codecs
import copy
import json
import os
import tracemalloc

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from regang.cli import files, json_objects
from regang.kube.meta import epoch
from tests.builders import REJECTED, REJECTION, raw_pod
from tests.cli.running import data, error, run
from tests.verdict.cases import CASES
from tests.verdict.scenes import exited, scene, survivor

PODS = [raw_pod("rejected", nodeName="a", status=REJECTED), scene(exited(1, "naïve ✓"))]
LIST = {"apiVersion": "v1", "kind": "List", "items": PODS}
AS_YAML = yaml.safe_dump_all(PODS, allow_unicode=True)
AS_JSON = json.dumps(LIST, indent=4, ensure_ascii=False)
SERVICE = {"kind": "Service", "metadata": {"name": "s"}, "spec": {"containers": 1}, "status": 1}


def explained(content):
    return data("explain", "-f", "-", stdin=content)


def test_every_reported_failure_gets_its_verdict(tmp_path):
    saved = tmp_path / "pods.json"
    saved.write_text(json.dumps({"kind": "List", "items": [case["pod"] for case in CASES]}))
    assert [(v["pod"], v["cause"], v["nodeAtFault"]) for v in data("explain", "-f", saved)] == [
        (case["pod"]["metadata"]["name"], case["expect"], case["node_at_fault"]) for case in CASES
    ]


def test_the_shape_of_the_answer():
    healthy = raw_pod("fine", status={"phase": "Running"})
    assert explained(json.dumps([PODS[0], healthy])) == [
        {
            "pod": "rejected",
            "cause": "infrastructure",
            "rule": "no-healthy-devices",
            "nodeAtFault": True,
            "summary": f"node a: {REJECTION}",
        },
        {
            "pod": "fine",
            "cause": None,
            "rule": None,
            "nodeAtFault": False,
            "summary": "nothing is wrong",
        },
    ]
    as_yaml = run("explain", "-f", "-", "-o", "yaml", stdin=AS_JSON).stdout
    assert yaml.safe_load(as_yaml) == explained(AS_JSON)


SAVED = {
    "yaml documents": AS_YAML,
    "yaml list": yaml.safe_dump(LIST),
    "yaml with empty documents": f"# saved\n---\n---\n{AS_YAML}---\n",
    "yaml with bare times": AS_YAML.replace("'2026", "2026").replace("Z'", "Z"),
    "yaml with bare numbers": AS_YAML.replace("'1'", "1").replace("labels: {}", "labels: {a: 1}"),
    "yaml with nulls": AS_YAML.replace("labels: {}", "labels:"),
    "yaml in flow style": yaml.safe_dump(LIST, default_flow_style=True),
    "yaml with crlf": AS_YAML.replace("\n", "\r\n"),
    "yaml with a bom": codecs.BOM_UTF8 + AS_YAML.encode(),
    "json with crlf and a bom": codecs.BOM_UTF8 + AS_JSON.replace("\n", "\r\n").encode(),
    "json from powershell": AS_JSON.encode("utf-16"),
    "json lines": "\n".join(map(json.dumps, PODS)),
    "json from jq": "\n".join(json.dumps(pod, indent=2) for pod in PODS),
    "json as yaml documents": "\n---\n".join(map(json.dumps, PODS)),
    "json with nulls": AS_JSON.replace('"labels": {}', '"labels": null'),
    "a PodList": json.dumps({"kind": "PodList", "items": [p | {"kind": ""} for p in PODS]}),
    "other kinds too": json.dumps(LIST | {"items": [SERVICE, *PODS]}),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_files_as_people_save_them(content):
    assert explained(content) == explained(AS_JSON)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_large_file_with_a_bom(tmp_path, encoding):
    (tmp_path / "a").write_text(json.dumps(LIST | {"items": PODS * 2000}), encoding=encoding)
    assert data("audit", "-f", tmp_path / "a")["infrastructure"] == 2000


@pytest.mark.parametrize(
    "save",
    [json.dumps, lambda pods: json.dumps(LIST | {"items": pods}, indent=1), yaml.safe_dump_all],
    ids=["array", "json list", "yaml documents"],
)
def test_no_object_is_cut_where_a_piece_of_the_file_ends(save, monkeypatch):
    awkward = copy.deepcopy(PODS[1])
    awkward["metadata"]["annotations"] = {"note": '"}], {\\"items\\": [', "n": "é" * 50}
    content, expected = save([*PODS, awkward]), explained(json.dumps([*PODS, awkward]))
    monkeypatch.setattr(files, "_HANDWRITTEN", 8)
    for chunk in (1, 7, 64, 1000):
        monkeypatch.setattr(json_objects, "_CHUNK", chunk)
        assert explained(content) == expected


@pytest.mark.parametrize("form", ["json", "yaml"])
def test_a_list_is_never_held_whole(tmp_path, form):
    pod = copy.deepcopy(PODS[0])
    pod["metadata"]["annotations"] = {"padding": "x" * 20_000}
    item = json.dumps(pod)
    listed = f'{{"items": [{",".join([item] * 1000)}]}}' if form == "json" else "items:\n"
    (tmp_path / "a").write_text(listed + f"- {item}\n" * 1000 * (form == "yaml"))
    tracemalloc.start()
    count = sum(1 for _ in files.read_pods([str(tmp_path / "a")]))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 1000
    assert peak < (tmp_path / "a").stat().st_size / 2


def test_aliases_and_merges_reach_across_a_lists_items():
    first = yaml.safe_dump(PODS[0], default_flow_style=True, width=10_000)
    content = f"items:\n- &first {first}- {{metadata: {{name: second}}, <<: *first}}\n"
    found = [(each["pod"], each["rule"]) for each in explained(content)]
    assert found == [("rejected", "no-healthy-devices"), ("second", "no-healthy-devices")]


def test_several_files_and_an_empty_list(tmp_path):
    (tmp_path / "a").write_text(AS_YAML)
    assert len(data("explain", "-f", tmp_path / "a", "-f", "-", stdin=AS_JSON)) == 4
    assert explained('{"kind": "List", "items": []}') == []


def nested_aliases():
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    return "\n".join(["a0: &a0 [x]", *levels])


BAD = {
    "": "empty",
    "# only a comment\n": "empty",
    "NAME  READY  STATUS\npod  0/1  Error\n": "not a Pod or a List",
    "kind: Workflow\nmetadata: {name: w}\n": "only Workflow",
    '{"kind": "Status", "message": "forbidden"}': "only Status",
    AS_YAML.replace("kind: Pod", "kind: pod", 1): "its kind is 'pod'",
    '{"a": 1}': "no kind",
    "kind: Pod\nspec:\n\tnodeName: a\n": "line 3",
    AS_JSON[:-40]: "not valid YAML or JSON",
    json.dumps(LIST | {"items": PODS * 2000})[:-40]: "not valid JSON",
    json.dumps([*PODS * 2000, "@"], indent=0).replace('"@"', "@"): "not valid JSON at line",
    "kind: Pod\nspec: {containers: 3}\n": "$.spec.containers",
    json.dumps(scene(exited(1))).replace("2026-03-02T10:30:00Z", "noon"): "pod pod: ",
    "kind: !!python/object/apply:os.getcwd []": "not valid YAML",
    "kind: !!timestamp no": "tag",
    "a: &a [*a]": "nested",
    "[" * 100_000: "nest",
    "a: " + "[" * 100_000: "nest",
    nested_aliases(): "aliases",
    b"\x1f\x8b\x08\x00\xff\xfe": "not UTF-8",
    b'{"kind": "Pod", "metadata": {"name": "caf\xe9"}}': "not UTF-8",
}


@pytest.mark.parametrize("verb", ["explain", "audit"])
@pytest.mark.parametrize(("content", "cause"), BAD.items(), ids=range(len(BAD)))
def test_anything_else_gets_one_line_that_names_the_cause(verb, content, cause):
    assert cause in error(verb, "-f", "-", stdin=content)


def test_a_path_that_is_no_file(tmp_path):
    assert error("explain", "-f", tmp_path / "gone").endswith("gone: No such file or directory")
    assert error("audit", "-f", tmp_path).endswith("Is a directory")


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


ODD = st.sampled_from(["0001-01-01T00:00:00Z", "9999-12-31T23:59:59-23:00", "1e99", "-1", 10**400])
JUNK = st.recursive(
    ODD | st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=3,
)


@settings(derandomize=True, max_examples=250, deadline=None)
@given(st.data())
def test_a_damaged_pod_gets_a_verdict_or_one_line(draw):
    pod = copy.deepcopy(draw.draw(st.sampled_from(CASES))["pod"])
    for holder, key in draw.draw(st.lists(st.sampled_from(list(places(pod))), max_size=4)):
        holder[key] = draw.draw(JUNK)
    content = draw.draw(st.sampled_from([json.dumps, yaml.safe_dump]))(pod)
    for verb in ("explain", "audit"):
        result = run(verb, "-f", "-", stdin=content, code=None)
        assert (result.exit_code, len(result.stderr.splitlines())) in ((0, 0), (1, 1))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sampled_from([AS_JSON, AS_YAML]), st.integers(0, 2000), st.binary(max_size=6))
def test_a_damaged_file_gets_a_verdict_or_one_line(text, place, noise):
    content = text.encode()[:place] + noise + text.encode()[place + 3 :]
    result = run("explain", "-f", "-", stdin=content, code=None)
    assert (result.exit_code, len(result.stderr.splitlines())) in ((0, 0), (1, 1))


def test_audit_adds_up_the_losses():
    ecc = "CUDA error: uncorrectable ECC error encountered"
    long_run = scene(exited(1, ecc, when=7200), gpus=8)
    long_run["spec"]["containers"][0]["resources"]["limits"]["rdma/hca"] = "4"
    pods = [
        long_run,
        scene(exited(1, ecc)),
        *PODS,
        survivor(),
        raw_pod(status={"phase": "Running"}),
    ]
    report = data("audit", "-f", "-", stdin=json.dumps(pods))
    counts = [report[key] for key in ("failed", "infrastructure", "user", "logsNotRead")]
    assert (counts, report["gpuHoursLost"]) == ([4, 3, 1, 1], 16.5)
    assert [(n["node"], n["pods"], n["gpuHours"], n["rules"]) for n in report["nodes"]] == [
        ("gpu-7", 2, 16.5, {"gpu-ecc-error": 2}),
        ("a", 1, 0, {"no-healthy-devices": 1}),
    ]
    shown = run("audit", "-f", "-", stdin=json.dumps(pods)).stdout
    assert shown.startswith("3 of 4 failed pods (75%) failed because of the infrastructure")
    elsewhere = run("audit", "-f", "-", "-n", "other", stdin=json.dumps(pods))
    assert elsewhere.stdout.startswith("No failed pods")
    assert "no saved pod is in namespace other" in elsewhere.stderr


SAVED_AT = "2026-03-02T10:00:00Z"


def throttled(uid):
    """Its registry has refused it since SAVED_AT."""
    state = {"waiting": {"reason": "ErrImagePull", "message": "429 Too Many Requests"}}
    status = {"phase": "Pending", "startTime": SAVED_AT}
    status["containerStatuses"] = [{"name": "main", "state": state}]
    return with_uid(raw_pod(nodeName="a", status=status), uid)


def with_uid(pod, uid):
    return pod | {"metadata": pod["metadata"] | {"uid": uid}}


def test_audit_counts_a_pod_once_however_often_it_was_saved():
    failed, namesake = (with_uid(raw_pod(nodeName="a", status=REJECTED), uid) for uid in "12")
    for pods in ([throttled("1"), failed, failed, namesake], [failed, namesake, throttled("1")]):
        (rule,) = data("audit", "-f", "-", stdin=json.dumps(pods))["rules"]
        assert (rule["rule"], rule["pods"]) == ("no-healthy-devices", 2)


@pytest.mark.parametrize(("waited", "rule"), [(10, None), (600, "registry-unavailable")])
def test_a_saved_pod_is_stuck_only_if_it_was_when_it_was_saved(tmp_path, waited, rule):
    saved = tmp_path / "pod.json"
    saved.write_text(json.dumps(throttled("1")))
    os.utime(saved, (0, epoch(SAVED_AT) + waited))
    assert data("explain", "-f", saved)[0]["rule"] == rule
    assert data("audit", "-f", saved)["failed"] == bool(rule)
