"""`regang audit` counts the failures that were the infrastructure's, and what they cost."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from regang.api import resources
from regang.api.own_pods import is_own
from regang.cli import evidence, files, terminal
from regang.cli.target import Target, file_option, output_option, targeted
from regang.cli.terminal import counted
from regang.cli.views import losses, verdicts
from regang.kube.pods import Pod
from regang.verdict import log_containers
from regang.verdict.rules.endings import STOPPED_WITH_GANG

if TYPE_CHECKING:
    from regang.kube.client import Client

_NODES_SHOWN = 15
_RULES_A_NODE = 3


@click.command()
@file_option
@click.option(
    "--logs",
    "most_logs",
    type=click.IntRange(min=0),
    default=500,
    show_default=True,
    metavar="N",
    help="Look for hardware faults in the logs of the newest N failed GPU pods.",
)
@output_option
@targeted("Only this namespace. Default: all.")
def audit(target: Target, filenames: Sequence[str], most_logs: int, output: str | None) -> None:
    """It only reads: the cluster's pods, or a saved `kubectl get pods -A -o json`."""
    namespace = target.narrowed
    if filenames:
        saved = files.read_pods(filenames)
        seen = [(pod, at) for pod, at in saved if namespace in ("", pod.metadata.namespace)]
        if saved and not seen:
            terminal.note(f"warning: no saved pod is in namespace {namespace}")
        logs: evidence.Logs = {}
        events: evidence.Events = {}
    else:
        pods, logs, events = target.run(lambda client: _read(client, namespace, most_logs))
        now = time.time()
        seen = [(pod, now) for pod in pods]
    try:
        report = _report(seen, logs, events)
    except verdicts.Unreadable as error:
        raise terminal.Failure(str(error)) from error
    if output:
        terminal.dump(report, output)
    else:
        _show(report, offline=bool(filenames))


async def _read(
    client: Client, namespace: str, most_logs: int
) -> tuple[list[Pod], evidence.Logs, evidence.Events]:
    unsuccessful = {"fieldSelector": "status.phase!=Succeeded"}
    pods = await client.list(resources.PODS.path(namespace), Pod, params=unsuccessful)
    telling = [pod for pod in pods if log_containers(pod)]
    telling.sort(key=lambda pod: pod.metadata.creation_timestamp or "", reverse=True)
    logs = await evidence.log_tails(client, telling[:most_logs])
    return pods, logs, await evidence.pod_events(client, namespace, pods)


def _report(
    seen: Sequence[tuple[Pod, float]], logs: evidence.Logs, events: evidence.Events
) -> losses.Report:
    failures: dict[str | int, tuple[Pod, verdicts.Shown]] = {}
    # Of a pod that was saved several times, the copy that shows its end counts.
    for pod, at in sorted(seen, key=lambda each: (each[0].finished, each[1])):
        uid = pod.metadata.uid
        verdict = verdicts.judged(pod, at, logs.get(uid), events.get(uid, ()))
        if verdict and not is_own(pod, None):
            failures[uid or id(pod)] = pod, verdict
    first_causes = [each for each in failures.values() if each[1].rule != STOPPED_WITH_GANG]
    unread = sum(
        verdict.cause == "user" and pod.metadata.uid not in logs and bool(log_containers(pod))
        for pod, verdict in first_causes
    )
    return losses.report(first_causes, unread)


def _show(report: losses.Report, *, offline: bool) -> None:
    if not report.failed:
        terminal.say("No failed pods. Argo's podGC and workflow TTLs delete them, if they are set.")
        return
    share = report.infrastructure / report.failed
    terminal.say(
        f"{report.infrastructure:,} of {counted(report.failed, 'failed pod')} ({share:.0%}) "
        f"failed because of the infrastructure, and lost {report.gpu_hours_lost:,.1f} GPU-hours.",
        "bold",
    )
    period = f" Failures from {report.first_failure} to {report.last_failure}."
    terminal.say(
        f"Argo steps among them: {report.argo_steps:,}." + period * bool(report.last_failure)
    )
    terminal.say()
    rules = ((r.cause, r.rule, f"{r.pods:,}", f"{r.gpu_hours:,.1f}") for r in report.rules)
    terminal.table(("CAUSE", "RULE", "PODS", "GPU-HOURS"), rules)
    if report.nodes:
        terminal.say()
        rows = (
            (
                n.node,
                f"{n.pods:,}",
                f"{n.gpu_hours:,.1f}",
                n.last_failure,
                ", ".join(list(n.rules)[:_RULES_A_NODE]),
            )
            for n in report.nodes[:_NODES_SHOWN]
        )
        terminal.table(("NODE-AT-FAULT", "PODS", "GPU-HOURS", "LAST", "RULES"), rows)
    if (more := len(report.nodes) - _NODES_SHOWN) > 0:
        terminal.say(f"and {counted(more, 'more node')}: -o json lists them all")
    if report.logs_not_read:
        why = "a file holds no logs" if offline else "gone, forbidden, or past --logs"
        terminal.say()
        terminal.say(
            f"Counted as the user's without their logs ({why}): "
            f"{counted(report.logs_not_read, 'GPU pod')}. A log may show a hardware fault."
        )
