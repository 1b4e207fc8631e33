"""A gang as one Argo node, run by regang's executor plugin."""

import copy
from dataclasses import dataclass
from typing import Any, Literal

from hera.workflows import Container, Resources, Workflow, models
from hera.workflows._context import _context
from hera.workflows._mixins import EnvMixin, EnvT
from pydantic import BaseModel

from regang.hera.memory import with_shm
from regang.hera.serialising import keep_quiet

Topology = dict[Literal["required", "preferred"], str]


@dataclass(kw_only=True)
class Role:
    """Members of one kind. What is not set here comes from the Gang, and `env` adds to its."""

    name: str
    replicas: int | str = 1
    image: str | None = None
    command: list[str] | None = None
    args: list[str] | None = None
    env: EnvT = None
    resources: Resources | models.ResourceRequirements | None = None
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
    topology: Topology | None = None
    shm: str | None = None

    def __post_init__(self) -> None:
        if (self.replicas is None) == (not self.roles):
            raise ValueError(f"Gang {self.name}: give either replicas or roles")
        if self.succeed_when not in (None, *(role.name for role in self.roles or ())):
            raise ValueError(f"Gang {self.name}: succeed_when must name one of its roles")
        self.volumes = with_shm(self.volumes, self.shm)
        super().__post_init__()  # type: ignore[no-untyped-call]
        _prepare_workflow()

    def __deepcopy__(self, memo: dict[int, Any]) -> "Gang":
        """Hera copies a template into the workflow of each step or task that names it."""
        _prepare_workflow()
        duplicate = copy.copy(self)
        vars(duplicate).update(copy.deepcopy(vars(self), memo))
        return duplicate

    def _build_template(self) -> models.Template:
        template = super()._build_template()
        if (template.inputs and template.inputs.artifacts) or template.outputs:
            raise ValueError(
                f"Gang {self.name}: a plugin step has no artifacts, and no output but its result; "
                "use @gang, or a volume"
            )
        roles = [
            {"name": role.name, "replicas": role.replicas, "template": self._pod(role)}
            for role in self.roles or ()
        ]
        body = {
            "id": "{{node.name}}/{{retries}}",
            "replicas": self.replicas,
            "template": None if self.roles else self._pod(Role(name="member")),
            "roles": roles or None,
            "minMember": self.min_member,
            "succeedWhen": self.succeed_when,
            "scheduleTimeout": self.schedule_timeout,
            "activeDeadlineSeconds": self.active_deadline_seconds,
            "topology": self.topology,
        }
        # The plugin hands the rest of the template, such as its volumes, on to the members.
        moved = dict.fromkeys(
            ["container", "init_containers", "sidecars", "active_deadline_seconds"]
        )
        return template.model_copy(update=moved | {"plugin": {"gang": _plain(body)}})

    def _pod(self, role: Role) -> dict[str, Any]:
        member = copy.copy(self)
        for field in ("image", "command", "args", "resources"):
            if (value := getattr(role, field)) is not None:
                setattr(member, field, value)
        main = member._build_container()
        variables = (main.env or []) + (EnvMixin(env=role.env)._build_env() or [])
        main.env = list({variable.name: variable for variable in variables}.values()) or None
        main.name = "main"
        spec = {
            "containers": [main, *(_beside(main, each) for each in self._build_sidecars() or ())],
            "initContainers": [_beside(main, each) for each in self._build_init_containers() or ()]
            or None,
            "nodeSelector": role.node_selector,
            "tolerations": role.tolerations,
            "affinity": role.affinity,
        }
        return {"spec": spec}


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
