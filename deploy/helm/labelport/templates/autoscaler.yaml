{{- if .Values.autoscaling.enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "labelport.name" . }}
  labels: {{- include "labelport.labels" (list . "server") | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "labelport.name" . }}}
  minReplicas: {{ .Values.autoscaling.minReplicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric: {name: labelport_queue_seconds}
        target:
          type: AverageValue
          averageValue: {{ get .Values.autoscaling.queueSeconds .Values.device | quote }}
  # Queue time leaps near capacity, and a GPU pod takes a minute to start, so it grows by steps.
  behavior:
    scaleUp:
      policies: [{type: Percent, value: 50, periodSeconds: 120}]
    scaleDown:
      stabilizationWindowSeconds: 600
      policies: [{type: Pods, value: 1, periodSeconds: 300}]
{{- end }}
