{{- with .Values.policy }}
apiVersion: regang.io/v1alpha1
kind: ClusterRetryPolicy
metadata:
  name: default
  labels:
    {{- include "regang.labels" $ | nindent 4 }}
spec:
  {{- toYaml . | nindent 2 }}
{{- end }}
