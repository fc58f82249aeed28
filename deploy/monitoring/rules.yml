groups:
  - name: labelport
    rules:
      # The mean wait of a request, over all of its steps. It is 0 while nothing comes.
      - record: labelport:queue_seconds:mean1m
        expr: >-
          sum without (model, version) (rate(nv_inference_queue_duration_us[1m])) / 1e6
          / clamp_min(sum without (model, version) (rate(nv_inference_request_success{model="classify"}[1m])), 0.001)

      - alert: LabelportDown
        expr: up{job="labelport"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      # A GPU server takes a minute to restart Triton.
      - alert: LabelportNotReady
        expr: labelport_ready == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is running and cannot classify an image."

      - alert: LabelportFailing
        expr: >-
          sum by (job) (rate(labelport_images_total{code=~"unavailable|timeout"}[5m]))
          / sum by (job) (rate(labelport_images_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of images fail through no fault of their own."

      - alert: LabelportOverloaded
        expr: >-
          sum by (job) (rate(labelport_requests_total{code="overloaded"}[5m]))
          / sum by (job) (rate(labelport_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests are refused. Add replicas."

      - alert: LabelportSlow
        expr: histogram_quantile(0.99, sum by (job, le) (rate(labelport_request_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "p99 is {{ $value | humanizeDuration }}."

      - alert: LabelportQueueing
        expr: labelport:queue_seconds:mean1m > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Requests wait {{ $value | humanizeDuration }} in {{ $labels.instance }}."

      - alert: LabelportMixedVersions
        expr: count by (job) (count by (job, version) (labelport_model_info)) > 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The replicas serve different models. An update has not finished.
