apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "labelport.name" . }}
  labels: {{- include "labelport.labels" (list . "server") | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.maxUnavailable }}
  selector:
    matchLabels: {{- include "labelport.labels" (list . "server") | nindent 6 }}
