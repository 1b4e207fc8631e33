{{- /* `helm upgrade --reuse-values` from release 0.1.0 passes no networkPolicy at all. */}}
{{- if (.Values.networkPolicy).enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "regang.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: regang
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [controller, uninstall]}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{protocol: TCP, port: {{ .Values.controller.port }}}]
      {{- with .Values.networkPolicy.webhooksFrom }}
      from: {{ toJson . }}
      {{- end }}
    - ports: [{protocol: TCP, port: {{ .Values.controller.metricsPort }}}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
  egress:
    - {{ with .Values.networkPolicy.egressTo }}to: {{ toJson . }}{{ else }}{}{{ end }}
{{- end }}
