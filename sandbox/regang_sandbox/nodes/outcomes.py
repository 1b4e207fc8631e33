"""The ways in which a simulated pod can end, or fail to start."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Exit:
    """The pod's programs end. With `container`, only that one gets the code; the rest exit 0."""

    code: int = 0
    log: str = ""
    message: str = ""
    """The termination message."""
    reason: str = ""
    container: str = ""
    wait_code: int = 0
    """Argo's `wait` container. Unless it exits 0, its WorkflowTaskResult stays open."""
    pod_reason: str = ""
    pod_message: str = ""
    by_kubelet: bool = False
    """Whether the kubelet adds the condition DisruptionTarget."""


@dataclass(frozen=True)
class Rejection:
    """The kubelet refuses to admit the pod."""

    reason: str
    text: str

    @property
    def message(self) -> str:
        return f"Pod was rejected: {self.text}"


@dataclass(frozen=True)
class Wedged:
    """The pod stays Pending, with its first container waiting for this reason."""

    reason: str = "CreateContainerError"
    message: str = "failed to reserve container name"


Outcome = Exit | Rejection | Wedged

OOM_KILLED = Exit(137, reason="OOMKilled")
TERMINATED = Exit(143)
KILLED = Exit(137)
LOST_IN_REBOOT = Exit(255, reason="Unknown", wait_code=255)
DEADLINE_EXCEEDED = Exit(
    143,
    pod_reason="DeadlineExceeded",
    pod_message="Pod was active on the node longer than the specified deadline",
)
NODE_SHUTDOWN = Exit(
    143,
    pod_reason="Terminated",
    pod_message="Pod was terminated in response to imminent node shutdown.",
    by_kubelet=True,
)
SHUTTING_DOWN = Rejection("NodeShutdown", "Pod was rejected as the node is shutting down.")


def evicted(resource: str = "memory") -> Exit:
    """Node pressure. There is no grace period, so `wait` dies too."""
    message = (
        f"The node was low on resource: {resource}. Threshold quantity: 100Mi, available: 51200Ki. "
    )
    return Exit(137, wait_code=137, pod_reason="Evicted", pod_message=message, by_kubelet=True)


def start_error(
    cause: str = "nvidia-container-cli: initialization error: nvml error: driver not loaded",
) -> Exit:
    message = (
        "failed to create containerd task: failed to create shim task: OCI runtime create failed: "
        f"runc create failed: unable to start container process: {cause}: unknown"
    )
    return Exit(128, reason="StartError", message=message)


def allocation_failed(cause: str) -> Rejection:
    text = f"Allocate failed due to {cause}, which is unexpected"
    return Rejection("UnexpectedAdmissionError", text)


def no_healthy_devices(resource: str = "nvidia.com/gpu") -> Rejection:
    cause = f"no healthy devices present; cannot allocate unhealthy devices {resource}"
    return allocation_failed(cause)


GPU_IS_LOST = allocation_failed(
    "device plugin GetPreferredAllocation rpc failed with err: rpc error: code = Unknown desc = "
    "error getting list of preferred allocation devices: unable to get device link information: "
    "error getting NVLink for devices (0, 1): failed to get nvlink state: GPU is lost"
)
