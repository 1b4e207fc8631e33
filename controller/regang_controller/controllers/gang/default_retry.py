"""Decides whether the policy's defaultRetry runs a Gang's step again."""

from collections.abc import Mapping

from regang.api import resources
from regang.api.gang import GangStatus
from regang.argo.workflow import Workflow
from regang.kube.pods import Pod
from regang.verdict import never_started
from regang_controller.context import LeaderContext
from regang_controller.controllers.gang.types import Gang
from regang_controller.services.opt_out import has_opted_out


async def covers(
    leader: LeaderContext, gang: Gang, status: GangStatus, pods: Mapping[int, Pod]
) -> bool:
    """Returns whether the plugin is to start the step again, as a new Gang."""
    policies = leader.context.policies
    rule, owner = policies.current.default_retry, gang.owner("Workflow")
    if not (rule and owner and gang.node_name and policies.enforces(gang.metadata.namespace)):
        return False
    if gang.attempts or gang.reruns >= rule.limit:
        return False
    untouched = len(pods) == status.created and all(map(never_started, pods.values()))
    by_infrastructure = status.cause is not None and status.cause.infrastructure
    if not (by_infrastructure and (rule.include_started or untouched)):
        return False
    path = resources.WORKFLOWS.path(gang.metadata.namespace, owner.name)
    workflow = await leader.client.find(path, Workflow)
    return workflow is not None and not await has_opted_out(leader.client, workflow)
