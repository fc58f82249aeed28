apiVersion: 1
providers:
  - name: labelport
    type: file
    options: {path: /dashboards}
