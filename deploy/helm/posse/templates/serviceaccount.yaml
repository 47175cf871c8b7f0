apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "posse.metadata" . | nindent 2 }}
