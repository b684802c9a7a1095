apiVersion: 1
datasources:
  - name: Prometheus
    uid: admit-prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      timeInterval: 15s # the scrape interval, from which Grafana sizes its rate windows
  # For the link that silences an alert: Grafana asks for a password, and Alertmanager has none.
  - name: Alertmanager
    uid: admit-alertmanager
    type: alertmanager
    access: proxy
    url: http://alertmanager:9093
    jsonData:
      implementation: prometheus
