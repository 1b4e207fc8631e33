apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: regang-probe
  labels:
    {{- include "regang.labels" . | nindent 4 }}
description: regang's probes of nodes are first in line for a free device, and evict nobody.
value: 1000000000
preemptionPolicy: Never
