apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: regang-controller
  labels:
    {{- include "regang.labels" . | nindent 4 }}
rules:
  {{- range list "controller" "scheduler" "gangs" }}
  {{- $.Files.Get (printf "rules/%s.yaml" .) | trim | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: regang-controller
  labels:
    {{- include "regang.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: regang-controller}
subjects:
  {{- include "regang.controllerSubject" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "regang.metadata" . | nindent 2 }}
rules:
  # Elect a leader. A dry-run Lease also tests the path from the API server to the webhooks.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [regang]
    verbs: [get, update]
  # Store the claims that gangs have on each namespace's ResourceQuotas.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update, delete]
  # Keep the webhooks' certificate authority. RBAC cannot limit `create` to a name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [regang-webhook]
    verbs: [list, watch, patch]
  # Probe nodes, and keep room with placeholders. A Job owns each pod, so that it expires without us.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "regang.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: regang-controller}
subjects:
  {{- include "regang.controllerSubject" . | nindent 2 }}
---
# Argo's own role lacks this. Without it Argo keeps finished plugin steps in the task set, where
# `argo retry` finds their stale results and a backoff never ends.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: regang-argo-task-sets
  labels:
    {{- include "regang.labels" . | nindent 4 }}
rules:
  # Let Argo clear a plugin step's result once it has read it.
  - apiGroups: [argoproj.io]
    resources: [workflowtasksets/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: regang-argo-task-sets
  labels:
    {{- include "regang.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: regang-argo-task-sets}
subjects:
  - kind: ServiceAccount
    name: {{ .Values.argo.serviceAccount | quote }}
    namespace: {{ .Values.argo.namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: regang-view
  labels:
    {{- include "regang.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  # Whoever may see a namespace's pods may see its Gangs and Incidents.
  - apiGroups: [regang.io]
    resources: [gangs, incidents]
    verbs: [get, list, watch]
