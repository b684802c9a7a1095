"""The dashboards, as code. `python -m grafana` writes their JSON to grafana/dashboards."""
