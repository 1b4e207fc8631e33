"""The parts of a pod's spec that decide where it may run."""

import msgspec

from regang.kube.meta import PartialStruct
from regang.kube.selectors import LabelSelector, Requirement

# The API server sends text; a file that someone wrote may hold a number.
Quantities = dict[str, str | int | float]


class ContainerClaim(PartialStruct):
    """A container's use of one of its pod's claims, or of one request in it."""

    name: str = ""
    request: str = ""


class Resources(PartialStruct):
    """The requests and limits of a container or a pod, and the claims that a container uses."""

    requests: Quantities = {}
    limits: Quantities = {}
    claims: tuple[ContainerClaim, ...] = ()


class Port(PartialStruct):
    """A container's port, which matters here if it takes one on the host."""

    host_port: int = 0
    host_ip: str = msgspec.field(default="", name="hostIP")
    protocol: str = "TCP"


class RestartRule(PartialStruct):
    """One of a container's `restartPolicyRules`."""

    action: str = "Restart"


class Container(PartialStruct):
    """A container or an init container."""

    name: str = ""
    resources: Resources = msgspec.field(default_factory=Resources)
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()


class Toleration(PartialStruct):
    """A pod's toleration of a taint."""

    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, key: str, value: str, effect: str) -> bool:
        return (
            self.effect in ("", effect)
            and self.key in ("", key)
            and (self.operator == "Exists" or self.value == value)
        )


class NodeSelectorTerm(PartialStruct):
    """Requirements that a node must all meet."""

    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(PartialStruct):
    """Terms of which a node must meet at least one."""

    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class PreferredNodes(PartialStruct):
    """A weighted term of preferred node affinity."""

    weight: int = 0
    preference: NodeSelectorTerm = msgspec.field(default_factory=NodeSelectorTerm)


_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class NodeAffinity(PartialStruct):
    """The nodes that a pod requires or prefers."""

    required: NodeSelector | None = msgspec.field(default=None, name=_REQUIRED)
    preferred: tuple[PreferredNodes, ...] = msgspec.field(default=(), name=_PREFERRED)


class PodAffinityTerm(PartialStruct):
    """Selects the pods to be near to or away from, and the topology that defines near."""

    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    topology_key: str = ""


class PreferredPods(PartialStruct):
    """A weighted term of preferred pod affinity or anti-affinity."""

    weight: int = 0
    pod_affinity_term: PodAffinityTerm = msgspec.field(default_factory=PodAffinityTerm)


class PodAffinity(PartialStruct):
    """A pod's affinity or anti-affinity to other pods."""

    required: tuple[PodAffinityTerm, ...] = msgspec.field(default=(), name=_REQUIRED)
    preferred: tuple[PreferredPods, ...] = msgspec.field(default=(), name=_PREFERRED)


class Affinity(PartialStruct):
    """All three kinds of a pod's affinity."""

    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class Spread(PartialStruct):
    """A topology spread constraint."""

    max_skew: int = 1
    topology_key: str = ""
    when_unsatisfiable: str = ""
    label_selector: LabelSelector | None = None
    min_domains: int | None = None
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class Named(PartialStruct):
    """A list entry of which only the name is read."""

    name: str = ""


class PodResourceClaim(PartialStruct):
    """An entry of `resourceClaims`. It names a ResourceClaim, or a template to make one from."""

    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class ClaimSource(PartialStruct):
    """The PersistentVolumeClaim behind a volume."""

    claim_name: str = ""


class Volume(PartialStruct):
    """One of a pod's volumes."""

    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: PartialStruct | None = None
    aws_elastic_block_store: PartialStruct | None = None
    azure_disk: PartialStruct | None = None
    cinder: PartialStruct | None = None
    gce_persistent_disk: PartialStruct | None = None
    iscsi: PartialStruct | None = None
    portworx_volume: PartialStruct | None = None
    rbd: PartialStruct | None = None
    vsphere_volume: PartialStruct | None = None
    csi: PartialStruct | None = None
    nfs: PartialStruct | None = None
    host_path: PartialStruct | None = None

    @property
    def may_be_remote(self) -> bool:
        """Whether the volume may be a network or FUSE mount, which can die under a pod."""
        sources = (self.persistent_volume_claim, self.ephemeral, self.csi, self.nfs, self.host_path)
        return any(source is not None for source in sources)


class PodSpec(PartialStruct):
    """A pod's spec."""

    node_name: str = ""
    scheduler_name: str = "default-scheduler"
    priority: int = 0
    priority_class_name: str = ""
    preemption_policy: str = "PreemptLowerPriority"
    active_deadline_seconds: int | None = None
    termination_grace_period_seconds: int = 30
    restart_policy: str = "Always"
    hostname: str = ""
    subdomain: str = ""
    host_network: bool = False
    host_users: bool = True
    init_containers: tuple[Container, ...] = ()
    containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: Quantities | None = None
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[Spread, ...] = ()
    scheduling_gates: tuple[Named, ...] = ()
    resource_claims: tuple[PodResourceClaim, ...] = ()
    volumes: tuple[Volume, ...] = ()
    scheduling_group: PartialStruct | None = None
    workload_ref: PartialStruct | None = None
