apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "posse.metadata" . | nindent 2 }}
rules:
  # RBAC cannot limit `create` by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "posse.leaseName" . | quote }}]
    verbs: [get, list, watch, update]
  # A replica that starts on a bad configuration uses the last good one.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ printf "%s-last-good-config" (include "posse.leaseName" .) | quote }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "posse.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "posse.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "posse.name" . }}
    namespace: {{ .Release.Namespace | quote }}
