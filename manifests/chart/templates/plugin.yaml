{{- range $namespace := .Values.plugin.namespaces }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: regang-executor-plugin
  namespace: {{ quote $namespace }}
  labels:
    workflows.argoproj.io/configmap-type: ExecutorPlugin
data:
  sidecar.automountServiceAccountToken: "true"
  sidecar.container: |
    name: regang
    {{- include "regang.container" $ | nindent 4 }}
    command: [regang-plugin]
    args: [--port={{ $.Values.plugin.port }}]
    {{- with $.Values.plugin.env }}
    env: {{ toJson . }}
    {{- end }}
    ports:
      - containerPort: {{ $.Values.plugin.port }}
    resources:
      {{- toYaml $.Values.plugin.resources | nindent 6 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: regang-executor-plugin
  namespace: {{ quote $namespace }}
# Argo mounts the first Secret here as the token. OpenShift adds its pull secret to this list.
secrets:
  - name: regang-executor-plugin.service-account-token
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: regang-executor-plugin.service-account-token
  namespace: {{ quote $namespace }}
  annotations:
    kubernetes.io/service-account.name: regang-executor-plugin
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: regang-executor-plugin
  namespace: {{ quote $namespace }}
rules:
  {{- $.Files.Get "rules/plugin.yaml" | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: regang-executor-plugin
  namespace: {{ quote $namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: regang-executor-plugin}
subjects:
  - kind: ServiceAccount
    name: regang-executor-plugin
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: regang-gangs
  namespace: {{ quote $namespace }}
rules:
  {{- $.Files.Get "rules/gangs-namespace.yaml" | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: regang-gangs
  namespace: {{ quote $namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: regang-gangs}
subjects:
  {{- include "regang.controllerSubject" $ | nindent 2 }}
{{- end }}
