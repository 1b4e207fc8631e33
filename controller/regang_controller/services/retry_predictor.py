"""Finds out whether a failed step would be retried, fetching its Workflow only if it must."""

import asyncio
import contextlib
import time

import msgspec

from regang.api import names, resources
from regang.api.outcome import Outcome
from regang.argo import node_names, retry_strategy
from regang.argo.templates import Template
from regang.argo.workflow import Workflow
from regang.kube.client import Client
from regang.kube.meta import Key
from regang.kube.pods import Pod
from regang.kube.retrying import retry_transient
from regang.verdict import Verdict, never_started
from regang_controller.services import status_rewrite
from regang_controller.services.policy import Policies

# Argo creates a pod a moment before it stores the templates that led there.
_PATIENCE = 2.0
_POLL = 0.1
_REUSE = 5.0


class RetryPredictor:
    """Predicts what Argo and defaultRetry would do about a failed step."""

    def __init__(self, client: Client, policies: Policies) -> None:
        self._client = client
        self._policies = policies
        self._fetches: dict[Key, tuple[float, asyncio.Task[Workflow | None]]] = {}

    async def of(
        self,
        pod: Pod,
        own: Template | None,
        now: float,
        verdict: Verdict | None = None,
        *,
        started: bool = False,
        phase: str = "Error",
    ) -> Outcome:
        """Returns RESHAPED or RERUN if the step would run again, or else why it would not.

        `own` is the pod's copy of its template, and `phase` is what Argo would read. With
        `started`, the step counts as started whatever the pod's own status says.
        """
        ends = (e.state.terminated for e in pod.status.container_statuses if e.name == "main")
        failure = retry_strategy.FailedAttempt(
            started=started or not never_started(pod),
            exit_code=next((end.exit_code for end in ends if end), -1),
            message=status_rewrite.node_message(verdict, pod) if verdict else None,
            phase=phase,
        )
        name = pod.metadata.labels.get(names.ARGO_WORKFLOW, "")
        path = node_names.levels(name, pod.metadata.annotations.get(names.ARGO_NODE_NAME, ""))
        # `limit: 0` on a step is its author's no. On a member it only keeps the gang together.
        is_open = bool(path) and (path[-1].attempt is None or names.GANG in pod.metadata.labels)

        def predict(workflow: Workflow | None) -> Outcome:
            outcome = retry_strategy.predict(path, own, workflow, now, failure)
            default = self._policies.current.default_retry
            if outcome == Outcome.NO_STRATEGY and default and is_open:
                return retry_strategy.by_default(path, own, workflow, default, failure)
            return outcome

        with contextlib.suppress(retry_strategy.Unresolved):
            return predict(None)
        give_up = time.monotonic() + _PATIENCE
        age = _REUSE
        owner = pod.owner("Workflow")
        while time.monotonic() < give_up:
            workflow = await self._workflow((pod.metadata.namespace, name), age)
            if workflow and (owner is None or owner.uid == workflow.metadata.uid):
                with contextlib.suppress(retry_strategy.Unresolved):
                    return predict(workflow)
            elif age == _POLL:
                break
            age = _POLL
            await asyncio.sleep(_POLL)
        return Outcome.UNSURE

    async def _workflow(self, key: Key, age: float) -> Workflow | None:
        """Fetches a Workflow, sharing one request among failures that are up to `age` s apart."""
        began, fetch = self._fetches.get(key, (0.0, None))
        if fetch is None or (
            fetch.done() and (fetch.exception() or time.monotonic() - began > age)
        ):
            fetch = asyncio.create_task(self._fetch(key))
            entry = self._fetches[key] = (time.monotonic(), fetch)

            def forget() -> None:
                if self._fetches.get(key) is entry:
                    del self._fetches[key]

            asyncio.get_running_loop().call_later(_REUSE, forget)
        return await asyncio.shield(fetch)

    @retry_transient(8)
    async def _fetch(self, key: Key) -> Workflow | None:
        try:
            return await self._client.find(resources.WORKFLOWS.path(*key), Workflow)
        except msgspec.DecodeError:
            return None
