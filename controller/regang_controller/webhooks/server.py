"""Serves the webhooks over HTTP. On any trouble they leave a request unchanged."""

import asyncio
import base64
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from fastapi import FastAPI, Request, Response
from prometheus_client import Histogram

from regang import webhook_probe
from regang.api import names
from regang.groups import step_members as gangs
from regang.kube.errors import ApiError
from regang_controller.context import Context
from regang_controller.runtime.election import Election
from regang_controller.services.retry_predictor import RetryPredictor
from regang_controller.webhooks import (
    configuration,
    pod_status,
    quota,
    retry_pod,
    stale_kill,
    workflow_retry,
)
from regang_controller.webhooks.cert_rotator import CertRotator
from regang_controller.webhooks.queued_members import QueuedMembers
from regang_controller.webhooks.recreated_pods import RecreatedPods

log = logging.getLogger(__name__)

Json = dict[str, Any]
Mutation = Callable[[Json, Json], Awaitable[None]]
"""Changes the new object in place. The second argument is the old one."""
Check = Callable[[Json], Awaitable[str | None]]
"""Returns why the new object is refused, if it is. A dry run is never checked."""

# A review holds two objects, and the API server takes none above 3 MiB.
MAX_BODY = 7 << 20

_TIMEOUTS = {
    "rejections": configuration.STATUS_TIMEOUT,
    "failures": configuration.STATUS_TIMEOUT,
    "argo-retry": configuration.RERUN_TIMEOUT,
    "argo-resubmit": configuration.RERUN_TIMEOUT,
}

_SECONDS = Histogram(
    "regang_admission_seconds",
    "Time to answer the API server, by webhook and result.",
    ["webhook", "result"],
    buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 8),
)


class _Request(msgspec.Struct, rename="camel"):
    uid: str
    object: msgspec.Raw
    old_object: Json | None = None
    name: str = ""
    namespace: str = ""
    dry_run: bool = False


class _Review(msgspec.Struct):
    request: _Request


class _Unavailable(Exception):
    pass


def build(
    context: Context,
    cert_rotator: CertRotator,
    election: Election,
    predictor: RetryPredictor,
    recreated: RecreatedPods,
    queued: QueuedMembers,
) -> FastAPI:
    """Builds the application that routes each admission review to its webhook."""

    async def on_status(pod: Json, old: Json) -> None:
        await pod_status.review(context, predictor, pod, old)

    async def on_retry(pod: Json, _old: Json) -> None:
        retry_pod.steer(context, pod, recreated, leader_alive=election.leader_alive)

    async def on_member(pod: Json, _old: Json) -> None:
        enforced = context.policies.enforces(pod["metadata"]["namespace"])
        gangs.wire(pod, enforced=enforced, dra=context.dra)

    async def on_queued_member(pod: Json, _old: Json) -> None:
        queued.admit(pod)

    async def on_argo_retry(workflow: Json, _old: Json) -> None:
        await workflow_retry.retry(context, workflow)

    async def on_argo_resubmit(workflow: Json, _old: Json) -> None:
        await workflow_retry.resubmit(context, workflow)

    async def on_probe(lease: Json, _old: Json) -> None:
        lease["metadata"].setdefault("annotations", {})[names.PROBE] = webhook_probe.REACHED

    async def unchanged(_pod: Json, _old: Json) -> None:
        pass

    async def within_quota(pod: Json) -> str | None:
        return await quota.refusal(context, pod)

    async def kills_its_own_pod(options: Json) -> str | None:
        pod = context.pods.get(options["metadata"]["namespace"], options["metadata"]["name"])
        return stale_kill.refusal(pod, context.clock())

    return serve(
        cert_rotator,
        {
            "rejections": on_status,
            "failures": on_status,
            "retries": on_retry,
            "members": on_member,
            "kueue": on_queued_member,
            "probe": on_probe,
            "argo-retry": on_argo_retry,
            "argo-resubmit": on_argo_resubmit,
            "quota": unchanged,
            "stale-kill": unchanged,
        },
        {"members": within_quota, "quota": within_quota, "stale-kill": kills_its_own_pod},
    )


def serve(
    cert_rotator: CertRotator, mutations: dict[str, Mutation], checks: dict[str, Check]
) -> FastAPI:
    async def admit(call: Request) -> Response:
        began, webhook = time.perf_counter(), call.path_params["webhook"]
        if not cert_rotator.accepting:
            return Response("starting\n", status_code=503)
        if webhook not in mutations or not cert_rotator.knows(call.path_params["token"]):
            return Response("not found\n", status_code=404)
        body = bytearray()
        async for chunk in call.stream():
            body += chunk
            if len(body) > MAX_BODY:
                return Response(f"a review may have {MAX_BODY} bytes\n", status_code=413)
        try:
            request = msgspec.json.decode(bytes(body), type=_Review).request
            patch, refusal = await _review(
                webhook, mutations[webhook], checks.get(webhook), request
            )
        except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
            return Response(f"not an AdmissionReview: {error}\n", status_code=400)
        except _Unavailable as error:
            _SECONDS.labels(webhook, "unavailable").observe(time.perf_counter() - began)
            return Response(f"{error}\n", status_code=503)
        answer: Json = {"uid": request.uid, "allowed": not refusal}
        if refusal:
            answer["status"] = {"code": 403, "reason": "Forbidden", "message": refusal}
        elif patch:
            encoded = base64.b64encode(msgspec.json.encode(patch)).decode()
            answer |= {"patchType": "JSONPatch", "patch": encoded}
        review = {
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": answer,
        }
        result = "refused" if refusal else "changed" if patch else "unchanged"
        _SECONDS.labels(webhook, result).observe(time.perf_counter() - began)
        return Response(msgspec.json.encode(review), media_type="application/json")

    app = FastAPI(openapi_url=None)
    app.add_route("/{token}/{webhook}", admit, methods=["POST"])
    return app


async def _review(
    webhook: str, mutate: Mutation, check: Check | None, request: _Request
) -> tuple[list[Json], str | None]:
    """Returns the patch, and the refusal if there is one. A check that fails keeps the patch."""
    patch: list[Json] = []
    before, after = (msgspec.json.decode(request.object, type=Json) for _ in range(2))
    try:
        # A new object may not name its namespace yet, and an exec's options have no metadata.
        for each in (before, after):
            metadata = each.setdefault("metadata", {"name": request.name})
            metadata.setdefault("namespace", request.namespace)
        async with asyncio.timeout(_TIMEOUTS.get(webhook, configuration.CREATE_TIMEOUT) - 0.5):
            await mutate(after, request.old_object or {})
            patch = _difference(before, after)
            return patch, await check(after) if check and not request.dry_run else None
    except (ApiError, TimeoutError) as error:
        log.warning("%s: no answer from the API server: %s", webhook, error)
        # The kubelet sends a rejection again, so refusing it for now keeps its retry.
        if webhook == "rejections" and getattr(error, "transient", True):
            raise _Unavailable("cannot read the pod's Workflow") from error
    except Exception:
        log.exception("%s: leaving an object as it came", webhook)
    return patch, None


def _difference(before: Json, after: Json) -> list[Json]:
    """Returns a JSON patch that replaces whole fields.

    A patch that does not apply denies the request, even under `Ignore`.
    """
    changed = (field for field, value in after.items() if before.get(field) != value)
    return [{"op": "add", "path": f"/{field}", "value": after[field]} for field in changed]
