"""The gangs that this scheduler is responsible for, and the objects that declare them."""

from collections.abc import Collection

from regang.groups.membership import GangKey
from regang.kube.pods import Pod
from regang_controller.scheduler.cache.foreign_members import ForeignMembers
from regang_controller.scheduler.cache.pod_group_info import PodGroupInfo
from regang_controller.scheduler.sources.adapters import declare
from regang_controller.scheduler.sources.declaration import Declaration
from regang_controller.scheduler.sources.pod_group import PodGroup
from regang_controller.scheduler.status import Status


class Gangs:
    """Holds every gang with a pod that names this scheduler. A lone pod is a gang of one."""

    def __init__(self, scheduler_names: Collection[str]) -> None:
        self._scheduler_names = scheduler_names
        self.by_key: dict[GangKey, PodGroupInfo] = {}
        self.pod_groups: dict[GangKey, PodGroup] = {}
        self.succeeded: dict[str, int] = {}
        """How many members each Gang object records as having succeeded, by its uid."""
        self.foreign_members = ForeignMembers()

    def is_ours(self, pod: Pod) -> bool:
        return pod.spec.scheduler_name in self._scheduler_names

    def declaration_of(self, gang: PodGroupInfo) -> Declaration | Status:
        """Returns what the gang asks for, or why that cannot be read."""
        key = gang.key
        succeeded = self.succeeded.get(key.owner, 0)
        return declare(key, gang.active.values(), self.pod_groups.get(key), succeeded)
