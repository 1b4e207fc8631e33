apiVersion: v2
name: regang
description: Makes Argo Workflows survive broken GPU nodes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
