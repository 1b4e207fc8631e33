# Create a Gang's members.
- apiGroups: [""]
  resources: [pods]
  verbs: [create]
# Give each gang a headless Service, for its members' DNS names, while it lives.
- apiGroups: [""]
  resources: [services]
  verbs: [get, create, delete]
# Report a failed Gang ahead of Argo's agent.
- apiGroups: [argoproj.io]
  resources: [workflowtasksets]
  verbs: [get]
- apiGroups: [argoproj.io]
  resources: [workflowtasksets/status]
  verbs: [patch]
