{{- define "regang.labels" -}}
app.kubernetes.io/name: regang
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "regang.selector" -}}
app.kubernetes.io/name: regang
app.kubernetes.io/component: controller
{{- end }}

{{- define "regang.metadata" -}}
name: regang-controller
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "regang.labels" . | nindent 2 }}
  app.kubernetes.io/component: controller
{{- end }}

{{- define "regang.controllerSubject" -}}
- kind: ServiceAccount
  name: regang-controller
  namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "regang.image" -}}
"{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
{{- end }}

{{- define "regang.container" -}}
image: {{ include "regang.image" . }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
  seccompProfile:
    type: RuntimeDefault
{{- end }}

{{- define "regang.pod" -}}
serviceAccountName: regang-controller
{{- with .Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- with .Values.controller.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with .Values.controller.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with .Values.controller.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- end }}

{{- /* Takes the chart's context and the pod's component. */}}
{{- define "regang.podMetadata" -}}
{{- $values := (first .).Values.controller }}
{{- $ours := dict "app.kubernetes.io/name" "regang" "app.kubernetes.io/component" (last .) }}
{{- range $key, $_ := $values.podLabels }}
{{- if hasKey $ours $key }}
{{- fail (printf "controller.podLabels: regang selects its pods by %s; remove it" $key) }}
{{- end }}
{{- end -}}
labels:
  {{- toYaml (merge $ours ($values.podLabels | default dict)) | nindent 2 }}
{{- with $values.podAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
