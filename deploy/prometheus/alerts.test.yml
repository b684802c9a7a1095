# promtool test rules deploy/prometheus/alerts.test.yml
# Each case has series that must not fire beside the one that must. There is a sample a minute.
rule_files: [recording.yml, alerts.yml]
evaluation_interval: 30s
group_eval_order:
  [admit-recording, admit-leases, admit-use, admit-hardware, admit-services]

tests:
  - name: a silent lease fires at once
    interval: 1m
    input_series:
      - series: admit_lease_stale{host="node1",uuid="GPU-a",device="3",user="vision",name="train",reason="silent"}
        values: 0 1 0
      - series: admit_lease_stale{host="node1",uuid="GPU-b",device="4",user="speech",name="eval",reason="idle"}
        values: 1 1 1
    alert_rule_test:
      - {alertname: AdmitLeaseSilent, eval_time: 0m, exp_alerts: []}
      - alertname: AdmitLeaseSilent
        eval_time: 1m
        exp_alerts:
          - exp_labels: {host: node1, uuid: GPU-a, device: "3", user: vision, name: train, reason: silent, severity: warning, notify: user}
            exp_annotations:
              summary: vision's lease on node1 GPU 3 is not being renewed
              description: "The holder of \"train\" has missed two renewals. It is stopped, or can't reach Redis."
              runbook_url: docs/lab/alerts.md#admitleasesilent
      - {alertname: AdmitLeaseSilent, eval_time: 2m, exp_alerts: []}

  - name: an orphaned lease gets time to restore its key
    interval: 1m
    input_series:
      - series: admit_lease_stale{host="node1",uuid="GPU-a",device="3",user="vision",name="train",reason="orphaned"}
        values: 0 1 1 0
      - series: admit_lease_stale{host="node1",uuid="GPU-b",device="4",user="speech",name="eval",reason="orphaned"}
        values: 0x3
    alert_rule_test:
      - {alertname: AdmitLeaseOrphaned, eval_time: 1m, exp_alerts: []}
      - alertname: AdmitLeaseOrphaned
        eval_time: 2m
        exp_alerts:
          - exp_labels: {host: node1, uuid: GPU-a, device: "3", user: vision, name: train, reason: orphaned, severity: warning, notify: user}
            exp_annotations:
              summary: vision's job on node1 GPU 3 has lost its lease
              description: '"train" still has the device, but its holder is stopped, gone or cut off from Redis.'
              runbook_url: docs/lab/alerts.md#admitleaseorphaned
      - {alertname: AdmitLeaseOrphaned, eval_time: 3m, exp_alerts: []}

  - name: an idle lease resolves when it ends, and links to the lab's copy of the docs
    interval: 1m
    external_labels: {admit_docs: "https://git.lab.example/docs"}
    input_series:
      - series: admit_lease_stale{host="node1",uuid="GPU-a",device="3",user="vision",name="train",reason="idle"}
        values: 0 1 stale
      - series: admit_lease_stale{host="node1",uuid="GPU-b",device="4",user="speech",name="eval",reason="orphaned"}
        values: 1 1 1
    alert_rule_test:
      - {alertname: AdmitLeaseIdle, eval_time: 0m, exp_alerts: []}
      - alertname: AdmitLeaseIdle
        eval_time: 1m
        exp_alerts:
          - exp_labels: {host: node1, uuid: GPU-a, device: "3", user: vision, name: train, reason: idle, severity: warning, notify: user}
            exp_annotations:
              summary: vision holds node1 GPU 3 and is not using it
              description: "\"train\" has done no work for longer than the exporter's --idle-after."
              runbook_url: https://git.lab.example/docs/lab/alerts.md#admitleaseidle
      - {alertname: AdmitLeaseIdle, eval_time: 2m, exp_alerts: []}

  - name: a lease that expired is told of for a quarter of an hour, unless its job runs on
    interval: 1m
    input_series:
      - series: admit_lease_lost_timestamp_seconds{host="node1",uuid="GPU-b",device="4",user="speech",reason="expired"}
        values: _ _ 100x20
      - series: admit_lease_start_timestamp_seconds{host="node1",uuid="GPU-b",device="4",user="speech",name="frozen"}
        values: 0x20
      - series: admit_lease_start_timestamp_seconds{host="node1",uuid="GPU-a",device="3",user="vision",name="next"}
        values: _ _ 110x20
      - series: admit_lease_lost_timestamp_seconds{host="node1",uuid="GPU-a",device="3",user="vision",reason="expired"}
        values: _ _ 100x20
    alert_rule_test:
      - {alertname: AdmitLeaseLost, eval_time: 1m, exp_alerts: []}
      - alertname: AdmitLeaseLost
        eval_time: 3m
        exp_alerts:
          - exp_labels: {host: node1, uuid: GPU-a, device: "3", user: vision, reason: expired, severity: warning, notify: user}
            exp_annotations:
              summary: vision's lease on node1 GPU 3 ended without a release
              description: "It expired 1m 20s ago."
              runbook_url: docs/lab/alerts.md#admitleaselost
      - {alertname: AdmitLeaseLost, eval_time: 17m, exp_alerts: []}

  - name: a share that stays over its declaration, and one that only peaks
    interval: 1m
    input_series:
      - series: admit_lease_over_share{host="node1",uuid="GPU-a",device="3",user="vision",name="train"}
        values: 0 1 1 1 0
      - series: admit_lease_over_share{host="node1",uuid="GPU-b",device="4",user="speech",name="eval"}
        values: 0 1 0 1 0
    alert_rule_test:
      - {alertname: AdmitShareExceeded, eval_time: 2m, exp_alerts: []}
      - alertname: AdmitShareExceeded
        eval_time: 3m
        exp_alerts:
          - exp_labels: {host: node1, uuid: GPU-a, device: "3", user: vision, name: train, severity: warning, notify: user}
            exp_annotations:
              summary: vision uses more of node1 GPU 3 than declared
              description: '"train" has outgrown its --share, so its neighbours may run out of memory.'
              runbook_url: docs/lab/alerts.md#admitshareexceeded
      - {alertname: AdmitShareExceeded, eval_time: 4m, exp_alerts: []}

  - name: an intruder gets the alert, which names the holders, with an earlier exporter or with memory unknown
    interval: 1m
    input_series:
      - series: admit_lease_intruders{host="old",uuid="GPU-a",device="3",user="vision",name="train"}
        values: 0 2 2 2 0
      - series: admit_outside_use_memory_bytes{host="old",uuid="GPU-a",device="3",user="guest"}
        values: 2147483648x4
      - series: admit_lease_intruders{host="old",uuid="GPU-b",device="4",user="speech",name="eval"}
        values: 0x4
      - series: admit_lease_intruders{host="node2",uuid="GPU-c",device="0",user="vision",name="small"}
        values: 0 1 1 1 0
      - series: admit_lease_intruders{host="node2",uuid="GPU-c",device="0",user="speech",name="small"}
        values: 0 1 1 1 0
      - series: admit_outside_processes{host="node2",uuid="GPU-c",device="0",user="robotics"}
        values: _ 1 1 1 stale
    alert_rule_test:
      - {alertname: AdmitIntruder, eval_time: 2m, exp_alerts: []}
      - alertname: AdmitIntruder
        eval_time: 3m
        exp_alerts:
          - exp_labels: {host: old, uuid: GPU-a, device: "3", user: guest, severity: warning, notify: user}
            exp_annotations:
              summary: guest is on old GPU 3, which is leased to vision
              description: "Their processes there belong to none of its leases, and hold 2GiB. They slow the holder's job, and can run it out of memory."
              runbook_url: docs/lab/alerts.md#admitintruder
          - exp_labels: {host: node2, uuid: GPU-c, device: "0", user: robotics, severity: warning, notify: user}
            exp_annotations:
              summary: robotics is on node2 GPU 0, which is leased to speech and vision
              description: "Their processes there belong to none of its leases. They slow the holder's job, and can run it out of memory."
              runbook_url: docs/lab/alerts.md#admitintruder
      - {alertname: AdmitIntruder, eval_time: 4m, exp_alerts: []}

  - name: outside use whose memory is unknown, or is known only now and then
    interval: 1m
    input_series:
      - series: admit_outside_processes{host="node1",uuid="GPU-a",device="3",user="guest"}
        values: 1x62
      - series: admit_outside_use_memory_bytes{host="node1",uuid="GPU-a",device="3",user="guest"}
        values: 2147483648x30 stale
    alert_rule_test:
      - alertname: AdmitOutsideUse
        eval_time: 61m
        exp_alerts:
          - exp_labels: {host: node1, uuid: GPU-a, device: "3", user: guest, severity: info, notify: user}
            exp_annotations:
              summary: guest has used node1 GPU 3 outside admit for over an hour
              description: "The processes count in no queue, quota or report."
              runbook_url: docs/lab/alerts.md#admitoutsideuse

  - name: an hour of outside use, which on a leased device is an intruder's instead
    interval: 1m
    input_series:
      - series: admit_outside_use_memory_bytes{host="node1",uuid="GPU-a",device="3",user="guest"}
        values: 2147483648x62 stale
      - series: admit_outside_use_memory_bytes{host="node1",uuid="GPU-b",device="4",user="guest"}
        values: 2147483648x70
      - series: admit_lease_info{host="node1",uuid="GPU-b",device="4",user="speech",name="eval"}
        values: 1x70
    alert_rule_test:
      - {alertname: AdmitOutsideUse, eval_time: 59m, exp_alerts: []}
      - alertname: AdmitOutsideUse
        eval_time: 61m
        exp_alerts:
          - exp_labels: {host: node1, uuid: GPU-a, device: "3", user: guest, severity: info, notify: user}
            exp_annotations:
              summary: guest has used node1 GPU 3 outside admit for over an hour
              description: "The processes hold 2GiB, and count in no queue, quota or report."
              runbook_url: docs/lab/alerts.md#admitoutsideuse
      - {alertname: AdmitOutsideUse, eval_time: 64m, exp_alerts: []}

  - name: a long wait beside a free device, but not on a full host or at a quota
    interval: 1m
    input_series:
      - series: admit_queue_oldest_since_timestamp_seconds{host="node1",user="vision"}
        values: 0x50
      - series: admit_queue_oldest_since_timestamp_seconds{host="node1",user="speech"}
        values: 0x50
      - series: admit_queue_oldest_since_timestamp_seconds{host="node2",user="robotics"}
        values: 0x50
      - series: admit_device_state{host="node1",uuid="GPU-a",device="3",state="free"}
        values: 1x45 0x4
      - series: admit_device_state{host="node1",uuid="GPU-b",device="4",state="free"}
        values: 0x50
      - series: admit_device_state{host="node2",uuid="GPU-c",device="0",state="free"}
        values: 0x50
      - series: admit_lease_gpus{host="node1",uuid="GPU-b",device="4",user="speech",name="eval"}
        values: 1x50
      - series: admit_lease_preemptible_gpus{host="node1",uuid="GPU-b",device="4",user="speech",name="eval"}
        values: 0x50
      - series: admit_user_quota_gpus{host="node1",user="speech"}
        values: 1x50
    alert_rule_test:
      - {alertname: AdmitLongWait, eval_time: 39m, exp_alerts: []}
      - alertname: AdmitLongWait
        eval_time: 42m
        exp_alerts:
          - exp_labels: {host: node1, user: vision, severity: info, notify: user}
            exp_annotations:
              summary: vision waits on node1 while devices there are free
              description: "The wait has lasted 42m 0s. Free: 3."
              runbook_url: docs/lab/alerts.md#admitlongwait
      - {alertname: AdmitLongWait, eval_time: 47m, exp_alerts: []}

  - name: a kept device is not free, and preemptible work fills no quota
    interval: 1m
    input_series:
      - series: admit_queue_oldest_since_timestamp_seconds{host="node1",user="vision"}
        values: 0x50
      - series: admit_queue_oldest_since_timestamp_seconds{host="node2",user="speech"}
        values: 0x50
      - series: admit_device_state{host="node1",uuid="GPU-a",device="3",state="free"}
        values: 1x50
      - series: admit_device_kept{host="node1",uuid="GPU-a",device="3"}
        values: 1x50
      - series: admit_device_state{host="node2",uuid="GPU-b",device="0",state="free"}
        values: 1x50
      - series: admit_device_kept{host="node2",uuid="GPU-b",device="0"}
        values: 1x50
      - series: admit_device_state{host="node2",uuid="GPU-c",device="1",state="free"}
        values: 1x50
      - series: admit_device_kept{host="node2",uuid="GPU-c",device="1"}
        values: 0x45 1x4
      - series: admit_lease_gpus{host="node2",uuid="GPU-d",device="2",user="speech",name="scan"}
        values: 1x50
      - series: admit_lease_preemptible_gpus{host="node2",uuid="GPU-d",device="2",user="speech",name="scan"}
        values: 1x50
      - series: admit_lease_gpus{host="node3",uuid="GPU-e",device="0",user="speech",name="eval"}
        values: 1x50
      - series: admit_lease_preemptible_gpus{host="node3",uuid="GPU-e",device="0",user="speech",name="eval"}
        values: 0x50
      - series: admit_user_quota_gpus{host="node2",user="speech"}
        values: 2x50
    alert_rule_test:
      - alertname: AdmitLongWait
        eval_time: 42m
        exp_alerts:
          - exp_labels: {host: node2, user: speech, severity: info, notify: user}
            exp_annotations:
              summary: speech waits on node2 while devices there are free
              description: "The wait has lasted 42m 0s. Free: 1."
              runbook_url: docs/lab/alerts.md#admitlongwait
      - {alertname: AdmitLongWait, eval_time: 47m, exp_alerts: []}
    promql_expr_test:
      - expr: sum(user:admit_lease_charged_gpus:sum)
        eval_time: 1m
        exp_samples: [{labels: "{}", value: 1}]

  - name: a wait beside a free device that is booked for later
    interval: 1m
    input_series:
      - series: admit_queue_oldest_since_timestamp_seconds{host="node1",user="vision"}
        values: 0x50
      - series: admit_device_state{host="node1",uuid="GPU-a",device="3",state="free"}
        values: 1x50
      - series: admit_device_booked_timestamp_seconds{host="node1",uuid="GPU-a",device="3"}
        values: 86400x50
    alert_rule_test:
      - {alertname: AdmitLongWait, eval_time: 42m, exp_alerts: []}

  - name: an unhealthy device, with its reason and holder; a drain is no fault
    interval: 1m
    input_series:
      - series: admit_device_state{host="node1",uuid="GPU-a",device="3",state="unhealthy"}
        values: 0 1 1 1 0
      - series: admit_device_reason_info{host="node1",uuid="GPU-a",device="3",state="unhealthy",reason="it needs a reset"}
        values: _ 1 1 1
      - series: admit_lease_info{host="node1",uuid="GPU-a",device="3",user="vision",name="train"}
        values: 1x4
      - series: admit_device_state{host="node1",uuid="GPU-b",device="4",state="drained"}
        values: 1x4
    alert_rule_test:
      - {alertname: AdmitDeviceUnhealthy, eval_time: 2m, exp_alerts: []}
      - alertname: AdmitDeviceUnhealthy
        eval_time: 3m
        exp_alerts:
          - exp_labels: {host: node1, uuid: GPU-a, device: "3", state: unhealthy, severity: critical}
            exp_annotations:
              summary: node1 GPU 3 is unhealthy
              description: "admit does not hand it out: it needs a reset. Held by vision."
              runbook_url: docs/lab/alerts.md#admitdeviceunhealthy
      - {alertname: AdmitDeviceUnhealthy, eval_time: 4m, exp_alerts: []}

  - name: a critical XID, and not a program's own fault
    interval: 1m
    input_series:
      - series: admit_gpu_info{host="node1",uuid="GPU-a",index="3"}
        values: 1x70
      - series: admit_lease_info{host="node1",uuid="GPU-a",device="3",user="vision",name="train"}
        values: 1x70
      - series: admit_gpu_xid_last_timestamp_seconds{host="node1",uuid="GPU-a",xid="79",critical="true"}
        values: _ 60x69
      - series: admit_gpu_xid_last_timestamp_seconds{host="node1",uuid="GPU-a",xid="13",critical="false"}
        values: _ 60x69
    alert_rule_test:
      - {alertname: AdmitCriticalXid, eval_time: 0m, exp_alerts: []}
      - alertname: AdmitCriticalXid
        eval_time: 3m
        exp_alerts:
          - exp_labels: {host: node1, uuid: GPU-a, device: "3", xid: "79", critical: "true", severity: critical}
            exp_annotations:
              summary: node1 GPU 3 reported XID 79
              description: "The driver logged it 2m 0s ago. Held by vision."
              runbook_url: docs/lab/alerts.md#admitcriticalxid
      - {alertname: AdmitCriticalXid, eval_time: 62m, exp_alerts: []}

  - name: a GPU that does not answer, unless another alert has the cause
    interval: 1m
    input_series:
      - series: admit_gpu_up{host="node1",uuid="GPU-a"}
        values: 1 0x6 1
      - series: admit_gpu_up{host="node1",uuid="GPU-b"}
        values: 0x8
      - series: admit_device_state{host="node1",uuid="GPU-b",device="4",state="unhealthy"}
        values: 1x8
      - series: admit_gpu_up{host="node2",uuid="GPU-c"}
        values: 0x8
      - series: admit_source_up{host="node2",source="nvml"}
        values: 0x8
    alert_rule_test:
      - {alertname: AdmitGpuUnresponsive, eval_time: 5m, exp_alerts: []}
      - alertname: AdmitGpuUnresponsive
        eval_time: 7m
        exp_alerts:
          - exp_labels: {host: node1, uuid: GPU-a, device: GPU-a, severity: critical}
            exp_annotations:
              summary: node1 GPU GPU-a does not answer
              description: "The exporter has no fresh reading of it."
              runbook_url: docs/lab/alerts.md#admitgpuunresponsive
      - {alertname: AdmitGpuUnresponsive, eval_time: 8m, exp_alerts: []}

  - name: Redis is down only when every host says so
    interval: 1m
    input_series:
      - series: admit_source_up{host="node1",source="redis"}
        values: 1 0x3 0x3 1
      - series: admit_source_up{host="node2",source="redis"}
        values: 1 1x3 0x3 1
    alert_rule_test:
      - {alertname: AdmitRedisDown, eval_time: 4m, exp_alerts: []}
      - alertname: AdmitRedisDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No host can reach Redis
              description: "Running jobs go on. Sweeps wait, and quotas and the fleet view are out."
              runbook_url: docs/lab/alerts.md#admitredisdown
      - {alertname: AdmitRedisDown, eval_time: 9m, exp_alerts: []}

  - name: one host is cut off only while another is not
    interval: 1m
    input_series:
      - series: admit_source_up{host="node1",source="redis"}
        values: 1 0x3 0x3 1
      - series: admit_source_up{host="node2",source="redis"}
        values: 1 1x3 0x3 1
    alert_rule_test:
      - {alertname: AdmitRedisUnreachable, eval_time: 2m, exp_alerts: []}
      - alertname: AdmitRedisUnreachable
        eval_time: 4m
        exp_alerts:
          - exp_labels: {host: node1, source: redis, severity: warning}
            exp_annotations:
              summary: node1 can't reach Redis
              description: "Other hosts can, so look at this one's network and redis_url."
              runbook_url: docs/lab/alerts.md#admitredisunreachable
      - {alertname: AdmitRedisUnreachable, eval_time: 7m, exp_alerts: []}

  - name: the driver can't be read
    interval: 1m
    input_series:
      - series: admit_source_up{host="node1",source="nvml"}
        values: 1 0x6 1
      - series: admit_source_up{host="node1",source="redis"}
        values: 0x8
    alert_rule_test:
      - {alertname: AdmitSourceDown, eval_time: 5m, exp_alerts: []}
      - alertname: AdmitSourceDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {host: node1, source: nvml, severity: critical}
            exp_annotations:
              summary: The exporter on node1 can't read nvml
              description: "Its metrics are missing, and new jobs there may fail for the same reason."
              runbook_url: docs/lab/alerts.md#admitsourcedown
      - {alertname: AdmitSourceDown, eval_time: 8m, exp_alerts: []}

  - name: an exporter is down, and other jobs are not ours
    interval: 1m
    input_series:
      - series: up{job="admit",instance="node1:19400"}
        values: 1 0 0 0 1
      - series: up{job="node",instance="node1:9100"}
        values: 0x4
    alert_rule_test:
      - {alertname: AdmitExporterDown, eval_time: 2m, exp_alerts: []}
      - alertname: AdmitExporterDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {host: node1, job: admit, instance: "node1:19400", severity: warning}
            exp_annotations:
              summary: The exporter on node1 does not answer
              description: "Prometheus can't scrape node1:19400, so no other alert covers that host."
              runbook_url: docs/lab/alerts.md#admitexporterdown
      - {alertname: AdmitExporterDown, eval_time: 4m, exp_alerts: []}

  - name: a silent runner fires, and one that is soon restarted does not
    interval: 1m
    input_series:
      - series: admit_runner_silent{host="node1",user="vision"}
        values: 0 1 1 1 0
      - series: admit_runner_silence_seconds{host="node1",user="vision"}
        values: 0 30 90 150 0
      - series: admit_submitted_jobs{host="node1",user="vision",state="queued"}
        values: 99x4
      - series: admit_submitted_jobs{host="node1",user="vision",state="running"}
        values: 2x4
      - series: admit_runner_silent{host="node2",user="vision"}
        values: 0 1 1 0 0
      - series: admit_runner_silence_seconds{host="node2",user="vision"}
        values: 0 30 90 0 0
      - series: admit_submitted_jobs{host="node2",user="vision",state="queued"}
        values: 7x4
      - series: admit_runner_silent{host="node1",user="speech"}
        values: 0 1 1 1 stale
      - series: admit_runner_silence_seconds{host="node1",user="speech"}
        values: 0 10 70 130 stale
      - series: admit_submitted_jobs{host="node1",user="speech",state="queued"}
        values: 0x3 stale
    alert_rule_test:
      - {alertname: AdmitRunnerSilent, eval_time: 2m, exp_alerts: []}
      - alertname: AdmitRunnerSilent
        eval_time: 3m
        exp_alerts:
          - exp_labels: {host: node1, user: vision, severity: warning, notify: user}
            exp_annotations:
              summary: vision's submitted jobs on node1 have no runner
              description: "It was last heard from 2m 30s ago. Queued jobs that can't start there: 99. To restart it, vision runs `admit jobs` on that host."
              runbook_url: docs/lab/alerts.md#admitrunnersilent
          - exp_labels: {host: node1, user: speech, severity: warning, notify: user}
            exp_annotations:
              summary: speech's submitted jobs on node1 have no runner
              description: "It was last heard from 2m 10s ago. To restart it, speech runs `admit jobs` on that host."
              runbook_url: docs/lab/alerts.md#admitrunnersilent
      - {alertname: AdmitRunnerSilent, eval_time: 4m, exp_alerts: []}

  - name: a host is gone, and one that only moved is not
    interval: 1m
    input_series:
      - series: admit_exporter_build_info{host="node1",instance="node1:19400"}
        values: 1 stale _x18 1
      - series: admit_exporter_build_info{host="node2",instance="old:19400"}
        values: 1 stale
      - series: admit_exporter_build_info{host="node2",instance="new:19400"}
        values: _ 1x20
    alert_rule_test:
      - {alertname: AdmitHostGone, eval_time: 15m, exp_alerts: []}
      - alertname: AdmitHostGone
        eval_time: 17m
        exp_alerts:
          - exp_labels: {host: node1, instance: "node1:19400", severity: critical}
            exp_annotations:
              summary: node1 is gone
              description: "It has reported nothing since 1970-01-01 00:00 UTC. If the machine is down, so are its jobs. If it has been retired, run `admit forget node1`."
              runbook_url: docs/lab/alerts.md#admithostgone
      - {alertname: AdmitHostGone, eval_time: 20m, exp_alerts: []}

  - name: pool-wide figures count once, and a GPU in MIG mode is not a device
    interval: 1m
    input_series:
      - series: admit_sweep_trials{host="node1",user="vision",sweep="lr",state="done"}
        values: "7"
      - series: admit_sweep_trials{host="node2",user="vision",sweep="lr",state="done"}
        values: "6"
      - series: admit_sweep_trials{host="node1",user="vision",sweep="lr",state="pending"}
        values: "3"
      - series: admit_sweep_trials{host="node2",user="vision",sweep="lr",state="pending"}
        values: "4"
      - series: admit_user_recent_use_gpu_seconds{host="node1",user="vision"}
        values: "7200"
      - series: admit_user_recent_use_gpu_seconds{host="node2",user="vision"}
        values: "7190"
      - series: admit_user_weight{host="node1",user="vision"}
        values: "2"
      - series: admit_user_weight{host="node2",user="vision"}
        values: "2"
      - series: admit_gpu_memory_used_bytes{host="node1",uuid="GPU-a"}
        values: "900"
      - series: admit_mig_memory_used_bytes{host="node1",uuid="MIG-a"}
        values: "500"
      - series: admit_device_state{host="node1",uuid="MIG-a",device="3:1",state="free"}
        values: "1"
      - series: admit_device_state{host="node1",uuid="MIG-a",device="3:1",state="leased"}
        values: "0"
    promql_expr_test:
      - expr: sum(sweep:admit_sweep_trials:max)
        eval_time: 0m
        exp_samples: [{labels: "{}", value: 10}]
      - expr: user:admit_user_recent_use_gpu_seconds:max / user:admit_user_weight:max
        eval_time: 0m
        exp_samples: [{labels: '{user="vision"}', value: 3600}]
      - expr: sum by (device) (device:admit_memory_used_bytes:max)
        eval_time: 0m
        exp_samples: [{labels: '{device="3:1"}', value: 500}]

  # ALERTS_FOR_STATE is when an alert's `for` began. Minute 41's scrape fails, and so do all from minute 46.
  - name: a failed scrape ends no alert and restarts no clock, but a silent host's alerts do end
    interval: 1m
    input_series:
      - series: admit_exporter_build_info{host="node1"}
        values: 1x40 stale 1x3 stale
      - series: admit_lease_stale{host="node1",uuid="GPU-a",device="3",user="vision",name="train",reason="silent"}
        values: 1x40 stale 1x3 stale
      - series: admit_lease_stale{host="node1",uuid="GPU-a",device="3",user="vision",name="train",reason="orphaned"}
        values: 1x40 stale 1x3 stale
      - series: admit_lease_stale{host="node1",uuid="GPU-a",device="3",user="vision",name="train",reason="idle"}
        values: 1x40 stale 1x3 stale
      - series: admit_lease_info{host="node1",uuid="GPU-a",device="3",user="vision",name="train"}
        values: 1x40 stale 1x3 stale
      - series: admit_lease_over_share{host="node1",uuid="GPU-a",device="3",user="vision",name="train"}
        values: 1x40 stale 1x3 stale
      - series: admit_lease_intruders{host="node1",uuid="GPU-a",device="3",user="vision",name="train"}
        values: 1x40 stale 1x3 stale
      - series: admit_lease_lost_timestamp_seconds{host="node1",uuid="GPU-a",device="3",user="speech",reason="died"}
        values: 2400x40 stale 2400x3 stale
      - series: admit_outside_processes{host="node1",uuid="GPU-a",device="3",user="guest"}
        values: 1x40 stale 1x3 stale
      - series: admit_outside_processes{host="node1",uuid="GPU-b",device="4",user="guest"}
        values: 1x40 stale 1x3 stale
      - series: admit_queue_oldest_since_timestamp_seconds{host="node1",user="speech"}
        values: 0x40 stale 0x3 stale
      - series: admit_device_state{host="node1",uuid="GPU-c",device="5",state="free"}
        values: 1x40 stale 1x3 stale
      - series: admit_runner_silent{host="node1",user="vision"}
        values: 1x40 stale 1x3 stale
      - series: admit_runner_silence_seconds{host="node1",user="vision"}
        values: 600x40 stale 600x3 stale
      - series: admit_device_state{host="node1",uuid="GPU-a",device="3",state="unhealthy"}
        values: 1x40 stale 1x3 stale
      - series: admit_gpu_info{host="node1",uuid="GPU-a",index="3"}
        values: 1x40 stale 1x3 stale
      - series: admit_gpu_xid_last_timestamp_seconds{host="node1",uuid="GPU-a",xid="79",critical="true"}
        values: 0x40 stale 0x3 stale
      - series: admit_gpu_info{host="node1",uuid="GPU-d",index="6"}
        values: 1x40 stale 1x3 stale
      - series: admit_gpu_up{host="node1",uuid="GPU-d"}
        values: 0x40 stale 0x3 stale
      - series: admit_source_up{host="node1",source="redis"}
        values: 0x40 stale 0x3 stale
      - series: admit_source_up{host="node1",source="claims"}
        values: 0x40 stale 0x3 stale
      - series: admit_lease_stale{host="node1",uuid="GPU-e",device="7",user="vision",name="just-ended",reason="idle"}
        values: 1x39 stale
    promql_expr_test:
      - {expr: count(ALERTS_FOR_STATE), eval_time: 40m, exp_samples: [{labels: "{}", value: 14}]}
      - {expr: 'count(ALERTS_FOR_STATE{alertname!="AdmitHostGone"})', eval_time: 41m, exp_samples: [{labels: "{}", value: 14}]}
      - expr: ALERTS_FOR_STATE > 0
        eval_time: 43m
        exp_samples:
          - {labels: 'ALERTS_FOR_STATE{alertname="AdmitLongWait",host="node1",user="speech",severity="info",notify="user"}', value: 1830}
      - {expr: count(ALERTS_FOR_STATE), eval_time: 43m, exp_samples: [{labels: "{}", value: 14}]}
      - {expr: count by (alertname) (ALERTS), eval_time: 48m, exp_samples: [{labels: '{alertname="AdmitHostGone"}', value: 1}]}

  # Nothing marks the old series as ended, as when Prometheus has restarted too.
  - name: a card whose index changed goes by its new one, and counts once
    interval: 1m
    input_series:
      - {series: 'admit_gpu_info{host="node1",uuid="GPU-a",index="3",name="H100"}', values: "1"}
      - {series: 'admit_gpu_info{host="node1",uuid="GPU-a",index="2",name="H100"}', values: _ _ 1 1}
      - {series: 'gpu:admit_gpu_info:device{host="node1",uuid="GPU-a",device="7"}', values: "1"}
      - {series: 'device:admit_device_info:device{host="node1",uuid="GPU-a",device="7"}', values: "1"}
      - {series: 'admit_device_state{host="node1",uuid="GPU-a",device="3",state="leased"}', values: "1"}
      - {series: 'admit_device_state{host="node1",uuid="GPU-a",device="2",state="leased"}', values: _ _ 1 1}
      - {series: 'admit_lease_gpus{host="node1",uuid="GPU-a",device="3",user="vision",name="train"}', values: "1"}
      - {series: 'admit_lease_preemptible_gpus{host="node1",uuid="GPU-a",device="3",user="vision",name="train"}', values: "0"}
      - {series: 'admit_lease_gpus{host="node1",uuid="GPU-a",device="2",user="vision",name="train"}', values: _ _ 1 1}
      - {series: 'admit_lease_preemptible_gpus{host="node1",uuid="GPU-a",device="2",user="vision",name="train"}', values: _ _ 0 0}
      - {series: 'admit_lease_stale{host="node1",uuid="GPU-a",device="3",user="vision",name="train",reason="idle"}', values: "1"}
      - {series: 'admit_lease_stale{host="node1",uuid="GPU-a",device="2",user="vision",name="train",reason="idle"}', values: _ _ 1 1}
      - {series: 'admit_gpu_memory_used_bytes{host="node1",uuid="GPU-a"}', values: 900x3}
      - {series: 'admit_gpu_memory_total_bytes{host="node1",uuid="GPU-a"}', values: 1000x3}
      - {series: 'admit_gpu_utilization_ratio{host="node1",uuid="GPU-a"}', values: 1x3}
      - {series: 'admit_gpu_xid_last_timestamp_seconds{host="node1",uuid="GPU-a",xid="79",critical="true"}', values: 0x3}
    promql_expr_test:
      - expr: count by (alertname, device) (ALERTS)
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="AdmitCriticalXid",device="2"}', value: 1}
          - {labels: '{alertname="AdmitLeaseIdle",device="2"}', value: 1}
      - expr: count by (device) ({__name__=~"device:.*:(max|model)"})
        eval_time: 3m
        exp_samples: [{labels: '{device="2"}', value: 4}]
      - expr: user:admit_lease_gpus:sum + user:admit_lease_charged_gpus:sum
        eval_time: 3m
        exp_samples: [{labels: '{user="vision"}', value: 2}]

  - name: an XID is told of when its card has left the driver's list
    interval: 1m
    input_series:
      - {series: 'admit_gpu_xid_last_timestamp_seconds{host="node1",uuid="GPU-a",xid="79",critical="true"}', values: 0 0}
    promql_expr_test:
      - expr: count by (alertname, device) (ALERTS)
        eval_time: 1m
        exp_samples: [{labels: '{alertname="AdmitCriticalXid",device="GPU-a"}', value: 1}]

  - name: an exporter that is scraped twice counts once, and alerts keep a target's own labels
    interval: 1m
    input_series:
      - {series: 'admit_lease_gpus{instance="a:1",host="node1",uuid="GPU-a",user="vision",name="train"}', values: "1"}
      - {series: 'admit_lease_preemptible_gpus{instance="a:1",host="node1",uuid="GPU-a",user="vision",name="train"}', values: "0"}
      - {series: 'admit_lease_gpus{instance="b:1",host="node1",uuid="GPU-a",user="vision",name="train"}', values: "1"}
      - {series: 'admit_lease_preemptible_gpus{instance="b:1",host="node1",uuid="GPU-a",user="vision",name="train"}', values: "0"}
      - {series: 'admit_lease_stale{instance="a:1",rack="r1",host="node1",user="vision",reason="idle"}', values: "1"}
      - {series: 'admit_lease_stale{instance="b:1",rack="r1",host="node1",user="vision",reason="idle"}', values: "1"}
      - {series: 'admit_sweep_trials{instance="a:1",host="node1",user="vision",sweep="lr",state="done"}', values: "6"}
      - {series: 'admit_sweep_trials{instance="a:1",host="node1",user="vision",sweep="lr",state="pending"}', values: "4"}
      - {series: 'admit_sweep_trials{instance="b:1",host="node1",user="vision",sweep="lr",state="done"}', values: "7"}
      - {series: 'admit_sweep_trials{instance="b:1",host="node1",user="vision",sweep="lr",state="pending"}', values: "3"}
    promql_expr_test:
      - {expr: sum(user:admit_lease_gpus:sum), eval_time: 0m, exp_samples: [{labels: "{}", value: 1}]}
      - {expr: sum(user:admit_lease_charged_gpus:sum), eval_time: 0m, exp_samples: [{labels: "{}", value: 1}]}
      - {expr: sum(sweep:admit_sweep_trials:max), eval_time: 0m, exp_samples: [{labels: "{}", value: 10}]}
      - {expr: count by (rack) (ALERTS), eval_time: 0m, exp_samples: [{labels: '{rack="r1"}', value: 1}]}

  # node1 has had two addresses, and one is still a target. node2 was forgotten, came back and went again.
  # node3 was renamed gpu3, which then went.
  - name: a forgotten host's alerts end for good, though word of it lasts only a minute
    interval: 1m
    input_series:
      - {series: 'admit_exporter_build_info{host="node1",instance="old:19400"}', values: 1 stale}
      - {series: 'admit_exporter_build_info{host="node1",instance="node1:19400"}', values: _ 1 stale}
      - {series: 'up{job="admit",instance="node1:19400"}', values: 1 1 0x40}
      - {series: 'admit_host_forgotten_timestamp_seconds{host="node4",forgotten="node1"}', values: _x20 1200 stale}
      - {series: 'admit_exporter_build_info{host="node2",instance="node2:19400"}', values: _ 1 stale}
      - {series: 'admit_host_forgotten_timestamp_seconds{host="node4",forgotten="node2"}', values: 30x40}
      - {series: 'admit_exporter_build_info{host="node3",instance="node3:19400"}', values: 1 stale}
      - {series: 'admit_exporter_build_info{host="gpu3",instance="node3:19400"}', values: _ 1x30 stale}
      - {series: 'up{job="admit",instance="node3:19400"}', values: 1x31 0x10}
      - {series: 'admit_host_forgotten_timestamp_seconds{host="node4",forgotten="node3"}', values: _x20 1200 stale}
    promql_expr_test:
      - expr: count by (alertname, host) (ALERTS{alertstate="firing"})
        eval_time: 19m
        exp_samples:
          - {labels: '{alertname="AdmitHostGone",host="node1"}', value: 1}
          - {labels: '{alertname="AdmitExporterDown",host="node1"}', value: 1}
          - {labels: '{alertname="AdmitHostGone",host="node2"}', value: 1}
          - {labels: '{alertname="AdmitHostGone",host="node3"}', value: 1}
      - expr: count by (alertname, host) (ALERTS)
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="AdmitHostGone",host="node2"}', value: 1}
          - {labels: '{alertname="AdmitHostGone",host="gpu3"}', value: 1}
          - {labels: '{alertname="AdmitExporterDown",host="node3"}', value: 1}
      - expr: max by (host) (host:admit_last_seen_timestamp_seconds:max)
        eval_time: 40m
        exp_samples: [{labels: '{host="node2"}', value: 60}, {labels: '{host="gpu3"}', value: 1860}]
