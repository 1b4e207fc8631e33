# See failures as they happen, and what each node has room for.
- apiGroups: [""]
  resources: [pods, nodes, namespaces]
  verbs: [get, list, watch]
# Record verdicts. Have Argo recreate wedged pods, and the retries that go back to kube-scheduler.
- apiGroups: [""]
  resources: [pods]
  verbs: [patch, delete]
# End the pods of a fenced node, and those whose end the status webhook has held. Record stalls.
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch]
# Look for GPU faults in a failed container's last lines, and for progress in a running one's.
- apiGroups: [""]
  resources: [pods/log]
  verbs: [get]
# Keep each node's health record, and our one taint.
- apiGroups: [""]
  resources: [nodes]
  verbs: [patch]
# Say what we did. Only a pod's Events tell why its sandbox or a mount is stuck.
- apiGroups: [""]
  resources: [events]
  verbs: [create, list]
# Follow the policy, and report whether it is valid.
- apiGroups: [regang.io]
  resources: [clusterretrypolicies]
  verbs: [list, watch]
- apiGroups: [regang.io]
  resources: [clusterretrypolicies/status]
  verbs: [patch]
# Keep the history of failures, and delete it as it expires or on removal.
- apiGroups: [regang.io]
  resources: [incidents]
  verbs: [get, list, watch, create, patch, delete, deletecollection]
# Find the retry strategy that governs a step, and whether its author opts out of defaultRetry.
- apiGroups: [argoproj.io]
  resources: [workflows, workflowtemplates, clusterworkflowtemplates]
  verbs: [get]
# Count defaultRetry's reruns, in one annotation.
- apiGroups: [argoproj.io]
  resources: [workflows]
  verbs: [patch]
# Close the result that a dead `wait` container left open, which would block the retry, and delete
# the result of a pod that defaultRetry runs again.
- apiGroups: [argoproj.io]
  resources: [workflowtaskresults]
  verbs: [get, patch, delete]
# Fill in our own webhook configuration, and delete it on removal.
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [regang]
  verbs: [list, watch, patch, delete]
