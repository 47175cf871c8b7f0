{{- define "posse.name" -}}
{{- ternary .Release.Name (printf "%s-posse" .Release.Name) (contains "posse" .Release.Name) -}}
{{- end }}

{{/* Releases in different namespaces may have the same name. */}}
{{- define "posse.clusterName" -}}
{{ include "posse.name" . }}:{{ .Release.Namespace }}
{{- end }}

{{- define "posse.leaseName" -}}
{{ .Values.lease.name | default (first .Values.schedulerNames) }}
{{- end }}

{{- define "posse.selectorLabels" -}}
app.kubernetes.io/name: posse
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "posse.labels" -}}
{{ include "posse.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "posse.metadata" -}}
name: {{ include "posse.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "posse.labels" . | nindent 2 }}
{{- end }}
