"""Lists the kinds of object that regang uses, and builds their API paths."""

from dataclasses import dataclass
from urllib.parse import quote

from regang.api import names


@dataclass(frozen=True)
class Resource:
    """One kind of object in the Kubernetes API."""

    api_version: str
    kind: str
    plural: str

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        """Returns the URL path of an object, or of the collection if there is no name."""
        parts = ["/apis" if "/" in self.api_version else "/api", self.api_version]
        if namespace:
            parts += ["namespaces", quote(namespace, safe="")]
        parts += [self.plural, quote(name, safe=""), subresource]
        return "/".join(filter(None, parts))


PODS = Resource("v1", "Pod", "pods")
NODES = Resource("v1", "Node", "nodes")
NAMESPACES = Resource("v1", "Namespace", "namespaces")
EVENTS = Resource("v1", "Event", "events")
SECRETS = Resource("v1", "Secret", "secrets")
CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
SERVICES = Resource("v1", "Service", "services")
RESOURCE_QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")
DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
JOBS = Resource("batch/v1", "Job", "jobs")
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")
WEBHOOK_CONFIGURATIONS = Resource(
    "admissionregistration.k8s.io/v1",
    "MutatingWebhookConfiguration",
    "mutatingwebhookconfigurations",
)

_DRA = "resource.k8s.io/v1"
RESOURCE_CLAIMS = Resource(_DRA, "ResourceClaim", "resourceclaims")
RESOURCE_CLAIM_TEMPLATES = Resource(_DRA, "ResourceClaimTemplate", "resourceclaimtemplates")
RESOURCE_SLICES = Resource(_DRA, "ResourceSlice", "resourceslices")
DEVICE_CLASSES = Resource(_DRA, "DeviceClass", "deviceclasses")
DEVICE_TAINT_RULES = Resource(_DRA, "DeviceTaintRule", "devicetaintrules")

GANGS = Resource(names.API_VERSION, "Gang", "gangs")
INCIDENTS = Resource(names.API_VERSION, "Incident", "incidents")
POLICIES = Resource(names.API_VERSION, "ClusterRetryPolicy", "clusterretrypolicies")

_ARGO = "argoproj.io/v1alpha1"
WORKFLOWS = Resource(_ARGO, "Workflow", "workflows")
WORKFLOW_TEMPLATES = Resource(_ARGO, "WorkflowTemplate", "workflowtemplates")
CLUSTER_WORKFLOW_TEMPLATES = Resource(_ARGO, "ClusterWorkflowTemplate", "clusterworkflowtemplates")
TASK_SETS = Resource(_ARGO, "WorkflowTaskSet", "workflowtasksets")
TASK_RESULTS = Resource(_ARGO, "WorkflowTaskResult", "workflowtaskresults")
