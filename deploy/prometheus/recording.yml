# The dashboards and the alerts read these, so load this file wherever you use either.
groups:
  - name: admit-recording
    rules:
      # Every exporter repeats the pool-wide metrics, so a sum would count them once for each host.
      # They read at different moments, so a sweep's states all come from the one furthest ahead.
      - record: sweep:admit_sweep_trials:max
        expr: |
          max by (user, sweep, state) (
            admit_sweep_trials and on (user, sweep, host) topk by (user, sweep) (
              1, sum by (user, sweep, host) (admit_sweep_trials{state=~"done|failed"})
            )
          )
      - record: user:admit_user_quota_gpus:max
        expr: max by (user) (admit_user_quota_gpus)
      - record: user:admit_user_recent_use_gpu_seconds:max
        expr: max by (user) (admit_user_recent_use_gpu_seconds)
      - record: user:admit_user_weight:max
        expr: max by (user) (admit_user_weight)

      - record: user:admit_lease_gpus:sum
        expr: sum by (user) (admit_lease_gpus)
      # What counts against a quota. The exporter of release 0.1 tells of no preemptible work.
      - record: user:admit_lease_charged_gpus:sum
        expr: sum by (user) (admit_lease_gpus - admit_lease_preemptible_gpus or admit_lease_gpus)

      # Gives a physical GPU the label `device`: its index, or its UUID while it can't be read.
      - record: gpu:admit_gpu_info:device
        expr: |
          group by (host, uuid, device) (
            label_replace(admit_gpu_info, "device", "$1", "index", "(.*)")
              or on (host, uuid)
            label_replace(admit_gpu_up, "device", "$1", "uuid", "(.*)")
          )

      # One series for each device that can be leased, whether a whole GPU or a MIG instance.
      - record: device:admit_device_info:model
        expr: |
          group by (host, uuid, device) (admit_device_state)
            * on (host, uuid) group_left (model)
          group by (host, uuid, model) (
            label_replace(admit_gpu_info, "model", "$1", "name", "(.*)")
              or label_replace(admit_mig_info, "model", "MIG $1", "profile", "(.*)")
          )
      - record: device:admit_memory_used_bytes:max
        expr: |
          max by (host, uuid) (admit_gpu_memory_used_bytes or admit_mig_memory_used_bytes)
            * on (host, uuid) group_left (device) group by (host, uuid, device) (admit_device_state)
      - record: device:admit_memory_total_bytes:max
        expr: |
          max by (host, uuid) (admit_gpu_memory_total_bytes or admit_mig_memory_total_bytes)
            * on (host, uuid) group_left (device) group by (host, uuid, device) (admit_device_state)
      - record: device:admit_utilization_ratio:max
        expr: |
          max by (host, uuid) (admit_gpu_utilization_ratio or admit_mig_activity_ratio{unit="engine"})
            * on (host, uuid) group_left (device) group by (host, uuid, device) (admit_device_state)
