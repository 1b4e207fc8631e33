"""The names, labels and annotations that regang and Argo put on objects.

Every key under `regang.io/` is spelled here and nowhere else.
"""

GROUP = "regang.io"
PREFIX = f"{GROUP}/"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

SCHEDULER = "regang"
NAMESPACE = "regang"
LEASE = "regang"
WEBHOOKS = "regang"
WEBHOOK_SECRET = "regang-webhook"
CONTROLLER = "regang-controller"
POLICY = "default"
PROBE_PRIORITY_CLASS = "regang-probe"

# Labels
GANG = "regang.io/gang"
GANG_SIZE = "regang.io/gang-size"
STEERED = "regang.io/steered"
DEFAULT_RETRY = "regang.io/default-retry"
PROBE = "regang.io/probe"
# On a placeholder and on the Job that owns it: the name of their reservation.
RESERVATION = "regang.io/reservation"
# On a gang's members and on its Service, which selects them by it. The value is the Service's name.
SERVICE = "regang.io/service"
# On a Gang's members: the name of their role.
ROLE = "regang.io/role"
# On a Gang's members: a digest that all attempts at one step share.
STEP_KEY = "regang.io/lineage"
# On a ConfigMap of ours: the namespace whose gangs' claims on ResourceQuotas it holds.
QUOTA_CLAIMS = "regang.io/quota-claims"
# On a Gang, so that the plugin can watch its own workflow's Gangs.
WORKFLOW_UID = "regang.io/workflow-uid"

# Annotations that users write on a member
RANK = "regang.io/rank"
REQUIRED = "regang.io/required"
SCHEDULE_TIMEOUT = "regang.io/schedule-timeout"
STALL_TIMEOUT = "regang.io/stall-timeout"
STALL_INITIAL_DELAY = "regang.io/stall-initial-delay"
PROGRESS_PATTERN = "regang.io/progress-pattern"
TOPOLOGY_PREFERRED = "regang.io/topology-preferred"
TOPOLOGY_REQUIRED = "regang.io/topology-required"
UNCLEAR_RETRIES = "regang.io/unclear-retries"

# Annotations that tie a Gang to the step that asked for it
STEP_ID = "regang.io/id"
STEP_TIMEOUT = "regang.io/timeout"
# When that run of the workflow began, which is all that `argo retry` changes.
RUN = "regang.io/run"

# Other annotations
# On a member that decides its Gang's success: the text of its MPI hostfile.
HOSTFILE = "regang.io/hostfile"
# On a Gang's members: podGC's "<strategy>/<delay>". Without it, one stays as long as its Gang.
POD_GC = "regang.io/pod-gc"
VERDICT = "regang.io/verdict"
OUTCOME = "regang.io/outcome"
HEALTH = "regang.io/health"
# On a member that was told to stop: the failure that seemed to have come first at that moment.
STOPPED_FOR = "regang.io/stopped-for"
# On that member too: when it was told, in seconds since the epoch.
STOPPED_AT = "regang.io/stopped-at"
# On a member of a gang of steps: the final decision on which failure came first.
GANG_CAUSE = "regang.io/gang-cause"
# On a member: when Kueue had let its whole gang through, in seconds since the epoch.
ADMITTED_AT = "regang.io/admitted-at"
# On a member beyond `minMember`: that Kueue is to admit it alone.
SPARE = "regang.io/spare"
# On a Workflow: how often defaultRetry has run each step again.
RERUNS = "regang.io/reruns"
# On a Gang that defaultRetry started: how many Gangs of the same step came before it.
RERUN = "regang.io/rerun"
# On a placeholder: whose room it keeps, on which node, and until when.
RESERVED_FOR = "regang.io/reserved-for"
# On a placeholder: when it was last updated, so that a restarted kube-scheduler counts it.
RENEWED_AT = "regang.io/renewed-at"
# On the leader's Lease: every `schedulerName` that it answers to, with commas between them.
SCHEDULER_NAMES = "regang.io/scheduler-names"

# The condition of a pod whose end the status webhook holds back.
HELD = "regang.io/Held"
# The condition that records a stall, on one pod of the step or gang.
STALLED = "regang.io/Stalled"

# The two entries that the status webhook adds to `initContainerStatuses`. The API server compares
# statuses by name, and these cannot clash, since no container's name has a dot.
VERDICT_ENTRY = "regang.io"
ORIGINAL_ENTRY = "original.regang.io"
# The image of every entry that we add, a containerSet's stand-ins included.
SYNTHETIC_IMAGE = "regang.io/synthetic"

# The `status.reason` of a member that was stopped before it had a node.
GANG_ENDED = "GangEnded"

# Starts the reason of every DisruptionTarget condition that is regang's own.
ENDED_BY_REGANG = "Regang"

# The one prefix that Cluster Autoscaler strips from a node group's template.
TAINT = "status-taint.cluster-autoscaler.kubernetes.io/regang"

KUEUE_FINALIZER = "kueue.x-k8s.io/managed"

ARGO_WORKFLOW = "workflows.argoproj.io/workflow"
ARGO_FINALIZER = "workflows.argoproj.io/status"
ARGO_COMPLETED = "workflows.argoproj.io/completed"
ARGO_COMPONENT = "workflows.argoproj.io/component"
ARGO_NODE_NAME = "workflows.argoproj.io/node-name"
ARGO_RESUBMITTED_FROM = "workflows.argoproj.io/resubmitted-from-workflow"
ARGO_NODE_ID = "workflows.argoproj.io/node-id"
ARGO_OUTPUTS_COMPLETED = "workflows.argoproj.io/report-outputs-completed"
