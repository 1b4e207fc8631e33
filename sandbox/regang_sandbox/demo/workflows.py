"""The demo's workflows, written in Hera."""

from hera.workflows import Container, Resources, RetryPolicy, RetryStrategy, Workflow
from hera.workflows import models as m

from regang.hera import Gang
from regang_sandbox.api import Object

GANG_SIZE = 4
ON_ERROR = RetryStrategy(
    retry_policy=RetryPolicy.on_error, limit="10", backoff=m.Backoff(duration="1", factor="2")
)


def step(script: str, prefer: str) -> Object:
    """One GPU step with an ordinary retry strategy. Nothing in it mentions regang."""
    host = m.NodeSelectorRequirement(key="kubernetes.io/hostname", operator="In", values=[prefer])
    term = m.PreferredSchedulingTerm(
        weight=100, preference=m.NodeSelectorTerm(match_expressions=[host])
    )
    affinity = m.NodeAffinity(preferred_during_scheduling_ignored_during_execution=[term])
    with Workflow(name="train", entrypoint="train") as workflow:
        Container(
            name="train",
            image="trainer",
            command=["sh", "-c", script],
            resources=Resources(gpus=4),
            affinity=m.Affinity(node_affinity=affinity),
            retry_strategy=ON_ERROR,
        )
    return dict(workflow.to_dict())


def gang() -> Object:
    with Workflow(name="pretrain", entrypoint="pretrain") as workflow:
        Gang(
            name="pretrain",
            replicas=GANG_SIZE,
            image="trainer",
            command=["torchrun", "train.py"],
            resources=Resources(gpus=8),
            retry_strategy=ON_ERROR,
        )
    return dict(workflow.to_dict())
