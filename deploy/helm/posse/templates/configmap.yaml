{{- if not .Values.existingConfigMap.name }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "posse.metadata" . | nindent 2 }}
data:
  posse.toml: {{ .Values.config | default "" | toYaml | indent 2 | trim }}
{{- end }}
