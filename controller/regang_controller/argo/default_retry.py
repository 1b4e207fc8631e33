"""The strategy that defaultRetry gives a Workflow, and when it must not."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import yaml

from regang.api import names
from regang.api.policy import DefaultRetry
from regang_controller.argo import retries
from regang_controller.argo.definitions import Spec, Workflow

_POD_KINDS = {"container", "containerSet", "script", "resource", "data"}


@dataclass(frozen=True)
class ArgoSettings:
    defaults: Spec
    references_only: bool
    """Argo then ends any Workflow that overrides its template's retryStrategy."""


# Assumed where Argo's configuration cannot be read.
CAUTIOUS = ArgoSettings(defaults=Spec(), references_only=True)


def read_settings(data: Mapping[str, str]) -> ArgoSettings:
    """Argo takes one key named `config`, or one key a setting."""
    try:
        wanted = ("workflowDefaults", "workflowRestrictions")
        config = yaml.safe_load(data.get("config", "")) or {
            key: yaml.safe_load(data.get(key, "")) for key in wanted
        }
        defaults = (config.get("workflowDefaults") or {}).get("spec") or {}
        referencing = (config.get("workflowRestrictions") or {}).get("templateReferencing")
        return ArgoSettings(msgspec.convert(defaults, Spec), referencing in ("Strict", "Secure"))
    except (yaml.YAMLError, msgspec.ValidationError, AttributeError, TypeError):
        return CAUTIOUS


def leaves_room(definition: Workflow) -> bool:
    """Whether a Workflow, or the template that it names, has no strategy and has not opted out."""
    opted_out = definition.metadata.labels.get(names.DEFAULT_RETRY) == "false"
    return not opted_out and definition.spec.retry_strategy is None


def pod_templates(spec: dict[str, Any]) -> list[dict[str, Any]]:
    """Those of a Workflow's own templates that run as a pod, and have no strategy."""
    return [
        template
        for template in spec.get("templates", ())
        if template.keys() & _POD_KINDS and "retryStrategy" not in template
    ]


def strategy(policy: DefaultRetry) -> dict[str, Any]:
    expression = (
        retries.STARTED_EXPRESSION if policy.include_started else retries.DEFAULT_EXPRESSION
    )
    # No backoff: Argo would make a user's failure sit through it as well.
    return {"retryPolicy": "OnError", "limit": policy.limit, "expression": expression}
