# An example: admins get every alert in Slack, and users get mail about what they can put right.
# Replace each name that ends in .example. If the mail server wants a login, add
# smtp_auth_username and smtp_auth_password.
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
    # `user` is whom to tell: for AdmitIntruder, the intruder. It is `unknown` for a process that
    # the exporter can't trace. Names are self-reported, so only a plain one becomes an address.
    - matchers: ['notify="user"', 'user!="unknown"', 'user=~"[A-Za-z0-9_.-]+"']
      receiver: user
      group_by: [user]
      continue: true
    - receiver: admins

receivers:
  - name: admins
    slack_configs:
      # The address of an incoming webhook: https://hooks.slack.com/services/...
      - api_url: https://chat.lab.example/hooks/admit
        send_resolved: true
        title: "{{ .Status | toUpper }}: {{ .GroupLabels.alertname }}"
        fallback: "{{ .Status | toUpper }}: {{ .GroupLabels.alertname }}"
        # Job names stay text: Slack would take <!channel> for a mention, and *this* for bold.
        mrkdwn_in: [pretext]
        text: |-
          {{ range .Alerts -}}
          {{ if eq .Status "resolved" }}Resolved: {{ end -}}
          {{ printf "%s. %s %s" .Annotations.summary .Annotations.description .Annotations.runbook_url
            | reReplaceAll "&" "&amp;" | reReplaceAll "<" "&lt;" | reReplaceAll ">" "&gt;" }}
          {{ end }}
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
