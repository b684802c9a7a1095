# Redis, Prometheus, Alertmanager and Grafana for one pool. See docs/lab/deployment.md.
#
#   deploy/make-secrets deploy/secrets THIS_HOST
#   echo ADMIT_BIND=THIS_HOSTS_ADDRESS > deploy/.env
#   docker compose -f deploy/compose.yml up -d
#
# Redis and Grafana ask for a password. The other two have none, so they stay on loopback.
# Docker's ports bypass the host's firewall, so ADMIT_BIND has no default.
# Alerts link to Grafana at that address, unless deploy/.env has ADMIT_GRAFANA=URL.
name: admit

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  redis:
    <<: *service
    image: redis:7.2-alpine
    user: redis
    command: [redis-server, /etc/admit/redis/redis.conf, --aclfile, /run/secrets/users.acl]
    ports:
      - "${ADMIT_BIND:?choose the address for Redis and Grafana, since Docker bypasses the firewall. Put ADMIT_BIND=ADDRESS in deploy/.env, or ADMIT_BIND=0.0.0.0 for every network}:19379:19379"
    secrets: [users.acl]
    ulimits:
      nofile: 65536
    volumes:
      - ./redis/redis.conf:/etc/admit/redis/redis.conf:ro
      - redis:/data

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=90d
      - --web.external-url=http://127.0.0.1:9090 # else links have the container's name
    environment:
      ADMIT_GRAFANA: "${ADMIT_GRAFANA:-http://${ADMIT_BIND}:3000}"
    ports: ["127.0.0.1:9090:9090"]
    secrets: [exporter.password]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - ../admit/monitoring:/admit/monitoring:ro # where that folder's links to the rules lead
      - prometheus:/prometheus

  alertmanager:
    <<: *service
    image: prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
      - --web.external-url=http://127.0.0.1:9093
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager

  grafana:
    <<: *service
    image: grafana/grafana:13.2.3
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/grafana.password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/admit/fleet.json
    ports: ["${ADMIT_BIND}:3000:3000"]
    secrets: [grafana.password]
    volumes:
      - ../admit/monitoring/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ../admit/monitoring/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ../admit/monitoring/dashboards:/etc/grafana/admit:ro
      - grafana:/var/lib/grafana

secrets:
  users.acl:
    file: ./secrets/users.acl
  exporter.password:
    file: ./secrets/exporter.password
  grafana.password:
    file: ./secrets/grafana.password

volumes:
  redis:
  prometheus:
  alertmanager:
  grafana:
