"""The dashboards, as code. `python -m grafana` writes their JSON to admit/monitoring/dashboards."""
