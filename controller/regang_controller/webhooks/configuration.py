"""Builds the webhook configuration's entries, whose conditions keep healthy pods from us."""

import base64
from collections.abc import Sequence
from typing import Any

from regang.api import names
from regang.api.names import VERDICT_ENTRY
from regang.api.policy import PolicySpec
from regang.argo import node_names, unclear_retries
from regang.groups import kueue
from regang_controller.settings import Settings
from regang_controller.webhooks import stale_kill
from regang_controller.webhooks.certificates import Authority

Json = dict[str, Any]

STATUS_TIMEOUT = 8
CREATE_TIMEOUT = 3
# A retry waits while its gangs' old pods are deleted. The API server allows 30 s at most.
RERUN_TIMEOUT = 25


def _marked(pod: str) -> str:
    statuses = f"{pod}.status.initContainerStatuses"
    return f"(has({statuses}) && {statuses}.exists(c, c.name == '{VERDICT_ENTRY}'))"


def _annotation_matches(name: str, pattern: str) -> str:
    annotations, key = "object.metadata.annotations", f"'{name}'"
    present = f"has({annotations}) && {key} in {annotations}"
    return f"{present} && {annotations}[{key}].matches(r'{pattern}')"


def _node_name_matches(pattern: str) -> str:
    return _annotation_matches(names.ARGO_NODE_NAME, pattern)


_HAS_MESSAGE = "(has(object.status.message) && object.status.message != '')"
_WAS_OVER = "(oldObject.status.phase in ['Failed', 'Succeeded'])"
_DISRUPTED = (
    "(has(object.metadata.deletionTimestamp) || has(object.status.conditions)"
    " && object.status.conditions.exists(c, c.type == 'DisruptionTarget' && c.status == 'True'))"
)
_STALLED = (
    "(has(object.status.conditions)"
    f" && object.status.conditions.exists(c, c.type == '{names.STALLED}'))"
)
_ENDING = {
    "ended-badly": "has(object.status.phase) && (object.status.phase == 'Failed'"
    f" || object.status.phase == 'Succeeded' && ({_DISRUPTED} || {_STALLED}))",
    "new-or-resent": f"!{_WAS_OVER} || {_marked('oldObject')} || {_STALLED}"
    " || oldObject.status.phase == 'Failed' && (object.status.phase == 'Succeeded'"
    " || has(oldObject.status.message)"
    f" && oldObject.status.message.contains('{unclear_retries.CAME_BACK}')"
    f" || has(oldObject.status.message) && !{_HAS_MESSAGE} && {_DISRUPTED})",
    "not-reshaped-yet": f"{_HAS_MESSAGE} || !{_marked('object')}"
    " || object.status.phase == 'Succeeded'",
}
_FAILS = {"fails": f"has(object.status.phase) && object.status.phase == 'Failed' && !{_WAS_OVER}"}
_HAS_STRATEGY = _node_name_matches(node_names.ANY_ATTEMPT)
_REJECTED = (
    f"{_HAS_MESSAGE}"
    " && (object.status.message.startsWith('Pod was rejected') || has(object.status.reason)"
    " && object.status.reason.matches('^(UnexpectedAdmissionError|OutOf.*)$'))"
    " && oldObject.status.phase != 'Running' && (!has(oldObject.status.containerStatuses)"
    " || oldObject.status.containerStatuses.all(c, has(c.state.waiting)))"
)
# One such pod that read Failed would cost its step, or its whole gang, the retry that we meant.
_ENDED_BY_US = (
    _annotation_matches(names.STOPPED_FOR, '"infrastructure":true')
    + " || "
    + _annotation_matches(names.GANG_CAUSE, '"(infrastructure|retried)":true')
    + " || has(object.status.conditions)"
    " && object.status.conditions.exists(c, has(c.reason)"
    f" && c.reason.startsWith('{names.ENDED_BY_REGANG}'))"
)
_ENDED = "has({0}.status) && has({0}.status.phase) && {0}.status.phase in {1}"
_FINAL_PHASES = "['Succeeded', 'Failed', 'Error']"
_ARGO_RETRY = {
    "had-ended": _ENDED.format("oldObject", _FINAL_PHASES),
    "runs-again": f"!({_ENDED.format('object', _FINAL_PHASES)})",
    "no-dry-run": "!request.dryRun",
}
_MEMOIZED = {"has-nodes": "has(object.status) && has(object.status.nodes)"}
_RESUBMITTED = {"key": names.ARGO_RESUBMITTED_FROM, "operator": "Exists"}
_MAY_WAIT = (
    f"({_HAS_STRATEGY}) && !has(object.metadata.deletionTimestamp)"
    f" && ({_REJECTED} || {_ENDED_BY_US})"
)
# Unlike an objectSelector, a condition sees the labels that Kueue's own webhook has just added.
_FOR_KUEUE = {
    "queued": " || ".join(f"'{k}' in object.metadata.labels" for k in (kueue.QUEUE, kueue.MANAGED))
}
_UNFINISHED_STEP = {"matchLabels": {names.ARGO_COMPLETED: "false"}}


