apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "posse.metadata" . | nindent 2 }}
spec:
  # Unlike minAvailable, this does not block a drain when there is one replica.
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "posse.selectorLabels" . | nindent 6 }}
