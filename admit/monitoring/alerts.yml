# Each alert has a runbook in docs/lab/alerts.md, and cases in deploy/prometheus/alerts.test.yml.
# `notify: user` marks those that the person in the label `user` can put right.
# They read the exporters' metrics through host:admit_metrics:latest in recording.yml, so that a failed scrape
# or a second one changes nothing. To use a further metric in that way, add its name there.
# A runbook's link leads to an exporter that answers now, unless the external label admit_docs names another place.
groups:
  - name: admit-leases
    rules:
      # It lasts a third of the TTL at most, and then the lease is orphaned.
      - alert: AdmitLeaseSilent
        expr: max without (metric) (host:admit_metrics:latest{metric="admit_lease_stale",reason="silent"}) == 1
        labels: {severity: warning, notify: user}
        annotations:
          summary: "{{ $labels.user }}'s lease on {{ $labels.host }} GPU {{ $labels.device }} is not being renewed"
          description: >-
            The holder of "{{ $labels.name }}" has missed two renewals. It is stopped, or can't reach Redis.
          runbook_url: '{{ or $externalLabels.admit_docs (query "admit_exporter_docs_info or vector(0)" | first | label "url") "docs" }}/lab/alerts.md#admitleasesilent'

      # After a Redis restart, a live holder restores its key within 10 seconds.
      - alert: AdmitLeaseOrphaned
        expr: max without (metric) (host:admit_metrics:latest{metric="admit_lease_stale",reason="orphaned"}) == 1
        for: 30s
        labels: {severity: warning, notify: user}
        annotations:
          summary: "{{ $labels.user }}'s job on {{ $labels.host }} GPU {{ $labels.device }} has lost its lease"
          description: >-
            "{{ $labels.name }}" still has the device, but its holder is stopped, gone or cut off from Redis.
          runbook_url: '{{ or $externalLabels.admit_docs (query "admit_exporter_docs_info or vector(0)" | first | label "url") "docs" }}/lab/alerts.md#admitleaseorphaned'

      - alert: AdmitLeaseIdle
        expr: max without (metric) (host:admit_metrics:latest{metric="admit_lease_stale",reason="idle"}) == 1
        labels: {severity: warning, notify: user}
        annotations:
          summary: "{{ $labels.user }} holds {{ $labels.host }} GPU {{ $labels.device }} and is not using it"
          description: >-
            "{{ $labels.name }}" has done no work for longer than the exporter's --idle-after.
          runbook_url: '{{ or $externalLabels.admit_docs (query "admit_exporter_docs_info or vector(0)" | first | label "url") "docs" }}/lab/alerts.md#admitleaseidle'

      # A job that has outlived its expired key has not ended. That is AdmitLeaseOrphaned.
      - alert: AdmitLeaseLost
        expr: |
          time() - max without (metric) (host:admit_metrics:latest{metric="admit_lease_lost_timestamp_seconds"}) < 15 * 60
            unless ignoring (metric) host:admit_metrics:latest{metric="admit_lease_lost_timestamp_seconds",reason="expired"}
              > on (host, uuid, user) group_left ()
                min by (host, uuid, user) (host:admit_metrics:latest{metric="admit_lease_start_timestamp_seconds"})
        labels: {severity: warning, notify: user}
        annotations:
          summary: "{{ $labels.user }}'s lease on {{ $labels.host }} GPU {{ $labels.device }} ended without a release"
          description: >-
            It {{ $labels.reason }} {{ $value | humanizeDuration }} ago.
          runbook_url: '{{ or $externalLabels.admit_docs (query "admit_exporter_docs_info or vector(0)" | first | label "url") "docs" }}/lab/alerts.md#admitleaselost'

      - alert: AdmitShareExceeded
        expr: max without (metric) (host:admit_metrics:latest{metric="admit_lease_over_share"}) == 1
        for: 2m
        labels: {severity: warning, notify: user}
        annotations:
          summary: "{{ $labels.user }} uses more of {{ $labels.host }} GPU {{ $labels.device }} than declared"
          description: >-
            "{{ $labels.name }}" has outgrown its --share, so its neighbours may run out of memory.
          runbook_url: '{{ or $externalLabels.admit_docs (query "admit_exporter_docs_info or vector(0)" | first | label "url") "docs" }}/lab/alerts.md#admitshareexceeded'

  - name: admit-use
    rules:
      # Outside use shows as processes, as memory or as both, by what the driver and the exporter's release can tell.
      - alert: AdmitIntruder
        expr: |
          group without (metric) (host:admit_metrics:latest{metric=~"admit_outside_.*"})
            and on (host, uuid) host:admit_metrics:latest{metric="admit_lease_intruders"} > 0
        for: 2m
        labels: {severity: warning, notify: user}
        annotations:
          summary: >-
            {{ $labels.user }} is on {{ $labels.host }} GPU {{ $labels.device }}, which is leased to
            {{- range $i, $holder := query (printf "group by (user) (host:admit_metrics:latest{metric='admit_lease_intruders',host=%q,uuid=%q})" $labels.host $labels.uuid) | sortByLabel "user" }}
            {{- if $i }} and{{ end }} {{ $holder.Labels.user }}{{ end }}
          description: >-
            Their processes there belong to none of its leases
            {{- range query (printf "host:admit_metrics:latest{metric='admit_outside_use_memory_bytes',host=%q,uuid=%q,user=%q} > 0" $labels.host $labels.uuid $labels.user) }},
            and hold {{ .Value | humanize1024 }}B{{ end }}. They slow the holder's job, and can run it out of memory.
          runbook_url: '{{ or $externalLabels.admit_docs (query "admit_exporter_docs_info or vector(0)" | first | label "url") "docs" }}/lab/alerts.md#admitintruder'

      - alert: AdmitOutsideUse
        expr: |
          group without (metric) (host:admit_metrics:latest{metric=~"admit_outside_.*"})
            unless on (host, uuid) host:admit_metrics:latest{metric="admit_lease_info"}
        for: 1h
        labels: {severity: info, notify: user}
        annotations:
          summary: "{{ $labels.user }} has used {{ $labels.host }} GPU {{ $labels.device }} outside admit for over an hour"
          description: >-
            The processes
            {{- range query (printf "host:admit_metrics:latest{metric='admit_outside_use_memory_bytes',host=%q,uuid=%q,user=%q} > 0" $labels.host $labels.uuid $labels.user) }}
            hold {{ .Value | humanize1024 }}B, and{{ end }} count in no queue, quota or report.
          runbook_url: '{{ or $externalLabels.admit_docs (query "admit_exporter_docs_info or vector(0)" | first | label "url") "docs" }}/lab/alerts.md#admitoutsideuse'

      # Someone with no room in their quota for another GPU is meant to wait, and a kept or booked device to be idle.
      - alert: AdmitLongWait
        expr: |
          time() - max without (metric) (host:admit_metrics:latest{metric="admit_queue_oldest_since_timestamp_seconds"}) > 30 * 60
            and on (host) (
              host:admit_metrics:latest{metric="admit_device_state",state="free"} == 1
                unless on (host, uuid) host:admit_metrics:latest{metric=~"admit_device_(kept|booked_timestamp_seconds)"}
            )
            unless on (user) user:admit_lease_charged_gpus:sum + 1 > user:admit_user_quota_gpus:max
        for: 10m
        labels: {severity: info, notify: user}
        annotations:
          summary: "{{ $labels.user }} waits on {{ $labels.host }} while devices there are free"
          description: >-
            The wait has lasted {{ $value | humanizeDuration }}. Free:
            {{- range query (printf "group by (device) (host:admit_metrics:latest{metric='admit_device_state',host=%q,state='free'} unless on (uuid) host:admit_metrics:latest{metric=~'admit_device_(kept|booked_timestamp_seconds)',host=%q})" $labels.host $labels.host) | sortByLabel "device" }}
            {{ .Labels.device }}{{ end }}.
          runbook_url: '{{ or $externalLabels.admit_docs (query "admit_exporter_docs_info or vector(0)" | first | label "url") "docs" }}/lab/alerts.md#admitlongwait'

      # The counts are the runner's last, so its running jobs may have ended since.
      - alert: AdmitRunnerSilent
        expr: |
          max without (metric) (host:admit_metrics:latest{metric="admit_runner_silence_seconds"})
            and ignoring (metric) host:admit_metrics:latest{metric="admit_runner_silent"} == 1
        for: 2m
        labels: {severity: warning, notify: user}
        annotations:
          summary: "{{ $labels.user }}'s submitted jobs on {{ $labels.host }} have no runner"
          description: >-
            It was last heard from {{ $value | humanizeDuration }} ago.
            {{- range query (printf "host:admit_metrics:latest{metric='admit_submitted_jobs',host=%q,user=%q,state='queued'} > 0" $labels.host $labels.user) }}
            Queued jobs that can't start there: {{ .Value }}.{{ end }}
            To restart it, {{ $labels.user }} runs `admit jobs` on that host.
          runbook_url: '{{ or $externalLabels.admit_docs (query "admit_exporter_docs_info or vector(0)" | first | label "url") "docs" }}/lab/alerts.md#admitrunnersilent'

  - name: admit-hardware
    rules:
      - alert: AdmitDeviceUnhealthy
        expr: max without (metric) (host:admit_metrics:latest{metric="admit_device_state",state="unhealthy"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.host }} GPU {{ $labels.device }} is unhealthy"
          description: >-
            admit does not hand it out
            {{- range query (printf "host:admit_metrics:latest{metric='admit_device_reason_info',host=%q,uuid=%q}" $labels.host $labels.uuid) }}:
            {{ .Labels.reason }}{{ end }}.
            {{- range query (printf "group by (user) (host:admit_metrics:latest{metric='admit_lease_info',host=%q,uuid=%q})" $labels.host $labels.uuid) }}
            Held by {{ .Labels.user }}.{{ end }}
          runbook_url: '{{ or $externalLabels.admit_docs (query "admit_exporter_docs_info or vector(0)" | first | label "url") "docs" }}/lab/alerts.md#admitdeviceunhealthy'

      - alert: AdmitCriticalXid
        expr: |
          (time() - max without (metric) (host:admit_metrics:latest{metric="admit_gpu_xid_last_timestamp_seconds",critical="true"}) < 60 * 60)
            * on (host, uuid) group_left (device)
              group by (host, uuid, device) (topk by (host, uuid) (1, timestamp(gpu:admit_gpu_info:device)))
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.host }} GPU {{ $labels.device }} reported XID {{ $labels.xid }}"
          description: >-
            The driver logged it {{ $value | humanizeDuration }} ago.
            {{- range query (printf "group by (user) (host:admit_metrics:latest{metric='admit_lease_info',host=%q,uuid=%q})" $labels.host $labels.uuid) }}
            Held by {{ .Labels.user }}.{{ end }}
          runbook_url: '{{ or $externalLabels.admit_docs (query "admit_exporter_docs_info or vector(0)" | first | label "url") "docs" }}/lab/alerts.md#admitcriticalxid'

      - alert: AdmitGpuUnresponsive
        expr: |
          (max without (metric) (host:admit_metrics:latest{metric="admit_gpu_up"}) == 0)
            * on (host, uuid) group_left (device)
              group by (host, uuid, device) (topk by (host, uuid) (1, timestamp(gpu:admit_gpu_info:device)))
            unless on (host, uuid) host:admit_metrics:latest{metric="admit_device_state",state="unhealthy"} == 1
            unless on (host) host:admit_metrics:latest{metric="admit_source_up",source="nvml"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.host }} GPU {{ $labels.device }} does not answer"
          description: >-
            The exporter has no fresh reading of it.
            {{- range query (printf "group by (user) (host:admit_metrics:latest{metric='admit_lease_info',host=%q,uuid=%q})" $labels.host $labels.uuid) }}
            Held by {{ .Labels.user }}.{{ end }}
          runbook_url: '{{ or $externalLabels.admit_docs (query "admit_exporter_docs_info or vector(0)" | first | label "url") "docs" }}/lab/alerts.md#admitgpuunresponsive'

  - name: admit-services
    rules:
      - alert: AdmitRedisDown
        expr: max(host:admit_metrics:latest{metric="admit_source_up",source="redis"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No host can reach Redis"
          description: >-
            Running jobs go on. Sweeps wait, and quotas and the fleet view are out.
          runbook_url: '{{ or $externalLabels.admit_docs (query "admit_exporter_docs_info or vector(0)" | first | label "url") "docs" }}/lab/alerts.md#admitredisdown'

      - alert: AdmitRedisUnreachable
        expr: |
          max without (metric) (host:admit_metrics:latest{metric="admit_source_up",source="redis"}) == 0
            and on () host:admit_metrics:latest{metric="admit_source_up",source="redis"} == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }} can't reach Redis"
          description: >-
            Other hosts can, so look at this one's network and redis_url.
          runbook_url: '{{ or $externalLabels.admit_docs (query "admit_exporter_docs_info or vector(0)" | first | label "url") "docs" }}/lab/alerts.md#admitredisunreachable'

      - alert: AdmitSourceDown
        expr: max without (metric) (host:admit_metrics:latest{metric="admit_source_up",source!="redis"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The exporter on {{ $labels.host }} can't read {{ $labels.source }}"
          description: >-
            Its metrics are missing, and new jobs there may fail for the same reason.
          runbook_url: '{{ or $externalLabels.admit_docs (query "admit_exporter_docs_info or vector(0)" | first | label "url") "docs" }}/lab/alerts.md#admitsourcedown'

      # A target that has never answered has told no name, so `host` comes from its address.
      # A forgotten host may still be a target.
      - alert: AdmitExporterDown
        expr: |
          label_replace(up{job="admit"} == 0, "host", "$1", "instance", "(.*?)(:[0-9]+)?")
            unless on (instance) max by (instance) (instance:admit_last_seen_timestamp_seconds:max) == -1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The exporter on {{ $labels.host }} does not answer"
          description: >-
            Prometheus can't scrape {{ $labels.instance }}, so no other alert covers that host.
          runbook_url: '{{ or $externalLabels.admit_docs (query "admit_exporter_docs_info or vector(0)" | first | label "url") "docs" }}/lab/alerts.md#admitexporterdown'

      # This also catches a host that service discovery has dropped. `instance` is where it last answered.
      - alert: AdmitHostGone
        expr: |
          topk by (host) (1, instance:admit_last_seen_timestamp_seconds:max >= 0)
            unless on (host) admit_exporter_build_info
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.host }} is gone"
          description: >-
            It has reported nothing since {{ $value | humanizeTimestamp | printf "%.16s" }} UTC. If the machine is down, so are its jobs.
            If it has been retired, run `admit forget {{ $labels.host }}`.
          runbook_url: '{{ or $externalLabels.admit_docs (query "admit_exporter_docs_info or vector(0)" | first | label "url") "docs" }}/lab/alerts.md#admithostgone'
