# An example: admins get every alert in a chat, and users get mail about their own jobs.
# Replace each name that ends in .example.
global:
  smtp_smarthost: mail.lab.example:587
  smtp_from: admit@lab.example

route:
  receiver: admins
  group_by: [alertname, host]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 12h
  routes:
    # `unknown` is the owner of a process that the exporter can't trace.
    - matchers: ['notify="user"', 'user!="unknown"']
      receiver: user
      group_by: [user]
      continue: true
    - receiver: admins

receivers:
  - name: admins
    webhook_configs:
      - url: https://chat.lab.example/hooks/admit
        send_resolved: true
  - name: user
    email_configs:
      - to: "{{ .GroupLabels.user }}@lab.example"

# One notice for one cause.
inhibit_rules:
  - source_matchers: ['alertname="AdmitHostGone"']
    target_matchers: ['alertname="AdmitExporterDown"']
    equal: [instance]
  - source_matchers: ['alertname="AdmitCriticalXid"']
    target_matchers: ['alertname="AdmitDeviceUnhealthy"']
    equal: [host, uuid]
