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
      group_by: [user, admit_test] # the second is so that `admit doctor --monitoring` waits for no other mail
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
        # A message has only links that another machine can open. Alertmanager's own are to itself
        # and to Prometheus, which have no password and so are usually on loopback.
        title_link: '{{ with (index .Alerts 0).Annotations.runbook_url }}{{ if match "^https?://" . }}{{ . }}{{ end }}{{ end }}'
        # Job names stay text: Slack would take <!channel> for a mention, and *this* for bold.
        mrkdwn_in: [pretext]
        text: |-
          {{ define "text" }}{{ . | reReplaceAll "&" "&amp;" | reReplaceAll "<" "&lt;" | reReplaceAll ">" "&gt;" }}{{ end -}}
          {{ range .Alerts -}}
          {{ if eq .Status "resolved" }}Resolved: {{ end -}}
          {{ template "text" printf "%s. %s" .Annotations.summary .Annotations.description }}
          {{ end -}}
          {{ $first := index .Alerts 0 -}}
          {{ $closed := `^([^h]|$|https?://(localhost|127\.|0\.0\.0\.0|\[::1?\]))` -}}
          {{ if not (match $closed $first.Annotations.runbook_url) }}<{{ template "text" $first.Annotations.runbook_url }}|Runbook> {{ end -}}
          {{ if not (match $closed $first.Labels.admit_grafana) -}}
          <{{ $first.Labels.admit_grafana }}/d/admit-{{ with .CommonLabels.host }}host?var-host={{ urlquery . }}{{ else }}fleet{{ end }}|Dashboard> {{ "" -}}
          <{{ $first.Labels.admit_grafana }}/alerting/silence/new?alertmanager=Alertmanager
            {{- range .GroupLabels.SortedPairs }}&amp;matcher={{ urlquery .Name "=" .Value }}{{ end }}|Silence> {{ "" -}}
          {{ else if not (match $closed .ExternalURL) -}}
          <{{ .ExternalURL }}/#/silences/new?filter=%7B
            {{- range $i, $label := .GroupLabels.SortedPairs }}{{ if $i }}%2C{{ end }}{{ printf "%s=%q" .Name .Value | urlquery }}{{ end }}%7D|Silence> {{ "" -}}
          {{ end -}}
          {{ if not (match $closed $first.GeneratorURL) }}<{{ template "text" $first.GeneratorURL }}|Query>{{ end -}}
  - name: user
    email_configs:
      - to: "{{ .GroupLabels.user }}@lab.example"
        headers:
          Subject: "admit: {{ (index .Alerts 0).Annotations.summary }}"
        html: "" # the default's links are to Alertmanager and Prometheus
        text: |-
          {{ $closed := `^([^h]|$|https?://(localhost|127\.|0\.0\.0\.0|\[::1?\]))` -}}
          {{ range .Alerts.Firing -}}
          {{ .Annotations.summary }}. {{ .Annotations.description }}
          {{ if not (match $closed .Annotations.runbook_url) }}What to do: {{ .Annotations.runbook_url }}
          {{ end -}}
          {{ if not (match $closed .Labels.admit_grafana) }}Dashboard: {{ .Labels.admit_grafana }}/d/admit-host?var-host={{ urlquery .Labels.host }}
          {{ end }}
          {{ end }}

# One notice for one cause.
inhibit_rules:
  - source_matchers: ['alertname="AdmitHostGone"']
    target_matchers: ['alertname="AdmitExporterDown"']
    equal: [instance]
  - source_matchers: ['alertname="AdmitCriticalXid"']
    target_matchers: ['alertname="AdmitDeviceUnhealthy"']
    equal: [host, uuid]
