"""Runs the command in this process, as a shell would see it."""

import json
from concurrent.futures import ThreadPoolExecutor

from click.testing import CliRunner

from regang.cli.main import regang


def run(*arguments, on=None, stdin=None, code=0):
    """`on` is a Workspace, or the path of a kubeconfig."""
    kubeconfig = str(getattr(on, "kubeconfig", on or "/no/such/kubeconfig"))
    runner = CliRunner(env={"KUBECONFIG": kubeconfig}, catch_exceptions=False)
    # Playwright keeps an event loop running in the tests' own thread.
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(runner.invoke, regang, list(map(str, arguments)), stdin).result()
    assert code is None or result.exit_code == code, result.output
    assert "unexpected " not in result.stderr, result.stderr
    return result


def data(*arguments, **options):
    return json.loads(run(*arguments, "-o", "json", **options).stdout)


def error(*arguments, **options):
    """The one line with which the command fails."""
    result = run(*arguments, code=1, **options)
    (line,) = result.stderr.splitlines()
    assert line.startswith("error: ")
    assert not result.stdout
    return line
