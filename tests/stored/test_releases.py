"""What an earlier release stored opens whole today.

Each JSON file holds objects as that release wrote them, so none may be edited.
"""

import json
from pathlib import Path

import msgspec
import pytest

from regang.api import health, names
from regang.api.gang import GangSpec, GangStatus
from regang.api.incident import Incident
from regang.api.policy import PolicySpec, PolicyStatus
from tests.builders import node

RELEASES = [json.loads(path.read_text()) for path in sorted(Path(__file__).parent.glob("*.json"))]
STORED = [each for release in RELEASES for each in release["objects"]]
INCIDENTS = [each for each in STORED if each["kind"] == "Incident"]
OBJECTS = [each for each in STORED if each not in INCIDENTS]
RECORDS = [each for release in RELEASES for each in release["nodeAnnotations"].values()]
MODELS = {"Gang": (GangSpec, GangStatus), "ClusterRetryPolicy": (PolicySpec, PolicyStatus)}


def fields(value, path=()):
    """Lists the path of every value in a document."""
    if not isinstance(value, dict | list) or not value:
        return {path}
    children = value.items() if isinstance(value, dict) else enumerate(value)
    return {found for key, child in children for found in fields(child, (*path, key))}


@pytest.mark.parametrize("stored", OBJECTS, ids=lambda each: each["metadata"]["name"])
def test_the_models_read_every_field(stored):
    spec, status = MODELS[stored["kind"]]
    read = spec.model_validate(stored["spec"]).model_dump(mode="json", exclude_unset=True)
    assert fields(read) == fields(stored["spec"])
    read = status.model_validate(stored["status"]).model_dump(mode="json", exclude_unset=True)
    assert read == stored["status"]


@pytest.mark.parametrize("stored", INCIDENTS, ids=lambda each: each["metadata"]["name"])
def test_an_incident_is_read_whole(stored):
    read = msgspec.json.decode(json.dumps(stored), type=Incident)
    assert json.loads(msgspec.json.encode(read.spec)) == stored["spec"]


def test_the_crds_keep_every_field(kube):
    for stored in INCIDENTS:
        assert kube.api.create(stored, fieldValidation="Strict")["spec"] == stored["spec"]
    for stored in OBJECTS:
        kind, name = stored["kind"], stored["metadata"]["name"]
        kube.api.create(stored, fieldValidation="Strict")
        kept = kube.api.patch(kind, name, {"status": stored["status"]}, sub="status")
        assert (kept["spec"], kept["status"]) == (stored["spec"], stored["status"])


@pytest.mark.parametrize("annotation", RECORDS)
def test_a_nodes_record_is_read_whole(annotation):
    annotated = node()
    annotated.metadata.annotations = {names.HEALTH: annotation}
    assert json.loads(msgspec.json.encode(health.read(annotated))) == json.loads(annotation)
