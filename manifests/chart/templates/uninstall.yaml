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
    spec:
      {{- include "regang.pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: uninstall
          {{- include "regang.container" . | nindent 10 }}
          command: [regang, uninstall, --yes]
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
