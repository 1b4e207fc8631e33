image:
  # Built from the Dockerfile and pushed to a registry that your nodes can pull from.
  repository: regang
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Such as [{name: my-registry}]. The plugin's image is pulled with the workflow's own.
  pullSecrets: []

# The spec of the ClusterRetryPolicy, such as {mode: Observe}. Left empty, the chart makes none.
policy: {}

controller:
  replicas: 2
  # Private GKE clusters let the API server reach this port, and few others.
  port: 10250
  metricsPort: 8080
  # For networks in which the API server cannot reach pods. Choose ports that the nodes do not use.
  hostNetwork: false
  # Names to answer to besides `regang`, such as `volcano`. No other scheduler may serve them.
  schedulerNames: []
  extraArgs: []
  # Such as [{name: NO_PROXY, value: 10.96.0.0/16}]. The uninstall Job gets these three too.
  env: []
  podLabels: {}
  podAnnotations: {}
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 2Gi}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  # Unless this has a podAntiAffinity, the replicas prefer different nodes.
  affinity: {}

# Admits only what regang's pods need, and lets them work in a namespace that denies all by default.
networkPolicy:
  enabled: false
  # Each is a list of a NetworkPolicy's peers, such as [{ipBlock: {cidr: 10.0.0.0/28}}]. An empty
  # one means any address. Only the API server calls the webhooks, and regang calls only it.
  webhooksFrom: []
  metricsFrom: []
  egressTo: []

# The ServiceAccount of Argo's controller, which gangs need to have one more right than Argo's stock
# manifests give it. If it lacks that right, `regang doctor` prints the values to set here.
argo:
  namespace: argo
  serviceAccount: argo
  # Has no effect. `helm upgrade --reuse-values` passes it on from release 0.1.0.
  configMap: ""

plugin:
  # The namespaces whose workflows may use gangs. Never Argo's own, unless it is the only one in use.
  namespaces: []
  port: 4355
  env: []
  resources:
    requests: {cpu: 100m, memory: 96Mi}
    limits: {cpu: "1", memory: 256Mi}

monitoring:
  # These two need the Prometheus Operator's CRDs.
  serviceMonitor: false
  alerts: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # Added to all three, for the selectors of your Prometheus.
  labels: {}
