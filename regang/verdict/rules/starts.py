"""The rules for containers that could not start, or are still waiting to."""

from regang.verdict import matching, signs
from regang.verdict.matching import cannot_pull, cannot_start, either, event, waits_for
from regang.verdict.rules.rule import Blame, Rule

STARTS = (
    Rule(
        "mount-stale",
        Blame.NODE_IF_CONFIRMED,
        "The container cannot be set up, because one of the node's mounts is stale or disconnected",
        matching.stopped_by_dead_mount,
        "a dead mount on node {node} keeps container {container} from starting",
    ),
    Rule(
        "bad-command",
        Blame.USER,
        "The runtime cannot find or execute the container's command",
        cannot_start(r'exec: \\?"|executable file .{0,300}not found|exec format', patient=False),
        "container {container} on node {node} has a command that cannot be run",
    ),
    Rule(
        "image-needs-newer-driver",
        Blame.USER,
        "NVIDIA's hook refuses an image that needs a newer CUDA than the driver has",
        cannot_start("requirement error|unsatisfied condition", patient=False),
        "the image of container {container} needs a newer GPU driver than node {node} has",
    ),
    Rule(
        "gpu-runtime-hook",
        Blame.NODE_IF_CONFIRMED,
        "NVIDIA's hook cannot load the driver, or find the GPU that the pod was given",
        cannot_start(
            r"nvidia-container-cli(?:\.real)?: (?:(?:initialization|detection) error"
            r"|device error: (?:GPU|MIG)-)|(?i:failed to initialize NVML)"
            r"|nvidia-persistenced/socket: no such file",
            needs_device=True,
        ),
        "the GPU runtime of node {node} could not start container {container}",
        about_device=True,
    ),
    Rule(
        "device-not-injected",
        Blame.NODE_IF_CONFIRMED,
        "The runtime has no CDI spec or device file for a device that the pod was given",
        cannot_start(
            r"unresolvable CDI devices|(?:lstat|stat) \"?/dev/(?:nvidia|kfd|dri/|neuron|accel)",
            needs_device=True,
        ),
        "node {node} could not give container {container} its device",
        about_device=True,
    ),
    Rule(
        "runtime-stuck",
        Blame.NODE_IF_CONFIRMED,
        "The runtime times out, loses its shim, or keeps the container's name reserved",
        cannot_start(
            r"failed to reserve container name|name is reserved|is already in use by"
            r"|context deadline exceeded|failed to start shim|ttrpc: closed|failed to stat parent"
        ),
        "the container runtime of node {node} could not start container {container}",
    ),
    Rule(
        "cannot-start",
        Blame.USER,
        "Any other failure to create or start a container",
        cannot_start(""),
        "container {container} could not be started on node {node}",
    ),
)

