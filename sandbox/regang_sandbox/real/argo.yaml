# Argo's controller under the names that its Helm chart gives a release called argo-workflows, set up
# for namespaces that enforce the Pod Security level "restricted".
apiVersion: v1
kind: ServiceAccount
metadata:
  name: argo-workflows-workflow-controller
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: argo-workflows-workflow-controller-configmap
data:
  config: |
    executor:
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: argo-workflows-workflow-controller
  labels: &labels
    app.kubernetes.io/name: argo-workflows-workflow-controller
    app.kubernetes.io/instance: argo-workflows
    app.kubernetes.io/component: workflow-controller
    app.kubernetes.io/part-of: argo-workflows
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: argo-workflows-workflow-controller
      containers:
        - name: controller
          image: quay.io/argoproj/workflow-controller:v4.0.5
          command: [workflow-controller]
          args:
            - --configmap
            - argo-workflows-workflow-controller-configmap
            - --executor-image
            - quay.io/argoproj/argoexec:v4.0.5
          env:
            - {name: LEADER_ELECTION_DISABLE, value: "true"}
            - {name: DEFAULT_REQUEUE_TIME, value: 2s}
            - {name: ARGO_AGENT_PATCH_RATE, value: 1s}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
