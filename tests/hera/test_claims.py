"""The argument `claims`, in both forms of gang."""

import pytest
import yaml
from hera.workflows import Resources, models

from regang.hera import Role
from tests.hera.test_arguments import TAG, both_forms, decorated, plugin_step

GPUS = {"name": "gpus", "resourceClaimTemplateName": "gpus"}


def members(form, **arguments):
    """Each kind of member, as its pod's spec and its main container's resources."""
    templates = form(**arguments)
    if form is decorated:
        return [
            (yaml.safe_load(each["podSpecPatch"]), each["script"]["resources"])
            for each in templates[1:]
        ]
    body = templates[0]["plugin"]["gang"]
    specs = [role["template"]["spec"] for role in body.get("roles", [body])]
    return [(spec, spec["containers"][0].get("resources", {})) for spec in specs]


@both_forms
@pytest.mark.parametrize(
    ("claims", "entries"),
    [
        ("gpus", [GPUS]),
        (GPUS, [GPUS]),
        (["gpus", TAG], [GPUS, {"name": "claim-1", "resourceClaimTemplateName": TAG}]),
        (("a.b",), [{"name": "claim-0", "resourceClaimTemplateName": "a.b"}]),
        ({"resourceClaimName": "nic"}, [{"name": "nic", "resourceClaimName": "nic"}]),
    ],
)
def test_every_member_and_its_main_container_get_the_claims(form, claims, entries):
    for spec, resources in members(form, claims=claims, resources=Resources(gpus=4)):
        assert spec["resourceClaims"] == entries
        assert resources["claims"] == [{"name": entry["name"]} for entry in entries]
        assert resources["limits"] == {"nvidia.com/gpu": "4"}


@both_forms
def test_a_container_may_take_one_request_of_a_claim(form):
    one = {"name": "gpus", "request": "first"}
    resources = models.ResourceRequirements(claims=[one])
    for _, built in members(form, claims="gpus", resources=resources):
        assert built["claims"] == [one]


def test_a_role_has_the_gangs_claims_unless_it_sets_its_own():
    roles = [Role(name="a"), Role(name="b", claims=[]), Role(name="c", claims="other")]
    built = members(plugin_step, replicas=None, roles=roles, claims="gpus")
    names = [[each["name"] for each in spec.get("resourceClaims", ())] for spec, _ in built]
    assert names == [["gpus"], [], ["other"]]
    assert "claims" not in built[1][1]


@pytest.mark.parametrize(
    "patch",
    [
        "hostIPC: {}",
        '{{"hostIPC": {}}}',
        "\n    # shared memory\n    hostIPC: {}\n    ",
        "---\nhostIPC: {}\n",
    ],
)
@pytest.mark.parametrize("value", ["true", TAG])
def test_the_users_own_patch_is_kept(patch, value):
    _, first, _ = decorated(claims="gpus", pod_spec_patch=patch.format(value))
    filled = yaml.safe_load(first["podSpecPatch"].replace(TAG, "true"))
    assert filled == {"hostIPC": True, "resourceClaims": [GPUS]}


@both_forms
@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        *(({"claims": c}, "give the name of a ResourceClaimT") for c in ("", "GPUs", 8, [None])),
        ({"claims": {"gpus": "eight"}}, "a mapping takes either"),
        ({"claims": GPUS | {"resourceClaimName": "b"}}, "a mapping takes either"),
        ({"claims": GPUS | {"name": "a.b"}}, "a name has up to 63"),
        ({"claims": ["gpus", GPUS]}, "gpus is given twice"),
        ({"claims": "gpus", "pod_spec_patch": "resourceClaims: []"}, "pod_spec_patch has"),
    ],
)
def test_a_wrong_claim_is_refused(form, arguments, complaint):
    with pytest.raises(ValueError, match=f": claims: {complaint}"):
        form(**arguments)


@pytest.mark.parametrize("patch", [TAG, "- a", '# why\n{"hostIPC": true}'])
def test_a_patch_that_cannot_be_added_to_is_refused(patch):
    with pytest.raises(ValueError, match=r"claims: pod_spec_patch .* or remove claims"):
        decorated(claims="gpus", pod_spec_patch=patch)
