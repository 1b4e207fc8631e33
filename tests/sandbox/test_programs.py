import asyncio
from unittest.mock import AsyncMock

import pytest

from regang_sandbox.nodes import admission, programs


@pytest.mark.parametrize(
    ("script", "code", "log"),
    [
        ("true", 0, ""),
        ("echo 'a; b'\nfalse", 1, "a; b\n"),
        ("exit 7; echo unreachable", 7, ""),
        ('[ "$RANK" = 1 ] && exit 3; echo spared', 3, ""),
        ('[ "${RANK}" != 1 ] && exit 3; echo rank $(RANK)', 0, "rank 1\n"),
        ("false || echo rescued", 0, "rescued\n"),
    ],
)
def test_scripts_behave_as_in_a_shell(script, code, log):
    output = programs.Output()
    assert asyncio.run(programs.run(programs.parse(script, {"RANK": "1"}), output)) == code
    assert output.log == log


@pytest.mark.parametrize("script", ["", "python x.py; exit 1", "echo 'open", "sleep soon"])
def test_a_script_is_understood_whole_or_not_at_all(script):
    assert programs.parse(script, {}) is None


def test_the_emissary_is_seen_through():
    container = {"command": ["/var/run/argo/argoexec", "emissary", "--loglevel", "info", "--"]}
    assert programs.script_of(container | {"args": ["/bin/bash", "-ec", "exit 1"]}) == "exit 1"
    assert programs.script_of(container | {"args": ["sleep", "3"]}) == "sleep 3"


def test_requests_count_sidecars_init_containers_and_overhead():
    def asking(cpu, **more):
        return {"resources": {"requests": {"cpu": cpu}}, **more}

    spec = {"containers": [asking("1"), asking("500m")], "overhead": {"cpu": "10m"}}
    sidecar = asking("100m", restartPolicy="Always")
    assert admission.requests(spec | {"initContainers": [sidecar, asking("1")]})["cpu"] == 1610
    assert admission.requests(spec | {"initContainers": [sidecar, asking("2")]})["cpu"] == 2110


def test_a_duration_that_is_no_number_fails_the_program_and_says_why():
    output, metadata = programs.Output(), {"annotations": {programs.RUN_SECONDS: "5m"}}
    assert asyncio.run(programs.pretend(metadata, output)) == 2
    assert f"{programs.RUN_SECONDS} must be a number" in output.log


@pytest.mark.parametrize(
    ("metadata", "seconds"),
    [
        ({}, 0.3),
        ({"labels": {"workflows.argoproj.io/workflow": "w"}}, 60),
        ({"annotations": {programs.RUN_SECONDS: "7.5"}}, 7.5),
    ],
)
def test_how_long_a_command_that_is_not_interpreted_runs(metadata, seconds, monkeypatch):
    monkeypatch.setattr(asyncio, "sleep", sleep := AsyncMock())
    assert asyncio.run(programs.pretend(metadata, programs.Output(), 60)) == 0
    sleep.assert_awaited_once_with(seconds)
