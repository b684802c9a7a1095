# For deploy/compose.yml and `admit setup`. To use your own Prometheus, take rule_files and the job admit.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
  # Where your lab can read admit's docs folder. Alerts link to their runbooks there.
  # external_labels:
  #   admit_docs: https://git.lab.example/admit/blob/main/docs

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
