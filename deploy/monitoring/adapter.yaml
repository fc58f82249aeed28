# Values for the prometheus-adapter chart: the metric that labelport's autoscaler follows.
# Prometheus must load rules.yml, and label each pod's series with `namespace` and `pod`.
rules:
  custom:
    - seriesQuery: labelport:queue_seconds:mean1m{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name: {matches: ^.*$, as: labelport_queue_seconds}
      metricsQuery: max by (<<.GroupBy>>) (<<.Series>>{<<.LabelMatchers>>})