WAITS = (
    Rule(
        "bad-image",
        Blame.USER,
        "The image's name is invalid, or the registry does not have it or refuses it",
        either(
            waits_for("InvalidImageName", "ErrImageNeverPull"),
            cannot_pull(
                r"code = NotFound|: not found|manifest unknown|no match for platform|no such host"
                r"|(?i:unauthorized|forbidden|access denied)",
                patient=False,
            ),
        ),
        "node {node} cannot pull the image of container {container}: check its name and access",
    ),
    Rule(
        "memory-limit-too-low",
        Blame.USER,
        "Wedged: the runtime says that the memory limit is too low for the sandbox, or dies under "
        "a limit below 64 MiB",
        either(
            event(
                "FailedCreatePodSandBox",
                r"OOM-killed|(?i:memory limit.{0,40}too low|minimum memory limit"
                r"|unable to set memory limit)"
                r"|memory\.(?:limit_in_bytes|max)\W{0,9}device or resource busy",
            ),
            matching.too_little_memory,
        ),
        "the pod's memory limit is too low for node {node} to create its sandbox",
    ),
    Rule(
        "bad-device-claim",
        Blame.USER,
        "Wedged: the DRA driver refuses the configuration in the pod's ResourceClaim",
        event(
            "FailedPrepareDynamicResources",
            r"(?i)(?:validat|normaliz|decod|pars|unmarshal)\w{0,5} (?:\w{1,20} ){0,2}"
            r"(?:config|parameters)|opaque (?:device config|parameters)|cannot apply .{0,40}config"
            r"|(?:invalid|unknown|unsupported|not a recognized) (?:[\w-]{1,20} ){0,2}"
            r"(?:config|sharing|parameter)|namespace is different from|feature ?gate",
        ),
        "the DRA driver of node {node} refuses the configuration of the pod's claim",
    ),
    Rule(
        "bad-configuration",
        Blame.USER,
        "A Secret, ConfigMap, host path, network or runtime class is missing, or the security "
        "context cannot be met",
        either(
            waits_for("CreateContainerConfigError"),
            event(
                "FailedMount", r'(?:secret|configmap) ".{1,253}" not found|non-existent|hostPath'
            ),
            event(
                "FailedCreatePodSandBox",
                r"(?i)network-?attachment-?definition|no runtime for|RuntimeClass|sysctl|/proc/sys/"
                r"|hostname",
            ),
        ),
        "container {container} on node {node} cannot be set up as its spec asks",
    ),
    Rule(
        "image-store-corrupt",
        Blame.NODE_IF_CONFIRMED,
        "Wedged: the node's store of images is damaged",
        cannot_pull(
            r"failed to stat parent|parent snapshot .{1,200} does not exist|layer not known"
            r"|/var/lib/(?:containerd|containers|docker)/.{1,300}"
            r"(?:input/output error|read-only file system)"
        ),
        "the image store of node {node} is damaged, so container {container} cannot start",
    ),
    Rule(
        "registry-unavailable",
        Blame.CLUSTER,
        "Wedged: the registry throttles the node or fails",
        cannot_pull(
            r"429 Too Many Requests|toomanyrequests:|pull QPS exceeded|TLS handshake timeout"
            r"|50[0234] (?:Internal Server|Bad Gateway|Service Unavailable|Gateway Time)"
        ),
        "the registry is not serving node {node} the image of container {container}",
    ),
    Rule(
        "image-pull-failed",
        Blame.USER,
        "Any other failure to pull an image",
        cannot_pull(""),
        "node {node} cannot pull the image of container {container}",
    ),
    Rule(
        "sandbox-failed",
        Blame.NODE_IF_CONFIRMED,
        "Wedged: Events show that the node cannot create the pod's sandbox or network",
        event("FailedCreatePodSandBox|NetworkNotReady"),
        "node {node} cannot create the pod's sandbox",
    ),
    Rule(
        "mount-failed",
        Blame.NODE_IF_CONFIRMED,
        "Wedged: Events show that the node's CSI driver is missing or dead, or its mount is stale",
        event(
            "FailedMount",
            r"not found in the list of registered CSI drivers|csi\.sock|code = Unavailable"
            rf"|{signs.DEAD_MOUNT_TEXT}|failed to sync \w{{1,20}} cache",
        ),
        "node {node} cannot mount the pod's volumes",
    ),
    Rule(
        "device-in-use",
        Blame.CLUSTER,
        "Wedged: the DRA driver has given the pod's device to another claim, as happens when two "
        "schedulers race for it",
        event(
            "FailedPrepareDynamicResources",
            r"already (?:allocated|prepared|in use)|already exists for a different ComputeDomain",
        ),
        "another claim is using a device that the pod was given on node {node}",
    ),
    Rule(
        "claim-not-reserved",
        Blame.CLUSTER,
        "Wedged: the pod's ResourceClaim is gone, or is no longer reserved for it",
        event(
            "FailedPrepareDynamicResources",
            r"is not allowed to use ResourceClaim|fetch ResourceClaim .{1,600} not found",
        ),
        "the pod reached node {node} without its ResourceClaim",
    ),
    Rule(
        "device-not-prepared",
        Blame.NODE_IF_CONFIRMED,
        "Wedged: Events show that the node's DRA driver cannot prepare the pod's devices",
        event("FailedPrepareDynamicResources"),
        "node {node} cannot prepare the pod's devices",
    ),
)
