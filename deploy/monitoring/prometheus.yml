global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - rules.yml

scrape_configs:
  # The gateway passes Triton's metrics on with its own.
  - job_name: labelport
    static_configs:
      - targets: ["labelport:8080"]
