apiVersion: v1
kind: Service
metadata:
  {{- include "posse.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "posse.selectorLabels" . | nindent 4 }}
  ports:
    - name: health
      port: {{ .Values.health.port }}
      targetPort: health
    {{- if .Values.http.tokenSecret }}
    - name: http
      port: {{ .Values.http.port }}
      targetPort: http
    {{- end }}