def desired(
    settings: Settings,
    policy: PolicySpec,
    authorities: Sequence[Authority],
    *,
    reachable: bool,
    with_claims: Sequence[str] = (),
) -> list[Json]:
    """Returns the entries that the webhook configuration should have.

    Spells out the server's defaults too, so that it can be compared with what is stored.
    """
    bundle = base64.b64encode(b"".join(each.certificate for each in authorities)).decode()
    selector = policy.namespace_selector
    covered = selector.model_dump(exclude_defaults=True) if selector else {}

    def entry(name: str, route: str, rule: Json, conditions: dict[str, str], **more: Any) -> Json:
        path = f"/{authorities[0].token}/{route}"
        service = {"namespace": settings.namespace, "name": names.CONTROLLER, "port": 443}
        target: Json = {"service": service | {"path": path}}
        if settings.webhook_url:
            target = {"url": settings.webhook_url.rstrip("/") + path}
        tests = [{"name": name, "expression": test} for name, test in conditions.items()]
        return {
            "name": f"{name}.{names.GROUP}",
            "clientConfig": target | {"caBundle": bundle},
            "rules": [rule],
            **({"matchConditions": tests} if tests else {}),
            "namespaceSelector": covered,
            "objectSelector": _UNFINISHED_STEP,
            "failurePolicy": "Ignore",
            "timeoutSeconds": CREATE_TIMEOUT,
            "sideEffects": "None",
            "matchPolicy": "Equivalent",
            "reinvocationPolicy": "Never",
            "admissionReviewVersions": ["v1"],
            **more,
        }

    creation, status = _rule("CREATE", "v1", "pods"), _rule("UPDATE", "v1", "pods/status")
    in_a_gang = [{"key": key, "operator": "Exists"} for key in (names.GANG, names.ARGO_COMPLETED)]
    entries = [
        entry(
            "probe",
            "probe",
            _rule("CREATE", "coordination.k8s.io/v1", "leases"),
            {},
            namespaceSelector={"matchLabels": {"kubernetes.io/metadata.name": settings.namespace}},
            objectSelector={"matchLabels": {names.PROBE: "true"}},
        ),
        entry(
            "members",
            "members",
            creation,
            {"of-a-step": _node_name_matches(".")},
            namespaceSelector={},
            objectSelector={"matchExpressions": in_a_gang},
            sideEffects="NoneOnDryRun",
        ),
        entry(
            "kueue",
            "kueue",
            creation,
            _FOR_KUEUE,
            namespaceSelector={},
            objectSelector={"matchExpressions": [{"key": names.GANG, "operator": "Exists"}]},
        ),
    ]
    if policy.mode == "Observe":
        return entries
    # defaultRetry covers steps with no strategy, and a rerun has its first pod's name.
    retry = _node_name_matches("." if policy.default_retry else node_names.LATER_ATTEMPT)
    may_retry = _node_name_matches(".") if policy.default_retry else _HAS_STRATEGY
    # A stalled step gets its message, whether or not it is retried.
    may_retry += f" || {_STALLED}"
    entries += [
        entry(
            "argo-retry",
            "argo-retry",
            _rule("UPDATE", "argoproj.io/v1alpha1", "workflows"),
            _ARGO_RETRY,
            objectSelector={},
            sideEffects="NoneOnDryRun",
            timeoutSeconds=RERUN_TIMEOUT,
        ),
        entry(
            "argo-resubmit",
            "argo-resubmit",
            _rule("CREATE", "argoproj.io/v1alpha1", "workflows"),
            _MEMOIZED,
            objectSelector={"matchExpressions": [_RESUBMITTED]},
            timeoutSeconds=RERUN_TIMEOUT,
        ),
        entry(
            "stale-kill",
            "stale-kill",
            _rule("CONNECT", "v1", "pods/exec"),
            {"argos-sigkill": f"has(object.command) && object.command in {stale_kill.COMMANDS}"},
            objectSelector={},
        ),
        entry("retries", "retries", creation, {"retry": retry}),
        entry(
            "rejections",
            "rejections",
            status,
            _ENDING | {"may-wait": _MAY_WAIT},
            failurePolicy="Fail" if reachable else "Ignore",
            timeoutSeconds=STATUS_TIMEOUT,
        ),
        entry(
            "failures",
            "failures",
            status,
            _ENDING | {"may-be-retried": may_retry, "may-not-wait": f"!({_MAY_WAIT})"},
            timeoutSeconds=STATUS_TIMEOUT,
        ),
    ]
    if policy.reservations.enabled:
        of_a_gang = [
            {"key": k, "operator": "Exists"} for k in (names.STEP_KEY, names.ARGO_WORKFLOW)
        ]
        members = {"matchExpressions": of_a_gang}
        entries.append(entry("plugin-members", "failures", status, _FAILS, objectSelector=members))
    if with_claims:
        # Only in the namespaces where a gang has a claim on a quota does every new pod reach us.
        named = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": [*with_claims]}
        # Later webhooks may add to a member's cost. Any other pod must be counted only once.
        kinds = (("quota", "DoesNotExist", "Never"), ("member-quota", "Exists", "IfNeeded"))
        entries += [
            entry(
                name,
                "quota",
                creation,
                {},
                namespaceSelector={"matchExpressions": [named]},
                objectSelector={"matchExpressions": [{"key": names.GANG, "operator": operator}]},
                sideEffects="NoneOnDryRun",
                reinvocationPolicy=again,
            )
            for name, operator, again in kinds
        ]
    return entries


def _rule(operation: str, api_version: str, resource: str) -> Json:
    group, _, version = api_version.rpartition("/")
    return {
        "operations": [operation],
        "apiGroups": [group],
        "apiVersions": [version],
        "resources": [resource],
        "scope": "Namespaced",
    }
