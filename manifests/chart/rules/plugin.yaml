# Turn a step into a Gang and follow it. After `argo retry`, delete the last run's Gang.
- apiGroups: [regang.io]
  resources: [gangs]
  verbs: [get, watch, create, delete]
# Read what the members inherit, and which run of the workflow this is.
- apiGroups: [argoproj.io]
  resources: [workflows]
  verbs: [get]
