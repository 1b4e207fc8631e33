"""`regang explain` says why a workflow's attempts, or saved pods, failed."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click
import msgspec

from regang.api import names, resources
from regang.api.stored_gang import StoredGang
from regang.argo.workflow import Status, Workflow
from regang.cli import evidence, files, history, taints, terminal
from regang.cli.target import Target, file_option, name_of, output_option, targeted
from regang.cli.views import recorded, verdicts
from regang.cli.views.attempts import Attempt, Story, from_record
from regang.cli.views.reserved import ReservationView
from regang.kube.errors import ApiError
from regang.kube.meta import Meta
from regang.kube.pods import Pod

if TYPE_CHECKING:
    from regang.kube.client import Client

_NOTHING_WRONG: dict[str, Any] = {
    "cause": None,
    "rule": None,
    "nodeAtFault": False,
    "summary": "nothing is wrong",
}
_NODES_NAMED = 3
_DELETED = "Deleted"


@click.command()
@click.argument(
    "workflow", required=False, callback=name_of("workflow", "wf", "workflow.argoproj.io")
)
@file_option
@output_option
@targeted("The workflow's namespace. Default: the context's.")
def explain(
    target: Target, workflow: str | None, filenames: Sequence[str], output: str | None
) -> None:
    """With -f, it gives each pod in the file its verdict, and needs no cluster."""
    if bool(workflow) == bool(filenames):
        raise click.UsageError("name one workflow, or give pods with -f")
    try:
        if workflow:
            found, attempts = target.run(lambda client: _read(client, target.namespace, workflow))
            is_over = found.completed or found.status.phase == _DELETED
            kept = [] if is_over else target.run(lambda client: _reserved(client, found))
            _show_workflow(found, attempts, kept, output)
        else:
            _show_pods(files.read_pods(filenames), output)
    except ValueError as error:
        raise terminal.Failure(str(error)) from error


def _show_pods(saved: Iterable[tuple[Pod, float]], output: str | None) -> None:
    judged = ((pod, msgspec.to_builtins(verdicts.judged(pod, at))) for pod, at in saved)
    found = [{"pod": pod.metadata.name} | (each or _NOTHING_WRONG) for pod, each in judged]
    if output:
        terminal.dump(found, output)
    elif found:
        rows = (
            (
                v["pod"],
                verdicts.blame(v["cause"], "unclear" in v),
                v["rule"],
                "yes" if v["nodeAtFault"] else "no",
                v["summary"],
            )
            for v in found
        )
        terminal.table(("POD", "CAUSE", "RULE", "NODE-AT-FAULT", "SUMMARY"), rows)
    else:
        terminal.note("No pods found.")


async def _read(client: Client, namespace: str, name: str) -> tuple[Workflow, list[Attempt]]:
    workflow = await _find(client, namespace, name)
    if workflow is None:
        return await _from_incidents(client, namespace, name)
    namespace, uid = workflow.metadata.namespace, workflow.metadata.uid
    of_workflow = {"labelSelector": f"{names.ARGO_WORKFLOW}={name}"}
    with_uid = {"labelSelector": f"{names.WORKFLOW_UID}={uid}"}
    listed, gangs, events, incidents = await asyncio.gather(
        evidence.listed_if_allowed(client, resources.PODS, namespace, Pod, **of_workflow),
        evidence.listed_if_allowed(client, resources.GANGS, namespace, StoredGang, **with_uid),
        evidence.events(
            client, namespace, f"involvedObject.uid={uid},reason=InfrastructureFailure"
        ),
        history.read_if_allowed(client, namespace),
    )
    pods = [p for p in listed or () if (ref := p.owner("Workflow")) is None or ref.uid == uid]
    await taints.name_in_messages(client, pods)
    known = {pod.metadata.uid: verdicts.recorded(pod) for pod in pods}
    unjudged = [pod for pod in pods if known[pod.metadata.uid] is None]
    logs = await evidence.log_tails(client, unjudged)
    waits, now = await evidence.pod_events(client, namespace, unjudged), time.time()
    for pod in unjudged:
        key = pod.metadata.uid
        known[key] = verdicts.judged(pod, now, logs.get(key), waits.get(key, ()))
    told = [message for _, message in events.get(uid, ())]
    silent = await evidence.silent_nodes(client, pods)
    own = [each for each in recorded.of(incidents, name) if each.failure.workflow_uid == uid]
    return workflow, Story(workflow, pods, gangs or (), known, told, silent, own).attempts()


async def _from_incidents(
    client: Client, namespace: str, name: str
) -> tuple[Workflow, list[Attempt]]:
    """Returns the failures of the last workflow that had this name."""
    found = recorded.of(await history.read_if_allowed(client, namespace), name)
    if not found:
        place = f"namespace {namespace}" if namespace else "any namespace"
        raise terminal.Failure(f"no workflow {name} in {place}")
    _refuse_several(name, {each.namespace for each in found})
    last = found[-1]
    gone = Workflow(Meta(name, last.namespace), status=Status(phase=_DELETED))
    own = (each for each in found if each.failure.workflow_uid == last.failure.workflow_uid)
    return gone, list(map(from_record, own))


def _refuse_several(name: str, namespaces: set[str]) -> None:
    if len(namespaces) > 1:
        places = ", ".join(sorted(namespaces))
        raise terminal.Failure(f"{name} is in several namespaces ({places}): choose one with -n")


async def _reserved(client: Client, workflow: Workflow) -> list[ReservationView] | None:
    # These import aiohttp, which `explain -f` has no need to wait for.
    from regang.cli import installation, placeholders

    namespace, name = workflow.key
    found = await placeholders.reservations(client, await installation.namespace(client), namespace)
    return None if found is None else [each for each in found if each.workflow == name]


async def _find(client: Client, namespace: str, name: str) -> Workflow | None:
    try:
        if namespace:
            return await client.get(resources.WORKFLOWS.path(namespace, name), Workflow)
        named = {"fieldSelector": f"metadata.name={name}"}
        found = await client.list(resources.WORKFLOWS.path(), Workflow, params=named)
    except ApiError as error:
        if error.status != 404:
            raise
        return None
    _refuse_several(name, {each.metadata.namespace for each in found})
    return found[0] if found else None


def _show_workflow(
    workflow: Workflow,
    attempts: Sequence[Attempt],
    reservations: Sequence[ReservationView] | None,
    output: str | None,
) -> None:
    (namespace, name), status = workflow.key, workflow.status
    phase = status.phase or "Pending"
    if output:
        head = {"workflow": name, "namespace": namespace, "phase": phase, "message": status.message}
        terminal.dump(head | {"attempts": attempts, "reservations": reservations}, output)
        return
    terminal.say(f"Workflow {namespace}/{name}: {phase}", "bold")
    if status.offload_node_status_version:
        terminal.note("warning: Argo keeps its steps in a database; these are the pods that remain")
    if not attempts:
        terminal.say(status.message or "No step has started.")
    else:
        terminal.say()
        header = ("STEP", "ATTEMPT", "PHASE", "NODE", "CAUSE", "RULE")
        terminal.table(header, map(_row, attempts), map(_details, attempts))
    if reservations:
        terminal.say()
        for reservation in reservations:
            terminal.say(f"Reservation: {reservation.summary}")


def _row(attempt: Attempt) -> tuple[terminal.Cell, ...]:
    nodes, verdict = attempt.nodes, attempt.verdict
    more = f",+{len(nodes) - _NODES_NAMED}" if len(nodes) > _NODES_NAMED else ""
    cause = verdicts.blame(verdict.cause, verdict.unclear) if verdict else None
    places = ",".join(nodes[:_NODES_NAMED]) + more
    return (
        attempt.step,
        attempt.attempt,
        attempt.phase,
        places,
        cause,
        verdict.rule if verdict else None,
    )


def _details(attempt: Attempt) -> list[str]:
    what = attempt.verdict.summary if attempt.verdict else attempt.message
    lines = (
        f"waiting: {attempt.blocked_by}" if attempt.blocked_by else what,
        attempt.next and f"-> {attempt.next}",
    )
    return [line for line in lines if line]
