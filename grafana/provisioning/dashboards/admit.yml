apiVersion: 1
providers:
  - name: admit
    folder: admit
    type: file
    options:
      path: /etc/grafana/admit # a copy of grafana/dashboards
