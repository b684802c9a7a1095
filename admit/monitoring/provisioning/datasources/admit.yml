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
