"""`regang audit` counts the failures that were the infrastructure's, and what they cost."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import click

from regang.api import resources
from regang.api.own_pods import is_own
from regang.cli import evidence, files, history, terminal
from regang.cli.target import Target, file_option, output_option, targeted
from regang.cli.terminal import counted, hours
from regang.cli.views import losses, verdicts
from regang.incidents import totals
from regang.incidents.counted import CountedPods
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
    try:
        if filenames:
            found = _losses(_saved(filenames, namespace), {}, {})
        else:
            found = target.run(lambda client: _read(client, namespace, most_logs))
    except verdicts.Unreadable as error:
        raise terminal.Failure(str(error)) from error
    report = losses.report(found)
    if output:
        terminal.dump(report, output)
    else:
        _show(report, offline=bool(filenames))


def _saved(filenames: Sequence[str], namespace: str) -> Iterator[tuple[Pod, float]]:
    skipped = taken = False
    for pod, at in files.read_pods(filenames):
        if namespace in ("", pod.metadata.namespace):
            taken = True
            yield pod, at
        else:
            skipped = True
    if skipped and not taken:
        terminal.note(f"warning: no saved pod is in namespace {namespace}")


async def _read(client: Client, namespace: str, most_logs: int) -> list[losses.Loss]:
    unsuccessful = {"fieldSelector": "status.phase!=Succeeded"}
    pods = await client.list(resources.PODS.path(namespace), Pod, params=unsuccessful)
    incidents = await history.read_if_allowed(client, namespace)
    recorded, counted_pods = totals.losses(incidents, 0, time.time()), CountedPods(incidents)
    pods = [pod for pod in pods if pod not in counted_pods]
    telling = [pod for pod in pods if log_containers(pod)]
    telling.sort(key=lambda pod: pod.metadata.creation_timestamp or "", reverse=True)
    logs = await evidence.log_tails(client, telling[:most_logs])
    events, now = await evidence.pod_events(client, namespace, pods), time.time()
    found = _losses(((pod, now) for pod in pods), logs, events)
    return found + [losses.of_record(each) for each in recorded]


def _losses(
    seen: Iterable[tuple[Pod, float]], logs: evidence.Logs, events: evidence.Events
) -> list[losses.Loss]:
    failures: dict[str | int, tuple[bool, float, losses.Loss]] = {}
    for index, (pod, at) in enumerate(seen):
        uid = pod.metadata.uid
        # Of a pod that was saved several times, the copy that shows its end counts.
        if uid in failures and failures[uid][:2] > (pod.finished, at):
            continue
        verdict = verdicts.judged(pod, at, logs.get(uid), events.get(uid, ()))
        if verdict and not is_own(pod, None):
            loss = losses.of_pod(pod, verdict, has_log=uid in logs)
            failures[uid or index] = pod.finished, at, loss
    return [loss for _, _, loss in failures.values() if loss.rule != STOPPED_WITH_GANG]


def _show(report: losses.Report, *, offline: bool) -> None:
    if not report.failed:
        terminal.say("No failed pods. Argo's podGC and workflow TTLs delete them, if they are set.")
        return
    share = report.infrastructure / report.failed
    terminal.say(
        f"{report.infrastructure:,} of {counted(report.failed, 'failed pod')} ({share:.0%}) "
        f"failed because of the infrastructure, and lost {hours(report.gpu_hours_lost)} GPU-hours.",
        "bold",
    )
    period = f" Failures from {report.first_failure} to {report.last_failure}."
    terminal.say(
        f"Argo steps among them: {report.argo_steps:,}." + period * bool(report.last_failure)
    )
    if report.from_incidents:
        terminal.say(
            f"Counted by their Incidents, with their gangs and the wait to restart: "
            f"{report.from_incidents:,}. `regang report` has the details."
        )
    terminal.say()
    rules = (
        (verdicts.blame(r.cause, r.unclear), r.rule, f"{r.pods:,}", hours(r.gpu_hours))
        for r in report.rules
    )
    terminal.table(("CAUSE", "RULE", "PODS", "GPU-HOURS"), rules)
    if report.nodes:
        terminal.say()
        rows = (
            (
                n.node,
                f"{n.pods:,}",
                hours(n.gpu_hours),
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
