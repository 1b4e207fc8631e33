"""Declares a gang as one Argo node, which regang's executor plugin runs."""

import copy
from dataclasses import dataclass
from typing import Any, Literal

from hera.workflows import Container, Resources, Workflow, models
from hera.workflows._context import _context
from hera.workflows._mixins import EnvMixin, EnvT
from pydantic import BaseModel, ValidationError

from regang.api.gang import GangSpec
from regang.api.template import describe
from regang.groups import plugin_step
from regang.hera import arguments
from regang.hera.claims import Claims, entries, used_by
from regang.hera.memory import with_shm
from regang.hera.serialising import keep_quiet

Topology = dict[Literal["required", "preferred"], str]


@dataclass(kw_only=True)
class Role:
    """One kind of member. It takes what it does not set from the Gang, and adds to its `env`."""

    name: str
    replicas: int | str = 1
    image: str | None = None
    command: list[str] | None = None
    args: list[str] | None = None
    env: EnvT = None
    resources: Resources | models.ResourceRequirements | None = None
    claims: Claims | None = None
    node_selector: dict[str, str] | None = None
    tolerations: list[models.Toleration] | None = None
    affinity: models.Affinity | None = None


@dataclass(kw_only=True)
class Gang(Container):
    """Like Hera's Container, but it runs as many pods, which start together and end as one.

    Give either `replicas` or `roles`. Any number may be an Argo tag, such as a parameter.
    """

    replicas: int | str | None = None
    roles: list[Role] | None = None
    min_member: int | str | None = None
    succeed_when: str | None = None
    schedule_timeout: int | str | None = None
    stall_timeout: int | str | None = None
    stall_initial_delay: int | str | None = None
    progress_pattern: str | None = None
    topology: Topology | None = None
    shm: str | None = None
    claims: Claims | None = None
    queue: str | None = None
    unclear_retries: int | str | None = None

    def __post_init__(self) -> None:
        with arguments.in_python_words(f"Gang {self.name}"):
            self.volumes = with_shm(self.volumes, self.shm)
        super().__post_init__()  # type: ignore[no-untyped-call]
        # So that a wrong argument is refused on the line that has it.
        self._build_template()
        _prepare_workflow()

    def __deepcopy__(self, memo: dict[int, Any]) -> Gang:
        """Copies the template, as Hera does for the workflow of each step or task that names it."""
        _prepare_workflow()
        duplicate = copy.copy(self)
        vars(duplicate).update(copy.deepcopy(vars(self), memo))
        return duplicate

    def _build_template(self) -> models.Template:
        with arguments.in_python_words(f"Gang {self.name}"):
            entries(self.claims, self.pod_spec_patch)
            self._check_roles()
            arguments.check_template(self, in_body=True)
            body = self._body()
            _check_body(body)
            # From a copy, since building appends to the sidecars' own lists.
            built = Container._build_template(copy.deepcopy(self))
            # The plugin hands the rest of the template, such as its volumes, on to the members.
            moved = ["container", "init_containers", "sidecars", "active_deadline_seconds"]
            template = built.model_copy(update=dict.fromkeys(moved))
            plugin_step.check_step(_plain(template) | {"parallelism": self.parallelism})
        gang = {"id": "{{node.name}}/{{retries}}"} | body
        return template.model_copy(update={"plugin": {"gang": gang}})

    def _check_roles(self) -> None:
        roles = self.roles or []
        if (self.replicas is None) == (not roles):
            raise ValueError("give either replicas or roles")
        if not isinstance(roles, list | tuple) or not all(isinstance(r, Role) for r in roles):
            raise ValueError("roles: give a list of Role")
        if self.succeed_when not in (None, *(role.name for role in roles)):
            raise ValueError("succeed_when must name one of its roles")
        for role in roles:
            with arguments.in_python_words(f"role {role.name}"):
                if not isinstance(role.resources, Resources | models.ResourceRequirements | None):
                    raise ValueError("resources: give a Resources")
                arguments.check_quantities("resources", self._pod(role), tags=True)
                # Hera's model checks the types.
                models.Template(
                    node_selector=role.node_selector,
                    tolerations=role.tolerations,
                    affinity=role.affinity,
                )

    def _body(self) -> dict[str, Any]:
        roles = [
            {"name": role.name, "replicas": role.replicas, "template": self._pod(role)}
            for role in self.roles or ()
        ]
        body = {
            "replicas": self.replicas,
            "template": None if self.roles else self._pod(Role(name="member")),
            "roles": roles or None,
            "minMember": self.min_member,
            "succeedWhen": self.succeed_when,
            "scheduleTimeout": self.schedule_timeout,
            "stallTimeout": self.stall_timeout,
            "stallInitialDelay": self.stall_initial_delay,
            "progressPattern": self.progress_pattern,
            "activeDeadlineSeconds": self.active_deadline_seconds,
            "topology": self.topology,
            "unclearRetries": self.unclear_retries,
        }
        return dict(_plain(body))

    def _pod(self, role: Role) -> dict[str, Any]:
        member = copy.deepcopy(self)
        for field in ("image", "command", "args", "resources", "claims"):
            if (value := getattr(role, field)) is not None:
                setattr(member, field, value)
        main = member._build_container()
        variables = (main.env or []) + (EnvMixin(env=role.env)._build_env() or [])
        main.env = list({variable.name: variable for variable in variables}.values()) or None
        main.name = "main"
        claimed = entries(member.claims, self.pod_spec_patch)
        main.resources = used_by(main.resources, claimed)
        spec = {
            "containers": [main, *(_beside(main, each) for each in member._build_sidecars() or ())],
            "initContainers": [
                _beside(main, each) for each in member._build_init_containers() or ()
            ]
            or None,
            "resourceClaims": claimed or None,
            "nodeSelector": role.node_selector,
            "tolerations": role.tolerations,
            "affinity": role.affinity,
        }
        labels = arguments.queue_label(self.queue, self.labels)
        return {"metadata": {"labels": labels} if labels else None, "spec": spec}


def _check_body(body: dict[str, Any]) -> None:
    """Refuses now what the plugin would refuse later. Tags are left for the plugin to check."""
    if "topology" in body:
        plugin_step.topology_annotation(body["topology"])
    try:
        GangSpec.model_validate(body)
    except ValidationError as error:
        if faults := describe(error, excused=arguments.is_tag):
            raise ValueError(faults) from None


def _beside(main: models.Container, other: models.UserContainer) -> models.UserContainer:
    """`mirrorVolumeMounts` is Argo's field, which a pod does not have."""
    mounts = (other.volume_mounts or []) + (
        (other.mirror_volume_mounts and main.volume_mounts) or []
    )
    return other.model_copy(update={"volume_mounts": mounts or None, "mirror_volume_mounts": None})


def _plain(value: Any) -> Any:
    match value:
        case BaseModel():
            return value.model_dump(mode="json", by_alias=True, exclude_none=True)
        case dict():
            return {key: _plain(each) for key, each in value.items() if each is not None}
        case list():
            return [_plain(each) for each in value]
    return value


def _prepare_workflow() -> None:
    if _context.pieces and isinstance(workflow := _context.pieces[0], Workflow):
        keep_quiet(workflow)
