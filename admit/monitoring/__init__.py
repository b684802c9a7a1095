"""The rules, dashboards and settings that admit ships for Prometheus, Alertmanager and Grafana.

deploy/ and grafana/ link to these files. Only prometheus.yml and alertmanager.yml are copied there,
since an admin puts passwords in those, and a link would install the passwords on every host.
runbooks.md is a copy of docs/lab/alerts.md, for the exporter to serve.
"""

from pathlib import Path

SHIPPED = Path(__file__).parent
