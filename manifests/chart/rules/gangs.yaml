# Run Gangs, and report how they fare.
- apiGroups: [regang.io]
  resources: [gangs]
  verbs: [get, list, watch]
- apiGroups: [regang.io]
  resources: [gangs/status]
  verbs: [patch]
# Where OwnerReferencesPermissionEnforcement is on, members may hold up their Gang's deletion only
# with this right.
- apiGroups: [regang.io]
  resources: [gangs/finalizers]
  verbs: [update]
# Argo tells a plugin nothing of stops, deadlines and a workflow's end.
- apiGroups: [argoproj.io]
  resources: [workflows]
  verbs: [get, list, watch]
# Stop a broken gang's survivors by lowering their deadline. Remove members that never started, and
# those that `argo retry` replaces.
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, patch, delete]
# Fail the unbound members of a gang of steps, which Argo would recreate if they were deleted.
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch]
# Notice Services that outlive their gang, and admit whole gangs to quotas.
- apiGroups: [""]
  resources: [services, resourcequotas]
  verbs: [list, watch]
