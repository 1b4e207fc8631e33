"""The names that regang and Argo put on objects."""

GROUP = "regang.io"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

SCHEDULER = "regang"
NAMESPACE = "regang"
LEASE = "regang"
WEBHOOKS = "regang"
WEBHOOK_SECRET = "regang-webhook"
CONTROLLER = "regang-controller"
POLICY = "default"

# Labels
GANG = "regang.io/gang"
GANG_SIZE = "regang.io/gang-size"
STEERED = "regang.io/steered"
DEFAULT_RETRY = "regang.io/default-retry"
PROBE = "regang.io/probe"

# Annotations
VERDICT = "regang.io/verdict"
OUTCOME = "regang.io/outcome"
HEALTH = "regang.io/health"
# On a member that was told to stop: the failure that seemed to have come first at that moment.
STOPPED_FOR = "regang.io/stopped-for"
# On that member too: when it was told, in seconds since the epoch.
STOPPED_AT = "regang.io/stopped-at"
# On a member of a gang of steps: the final decision on which failure came first.
GANG_CAUSE = "regang.io/gang-cause"
# On a Workflow: how often defaultRetry has run each step again.
RERUNS = "regang.io/reruns"
# On a Gang that defaultRetry started: how many Gangs of the same step came before it.
RERUN = "regang.io/rerun"

# The condition of a pod whose end the status webhook holds back.
HELD = "regang.io/Held"

# The `status.reason` of a member that was stopped before it had a node.
GANG_ENDED = "GangEnded"

# Starts the reason of every DisruptionTarget condition that is regang's own.
ENDED_BY_REGANG = "Regang"

# The one prefix that Cluster Autoscaler strips from a node group's template.
TAINT = "status-taint.cluster-autoscaler.kubernetes.io/regang"

ARGO_WORKFLOW = "workflows.argoproj.io/workflow"
ARGO_FINALIZER = "workflows.argoproj.io/status"
ARGO_COMPLETED = "workflows.argoproj.io/completed"
ARGO_COMPONENT = "workflows.argoproj.io/component"
ARGO_NODE_NAME = "workflows.argoproj.io/node-name"
ARGO_RESUBMITTED_FROM = "workflows.argoproj.io/resubmitted-from-workflow"
ARGO_NODE_ID = "workflows.argoproj.io/node-id"
ARGO_OUTPUTS_COMPLETED = "workflows.argoproj.io/report-outputs-completed"
