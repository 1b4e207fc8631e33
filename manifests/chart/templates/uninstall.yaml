# Helm would delete the scheduler and leave its taints and waiting retries behind.
apiVersion: batch/v1
kind: Job
metadata:
  name: regang-uninstall
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "regang.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    metadata:
      {{- include "regang.podMetadata" (list . "uninstall") | nindent 6 }}
    spec:
      {{- include "regang.pod" . | nindent 6 }}
      {{- /* A rule that keeps the replicas apart could leave this pod no node. */}}
      {{- with (.Values.controller.affinity).nodeAffinity }}
      affinity:
        nodeAffinity: {{ toJson . }}
      {{- end }}
      restartPolicy: Never
      containers:
        - name: uninstall
          {{- include "regang.container" . | nindent 10 }}
          command: [regang, uninstall, --yes]
          {{- with .Values.controller.env }}
          env: {{ toJson . }}
          {{- end }}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
