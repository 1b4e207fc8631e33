"""Reads the workflows of the failures on show, to tell what became of their retries.

Workflows are too large and too many to watch.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from regang.api import resources
from regang.api.incident import Recovery
from regang.argo.workflow import Workflow
from regang.incidents.steps import Steps
from regang.kube.client import Client
from regang.kube.errors import ApiError
from regang.kube.meta import Key

_LOOK_EVERY = 0.2
_AT_ONCE = 8
# An open page asks for its state at least once a minute.
_WANTED_FOR = 150
_REREAD_RUNNING = 2
# `argo retry` can bring a finished workflow back.
_REREAD_FINISHED = 30
_STEPS_A_SECOND = 50


@dataclass
class _Wanted:
    asked_at: float
    due_at: float = 0
    version: str = ""
    steps: Steps | None = None


class Retries:
    """Answers from what it has read, and reads in the background what it was asked about."""

    def __init__(self, changed: Callable[[], None]) -> None:
        self._changed = changed
        self._wanted: dict[Key, _Wanted] = {}

    def of(self, workflow: Key, step: str, failed_at: str) -> Recovery | None:
        wanted = self._wanted.setdefault(workflow, _Wanted(0))
        wanted.asked_at = time.monotonic()
        return wanted.steps.recovery(step, failed_at) if wanted.steps else None

    async def run(self, client: Client) -> None:
        while True:
            now = time.monotonic()
            self._wanted = {k: w for k, w in self._wanted.items() if now < w.asked_at + _WANTED_FOR}
            due = [each for each in self._wanted.items() if each[1].due_at <= now]
            due.sort(key=lambda each: each[1].due_at)
            await asyncio.gather(*(self._read(client, *each) for each in due[:_AT_ONCE]))
            await asyncio.sleep(0 if len(due) > _AT_ONCE else _LOOK_EVERY)

    async def _read(self, client: Client, key: Key, wanted: _Wanted) -> None:
        wanted.due_at = time.monotonic() + _REREAD_FINISHED
        with contextlib.suppress(ApiError, msgspec.DecodeError):
            workflow = await client.find(resources.WORKFLOWS.path(*key), Workflow)
            if workflow is None:
                # What was final stays true. What was under way will never be known.
                if wanted.steps and not wanted.steps.completed:
                    wanted.steps = None
                    self._changed()
                return
            if not workflow.completed:
                pause = _REREAD_RUNNING + len(workflow.status.nodes) / _STEPS_A_SECOND
                wanted.due_at = time.monotonic() + pause
            if workflow.metadata.resource_version != wanted.version:
                wanted.version = workflow.metadata.resource_version
                wanted.steps = Steps(workflow)
                self._changed()
