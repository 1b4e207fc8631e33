apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "regang.metadata" . | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "regang.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "regang.selector" . | nindent 4 }}
  ports:
    - {name: webhooks, port: 443, targetPort: webhooks}
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "regang.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "regang.selector" . | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "regang.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "regang.selector" . | nindent 6 }}
  template:
    metadata:
      {{- include "regang.podMetadata" (list . "controller") | nindent 6 }}
    spec:
      {{- include "regang.pod" . | nindent 6 }}
      {{- if .Values.controller.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      affinity:
        {{- with .Values.controller.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- if not (hasKey (.Values.controller.affinity | default dict) "podAntiAffinity") }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "regang.selector" . | nindent 20 }}
        {{- end }}
      containers:
        - name: controller
          {{- include "regang.container" . | nindent 10 }}
          command: [regang-controller]
          args:
            - --namespace={{ .Release.Namespace }}
            - --host=$(POD_IP)
            - --port={{ .Values.controller.port }}
            - --metrics-port={{ .Values.controller.metricsPort }}
            {{- range .Values.controller.schedulerNames }}
            - --scheduler-name={{ . }}
            {{- end }}
            {{- range .Values.controller.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            # The default probe of a node runs this image.
            - name: REGANG_IMAGE
              value: {{ include "regang.image" . }}
            {{- with .Values.image.pullSecrets }}
            - name: REGANG_IMAGE_PULL_SECRETS
              value: "{{ range . }}{{ .name }} {{ end }}"
            {{- end }}
            {{- with .Values.controller.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: webhooks, containerPort: {{ .Values.controller.port }}}
            - {name: metrics, containerPort: {{ .Values.controller.metricsPort }}}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Keeps answering until the Service has stopped sending calls here.
            preStop:
              sleep: {seconds: 3}
          resources:
            {{- toYaml .Values.controller.resources | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        # The serving key passes through here, and never reaches a disk.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 8Mi}
---
# The controller fills in `webhooks`. Deleting this object switches regang's steering and taints off.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: regang
  labels:
    {{- include "regang.labels" . | nindent 4 }}
