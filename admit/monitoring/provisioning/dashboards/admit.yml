apiVersion: 1
providers:
  - name: admit
    folder: admit
    type: file
    options:
      path: /etc/grafana/admit # the dashboards' JSON files
