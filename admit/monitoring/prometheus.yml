# For deploy/compose.yml and `admit setup`. To use your own Prometheus, take rule_files and the job admit.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
  external_labels:
    # Where other machines reach Grafana, for the links in alerts. Compose and `admit setup` set the variable.
    admit_grafana: ${ADMIT_GRAFANA}
    # To link to the runbooks in your own copy of admit's docs folder, and not to an exporter's:
    # admit_docs: https://git.lab.example/admit/blob/main/docs

rule_files:
  - recording.yml
  - alerts.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: [alertmanager:9093]

scrape_configs:
  - job_name: admit # AdmitExporterDown looks for this name
    basic_auth:
      username: admit
      password_file: /run/secrets/exporter.password
    file_sd_configs:
      - files: [targets.yml, targets-*.yml]
