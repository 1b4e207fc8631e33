# Binding pods that name this scheduler.
- apiGroups: [""]
  resources: [pods/binding]
  verbs: [create]
# Saying why a pod waits, and why it is being ended.
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch]
# Checking a bind whose reply was lost; preemption; rolling back a half-bound gang.
- apiGroups: [""]
  resources: [pods]
  verbs: [get, delete]
# Where a pod's volumes are, and binding the claims that wait for their first consumer.
- apiGroups: [""]
  resources: [persistentvolumeclaims, persistentvolumes]
  verbs: [list, watch, patch]
# Where volumes can be made, and how many each node can attach.
- apiGroups: [storage.k8s.io]
  resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
  verbs: [list, watch]
# Which devices there are under Dynamic Resource Allocation, and what pods ask of them.
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, resourceslices, devicetaintrules, resourceclaimtemplates]
  verbs: [get, list, watch]
# Allocating claims. Claims are created for extended resources, and to keep a gang's devices.
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims]
  verbs: [get, list, watch, update, patch, create, delete]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims/status, resourceclaims/binding]
  verbs: [update, patch]
# Preemption spares the pods that a budget protects.
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list, watch]
# Gangs that are declared for Coscheduling or for Volcano, and their status.
- apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh]
  resources: [podgroups]
  verbs: [list, watch]
- apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh]
  resources: [podgroups/status]
  verbs: [patch]
# Volcano's CRD keeps the status in the object itself.
- apiGroups: [scheduling.volcano.sh]
  resources: [podgroups]
  verbs: [patch]
# A Volcano Job makes no pods until its PodGroup is admitted: we check that it names us.
- apiGroups: [batch.volcano.sh]
  resources: [jobs]
  verbs: [get]
