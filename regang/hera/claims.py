"""Gives members the devices of DRA claims, for which Argo's templates have no field before 4.1."""

import contextlib
import json
import re
import textwrap
from collections.abc import Mapping, Sequence

import yaml
from hera.workflows import models

from regang.hera.arguments import is_tag

Claims = str | Mapping[str, str] | Sequence[str | Mapping[str, str]]
"""Names of ResourceClaimTemplates, or entries of a pod's `resourceClaims`."""

Entry = dict[str, str]

_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_OBJECT_NAME = re.compile(
    r"(?=.{1,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
)
_TEMPLATE, _SHARED = "resourceClaimTemplateName", "resourceClaimName"
_OR_BY_HAND = "or remove claims, and write resourceClaims and resources.claims in the patch"


def entries(claims: Claims | None, pod_spec_patch: str | None) -> list[Entry]:
    """Checks the argument `claims`, and returns it as a pod's `resourceClaims`."""
    if claims is None:
        return []
    given = claims if isinstance(claims, list | tuple) else [claims]
    found = [_entry(each, index) for index, each in enumerate(given)]
    names = [entry["name"] for entry in found]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f"claims: {twice} is given twice; remove one, or give it another name")
    if found and "resourceClaims" in (pod_spec_patch or ""):
        raise ValueError("claims: pod_spec_patch has resourceClaims too; move them into claims")
    return found


def used_by(
    resources: models.ResourceRequirements | None, claims: Sequence[Entry]
) -> models.ResourceRequirements | None:
    """Returns a container's resources with these claims, beside any that it names itself."""
    if not claims:
        return resources
    resources = resources or models.ResourceRequirements()
    own = resources.claims or []
    names = (entry["name"] for entry in claims)
    more = [models.ResourceClaim(name=n) for n in names if all(each.name != n for each in own)]
    return resources.model_copy(update={"claims": own + more})


def in_patch(patch: str | None, claims: Sequence[Entry]) -> str | None:
    """Adds the claims to a `podSpecPatch`, as text, since one with tags may not parse yet."""
    if not claims:
        return patch
    ours = f'"resourceClaims": {json.dumps(claims)}'
    text = textwrap.dedent(patch or "").strip("\n")
    if not text.strip() or text.strip() == "{}":
        return f"{{{ours}}}"
    if text.lstrip().startswith("{{"):
        raise ValueError(f"claims: pod_spec_patch begins with a tag; spell it out, {_OR_BY_HAND}")
    is_json = text.lstrip().startswith("{")
    merged = (
        text.replace("{", f"{{{ours}, ", 1) if is_json else f"{ours}\n{text.removeprefix('---')}\n"
    )
    if (before := _parsed(text)) is not None and (
        not isinstance(before, dict) or _parsed(merged) != before | {"resourceClaims": claims}
    ):
        raise ValueError(f"claims: pod_spec_patch is no plain mapping; make it one, {_OR_BY_HAND}")
    return merged


def _parsed(text: str) -> object:
    with contextlib.suppress(yaml.YAMLError):
        return yaml.safe_load(text)
    return None


def _entry(claim: object, index: int) -> Entry:
    given = dict(claim) if isinstance(claim, Mapping) else {_TEMPLATE: claim}
    name = given.pop("name", None)
    if given.keys() not in ({_TEMPLATE}, {_SHARED}):
        raise ValueError(f"claims: a mapping takes either {_TEMPLATE} or {_SHARED}, not {claim!r}")
    ((field, source),) = given.items()
    if not (isinstance(source, str) and (is_tag(source) or _OBJECT_NAME.fullmatch(source))):
        kind = "ResourceClaim" if field == _SHARED else "ResourceClaimTemplate"
        raise ValueError(f"claims: give the name of a {kind}, or a tag, not {source!r}")
    if name is None:
        name = source if _LABEL.fullmatch(source) else f"claim-{index}"
    if not (isinstance(name, str) and _LABEL.fullmatch(name)):
        raise ValueError(f"claims: a name has up to 63 of a-z, 0-9 and inner dashes, not {name!r}")
    return {"name": name, field: source}
