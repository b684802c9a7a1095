"""What the exporter reads. `nvml`, `claims` and `redis` are the values of the `source` label."""
