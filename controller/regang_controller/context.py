"""Holds the caches and services that the controller's parts share."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from regang.dra_caches import DraCaches
from regang.kube.cache import Cache
from regang.kube.client import Client
from regang.kube.meta import Object
from regang.kube.nodes import Node
from regang.kube.pods import Pod
from regang_controller.runtime.events import Recorder
from regang_controller.services.classifier import Classifier
from regang_controller.services.failed_nodes import FailedNodeCache
from regang_controller.services.policy import Policies
from regang_controller.services.quota.admission import QuotaAdmission
from regang_controller.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Context:
    """Holds the caches and services that every replica keeps, whether or not it leads."""

    settings: Settings
    client: Client
    pods: Cache[Pod]
    nodes: Cache[Node]
    namespaces: Cache[Object]
    dra: DraCaches
    policies: Policies
    classifier: Classifier
    failed_nodes: FailedNodeCache
    quotas: QuotaAdmission
    clock: Callable[[], float] = time.time


@dataclass(frozen=True, kw_only=True)
class LeaderContext:
    """Holds what only the leader has. Its loops and their state end with its leadership."""

    context: Context
    client: Client
    """Refuses to write, with a transient ApiError, once the Lease may have passed to another."""
    events: Recorder
