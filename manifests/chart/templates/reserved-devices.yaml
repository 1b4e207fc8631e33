# kube-scheduler counts no placeholder for DRA devices. This keeps it from a reserved device between
# the moment at which that comes free and the moment at which regang's own claim takes it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: regang-reserved-devices
  labels:
    {{- include "regang.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [resourceclaims/status]
  matchConditions:
    - name: allocates
      expression: object.?status.?allocation.hasValue() && !oldObject.?status.?allocation.hasValue()
    - name: another-scheduler
      expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:regang-controller'
  validations:
    # A placeholder's record lists each device in compact JSON, as ["driver","pool","device"].
    - expression: >-
        !object.status.allocation.devices.results.exists(each,
        !each.?adminAccess.orValue(false) &&
        params.metadata.annotations['regang.io/reserved-for'].contains(
        '["' + each.driver + '","' + each.pool + '","' + each.device + '"]'))
      message: regang has reserved this device for a gang
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: regang-reserved-devices
  labels:
    {{- include "regang.labels" . | nindent 4 }}
spec:
  policyName: regang-reserved-devices
  validationActions: [Deny]
  paramRef:
    namespace: {{ .Release.Namespace | quote }}
    selector:
      matchExpressions:
        - {key: regang.io/reservation, operator: Exists}
    parameterNotFoundAction: Allow
