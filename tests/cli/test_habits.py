"""What every verb has in common with kubectl."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from regang.cli.main import VERBS
from regang_sandbox.processes import free_port
from tests.builders import raw_pod
from tests.cli.running import error, run

BIN = Path(sys.executable).parent
DOCS = Path(__file__).parents[2] / "docs"
HOSTILE = "[red]x[/] :smile: \x1b]0;title\x07\x1b[2J\x9b\u202e\r\nforged"
REJECTED = {"phase": "Failed", "reason": "OutOfcpu", "message": HOSTILE}
HOSTILE_POD = json.dumps(raw_pod(HOSTILE, nodeName=HOSTILE, status=REJECTED))


@pytest.mark.parametrize("verb", VERBS)
def test_each_verb_has_help_and_a_place_in_the_manual(verb):
    assert VERBS[verb].split()[0] in run(verb, "-h").stdout
    assert f"regang {verb}" in (DOCS / "cli.md").read_text()


def test_help_imports_no_verb_and_no_library_but_click():
    command = [sys.executable, "-X", "importtime", "-m", "regang.cli", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split()[-1].partition(".")[0] for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"aiohttp", "kubernetes", "msgspec", "pydantic", "rich", "yaml"}


def test_as_a_kubectl_plugin(tools):
    result = subprocess.run(
        [tools.kubectl, "regang", "--help"], env={"PATH": str(BIN)}, capture_output=True, text=True
    )
    assert result.stdout.startswith("Usage: kubectl regang ")


def test_flags_may_come_before_the_verb():
    assert (
        json.loads(run("-o", "json", "-n", "audit", "explain", "-f", "-", stdin="[]").stdout) == []
    )


@pytest.mark.parametrize(
    "arguments",
    [["nope"], ["explain"], ["explain", "w", "-f", "-"], ["nodes", ".."], ["explain", "team/w"]],
)
def test_wrong_usage_exits_2(arguments):
    assert "Usage:" in run(*arguments, code=2).stderr


@pytest.mark.parametrize(
    ("verb", "argument", "kind"),
    [
        ("explain", "pod/p", "workflow"),
        ("explain", "node/n", "workflow"),
        ("release", "wf/w", "node"),
    ],
)
def test_another_kind_of_object_is_refused(verb, argument, kind):
    assert f"is not the name of a {kind}" in run(verb, argument, code=2).stderr


@pytest.mark.parametrize("output", [[], ["-o", "json"], ["-o", "yaml"]])
def test_a_pipe_gets_no_colour_and_no_control_characters(output):
    shown = run("explain", "-f", "-", *output, stdin=HOSTILE_POD).stdout
    assert shown.replace("\n", "").isprintable()
    assert "[red]x[/] :smile:" in shown
    assert output or len(shown.splitlines()) == 2


def test_a_terminal_gets_our_colours_and_none_of_the_pods():
    screen, tty = pty.openpty()
    command = [BIN / "regang", "explain", "-f", "-"]
    subprocess.run(
        command, input=HOSTILE_POD.encode(), stdout=tty, env={"TERM": "xterm"}, check=True
    )
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen), os.close(tty)
    assert "\x1b[35minfrastructure" in shown
    assert "[red]x[/] :smile: ]0;title[2J  forged" in shown


def test_a_closed_pipe_is_no_error_to_report():
    command = [BIN / "regang", "rules"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def kubeconfig(server):
    return {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": server}}],
        "users": [{"name": "u", "user": {"token": "t"}}],
    }


@pytest.mark.parametrize(
    "arguments",
    [["explain", "w"], ["quarantine", "n"], ["release", "n"]]
    + [[verb] for verb in ("audit", "gangs", "nodes", "dashboard", "doctor", "uninstall")],
)
def test_a_cluster_that_does_not_answer(arguments, tmp_path):
    server = f"https://127.0.0.1:{free_port()}"
    (tmp_path / "config").write_text(yaml.safe_dump(kubeconfig(server)))
    assert f"no answer from {server}" in error(*arguments, on=tmp_path / "config")


@pytest.mark.parametrize("content", [None, "", "a: [", "- 1", "text", "clusters: 3", "{}"])
def test_a_kubeconfig_that_cannot_be_used(content, tmp_path):
    if content is not None:
        (tmp_path / "config").write_text(content)
    assert f"cannot load {tmp_path}" in error("nodes", "--kubeconfig", tmp_path / "config")
