# The dashboards and the alerts read these, so load this file wherever you use either.
# Each rule gives one series where an exporter is scraped twice, or a card has a new index while its old series
# linger, as even recorded ones do after a restart of Prometheus. `topk(1, timestamp(...))` picks the newest.
# Rules read earlier ones, so their order matters.
groups:
  - name: admit-recording
    rules:
      # When each host was last scraped, or -1 once `admit forget` has retired it. The two rules copy each other, so
      # a silent host stays for ever, unless Prometheus itself is down for longer than the range.
      - record: instance:admit_last_seen_timestamp_seconds:previous
        expr: last_over_time(instance:admit_last_seen_timestamp_seconds:max[3d])
      - record: instance:admit_last_seen_timestamp_seconds:max
        expr: |
          max by (host, instance) (timestamp(admit_exporter_build_info))
            or on (host) (
              -1 + 0 * (
                instance:admit_last_seen_timestamp_seconds:previous < on (host) group_left ()
                  max by (host) (label_replace(admit_host_forgotten_timestamp_seconds, "host", "$1", "forgotten", "(.*)"))
              )
              or instance:admit_last_seen_timestamp_seconds:previous >= 0
              or instance:admit_last_seen_timestamp_seconds:previous and on (instance) up == 0
            )
      - record: host:admit_last_seen_timestamp_seconds:max
        expr: max by (host) (instance:admit_last_seen_timestamp_seconds:max >= 0)

      # Each device that can be leased, whether a whole GPU or a MIG instance, with its present label `device`.
      - record: device:admit_device_info:device
        expr: group by (host, uuid, device) (topk by (host, uuid) (1, timestamp(admit_device_state)))

      # What the alerts read: the metrics named here, with each name as the label `metric`, and flags only while
      # they are 1. A failed scrape ends all of a host's series, which would end its alerts and restart their
      # clocks. So while a host does not answer, its last values stand for 3 minutes.
      - record: host:admit_metrics:latest
        expr: |
          max without (instance, job) (
            label_replace(
              {__name__=~"admit_(device_(state|kept)|lease_(stale|over_share)|runner_silent)"} == 1,
              "metric", "$1", "__name__", "(.*)"
            )
            or label_replace(
              {__name__=~"admit_(source_up|gpu_up|gpu_xid_last_timestamp_seconds|device_(reason_info|booked_timestamp_seconds)|lease_(info|intruders|(start|lost)_timestamp_seconds)|outside_(processes|use_memory_bytes)|queue_oldest_since_timestamp_seconds|submitted_jobs|runner_silence_seconds)"},
              "metric", "$1", "__name__", "(.*)"
            )
          )
            unless on (host, uuid, device) (admit_device_state unless on (host, uuid, device) device:admit_device_info:device)
          or (
            host:admit_metrics:latest
              and on (host) time() - host:admit_last_seen_timestamp_seconds:max < 3 * 60
              unless on (host) admit_exporter_build_info
          )

      # Every exporter repeats the pool-wide metrics, so a sum would count them once for each host.
      # They read at different moments, so a sweep's states all come from the one furthest ahead.
      - record: sweep:admit_sweep_trials:max
        expr: |
          max by (user, sweep, state) (
            admit_sweep_trials and on (user, sweep, host, instance, job) topk by (user, sweep) (
              1, sum without (state) (admit_sweep_trials{state=~"done|failed"})
            )
          )
      - record: user:admit_user_quota_gpus:max
        expr: max by (user) (admit_user_quota_gpus)
      - record: user:admit_user_recent_use_gpu_seconds:max
        expr: max by (user) (admit_user_recent_use_gpu_seconds)
      - record: user:admit_user_weight:max
        expr: max by (user) (admit_user_weight)

      - record: user:admit_lease_gpus:sum
        expr: sum by (user) (max by (host, uuid, user, name, sweep) (admit_lease_gpus))
      # What counts against a quota.
      - record: user:admit_lease_charged_gpus:sum
        expr: |
          sum by (user) (
            max by (host, uuid, user, name, sweep) (
              admit_lease_gpus - admit_lease_preemptible_gpus - (admit_lease_at_home_gpus or 0 * admit_lease_gpus)
            )
          )

      # Gives a physical GPU the label `device`: its index, or its UUID while it can't be read.
      # Alerts are labelled from it, so it too outlasts a failed scrape.
      - record: gpu:admit_gpu_info:device
        expr: |
          group by (host, uuid, device) (
            label_replace(topk by (host, uuid) (1, timestamp(admit_gpu_info)), "device", "$1", "index", "(.*)")
              or on (host, uuid) (
                gpu:admit_gpu_info:device and on (host, uuid) host:admit_metrics:latest
                  unless on (host) admit_exporter_build_info
              )
              or on (host, uuid)
            label_replace(host:admit_metrics:latest{metric=~"admit_gpu_.*"}, "device", "$1", "uuid", "(.*)")
          )

      - record: device:admit_device_info:model
        expr: |
          group by (host, uuid, device) (topk by (host, uuid) (1, timestamp(device:admit_device_info:device)))
            * on (host, uuid) group_left (model)
          group by (host, uuid, model) (
            label_replace(topk by (host, uuid) (1, timestamp(admit_gpu_info)), "model", "$1", "name", "(.*)")
              or label_replace(topk by (host, uuid) (1, timestamp(admit_mig_info)), "model", "MIG $1", "profile", "(.*)")
          )
      - record: device:admit_memory_used_bytes:max
        expr: |
          max by (host, uuid) (admit_gpu_memory_used_bytes or admit_mig_memory_used_bytes)
            * on (host, uuid) group_left (device)
          group by (host, uuid, device) (topk by (host, uuid) (1, timestamp(device:admit_device_info:device)))
      - record: device:admit_memory_total_bytes:max
        expr: |
          max by (host, uuid) (admit_gpu_memory_total_bytes or admit_mig_memory_total_bytes)
            * on (host, uuid) group_left (device)
          group by (host, uuid, device) (topk by (host, uuid) (1, timestamp(device:admit_device_info:device)))
      - record: device:admit_utilization_ratio:max
        expr: |
          max by (host, uuid) (admit_gpu_utilization_ratio or admit_mig_activity_ratio{unit="engine"})
            * on (host, uuid) group_left (device)
          group by (host, uuid, device) (topk by (host, uuid) (1, timestamp(device:admit_device_info:device)))

      # The GPUs of each job whose utilisation is known, and how much of them is at work. A device's utilisation
      # says nothing of one share of it, so shares are left out.
      - record: name:admit_lease_measured_gpus:sum
        expr: |
          sum by (host, user, name) (
            max by (host, uuid, user, name, sweep) (admit_lease_gpus > 0 unless admit_lease_share_bytes)
              and on (host, uuid) device:admit_utilization_ratio:max
          )
      - record: name:admit_lease_utilized_gpus:sum
        expr: |
          sum by (host, user, name) (
            max by (host, uuid, user, name, sweep) (admit_lease_gpus > 0 unless admit_lease_share_bytes)
              * on (host, uuid) group_left () max by (host, uuid) (device:admit_utilization_ratio:max)
          )
