"""A failure is classified once, and again only when something that it depends on changes."""

import asyncio
from types import SimpleNamespace
from unittest import mock

import msgspec
import pytest

from regang.api import names
from regang.api.policy import PolicySpec
from regang.argo import error_status
from regang.kube.pods import Pod
from regang_controller.context import LeaderContext
from regang_controller.controllers.failure.attribution import NodeAttribution
from regang_controller.controllers.failure.controller import FailureReconciler
from regang_controller.controllers.failure.unclear_failures import UnclearFailures
from regang_controller.controllers.members.first_cause import FirstCause
from regang_controller.services import classifier as module
from regang_controller.services.retry_predictor import RetryPredictor
from tests.builders import REJECTED, raw_pod
from tests.gangs import simulated

CRASHED = {
    "phase": "Failed",
    "containerStatuses": [{"name": "main", "state": {"terminated": {"exitCode": 1}}}],
}


@pytest.fixture
def classify():
    with mock.patch.object(module, "classify", wraps=module.classify) as counted:
        yield counted


def failed(status):
    raw = raw_pod(nodeName="node", status=status)
    return msgspec.convert(raw | {"metadata": raw["metadata"] | {"uid": "1"}}, Pod)


def test_a_rejected_pod_is_classified_once_by_the_webhook_and_every_controller(classify):
    async def scenario(cluster):
        context, health = cluster.context, mock.Mock()
        leader = LeaderContext(context=context, client=cluster, events=mock.Mock())
        attribution = NodeAttribution(context)
        predictor = RetryPredictor(cluster, context.policies)
        template = '{"retryStrategy": {"retryPolicy": "OnError", "limit": "2"}}'
        labels = {names.ARGO_WORKFLOW: "wf", names.ARGO_COMPLETED: "false"}
        raw = raw_pod(labels=labels, annotations={names.ARGO_NODE_NAME: "wf(0)"})
        raw["spec"]["containers"][0]["env"] = [{"name": "ARGO_TEMPLATE", "value": template}]
        with context.pods.subscribe(attribution.on_pod):
            task = asyncio.create_task(
                FailureReconciler(
                    leader,
                    predictor,
                    attribution,
                    health,
                    UnclearFailures(context, attribution, health),
                ).run()
            )
            cluster.add("pods", raw | {"status": {"phase": "Pending"}})
            cluster.change("pods", "pod", {"spec": {"nodeName": "node"}})
            await asyncio.sleep(1)
            await cluster.report("pod", REJECTED)
            await asyncio.sleep(1)
            task.cancel()
        stored = context.pods.get("team", "pod")
        assert error_status.error_marker(stored)
        assert names.VERDICT in stored.metadata.annotations
        assert context.failed_nodes.nodes_for(stored) == ("node",)
        assert FirstCause(context).of_member(stored).cause.infrastructure
        health.report.assert_called_once()

    simulated.run(scenario)
    assert classify.call_count == 1


def test_a_forged_status_a_new_log_and_a_new_policy_each_get_their_own_verdict(classify):
    async def read_log(*_, **__):
        return b"CUDA error: uncorrectable ECC error encountered\n"

    policies = SimpleNamespace(current=PolicySpec())
    classifier = module.Classifier(SimpleNamespace(request=read_log), policies, lambda: 0)
    assert classifier.classify_status(failed(REJECTED)).cause == "infrastructure"
    assert classifier.classify_cached(failed(CRASHED)).cause == "user"

    assert asyncio.run(classifier.classify_with_logs(failed(CRASHED))).cause == "infrastructure"
    assert classifier.classify_cached(failed(CRASHED)).cause == "infrastructure"
    assert classifier.classify_status(failed(CRASHED)).cause == "user"
    assert classify.call_count == 3

    rule = {"name": "ours", "match": {"exitCodes": [1]}, "cause": "user"}
    policies.current = PolicySpec.model_validate({"rules": [rule]})
    assert classifier.classify_cached(failed(CRASHED)).rule == "ours"
