# promtool test rules drmon-alerts.test.yml
#
# Each job, host or reservation is a case, named for how it differs from the one that fires.
# An alert is expected from those called "fires" and from no other, and from none too early.

rule_files: [drmon-alerts.yml]
evaluation_interval: 1m

tests:
  - name: DrmonDaemonDown
    interval: 1m
    input_series:
      - {series: 'up{job="drmon",instance="fires"}', values: 0x40}
      - {series: 'up{job="drmon",instance="fine"}', values: 1x40}
      - {series: 'up{job="node",instance="not-drmon"}', values: 0x40}
    alert_rule_test:
      - {alertname: DrmonDaemonDown, eval_time: 4m}
      - alertname: DrmonDaemonDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: drmon, instance: fires, severity: critical}
            exp_annotations:
              summary: Prometheus cannot scrape drmon at fires, so no other alert can fire.
              action: Read `journalctl -u drmon-daemon`, and the scrape error on Prometheus's Targets page.

  - name: DrmonBrokerUnreachable
    interval: 1m
    input_series:
      - {series: 'drmon_broker_connected{cluster="fires"}', values: 0x40}
      - {series: 'drmon_broker_connected{cluster="fine"}', values: 1x40}
      - {series: 'drmon_broker_connected{cluster="unknown"}', values: 0x3 stale}
    alert_rule_test:
      - {alertname: DrmonBrokerUnreachable, eval_time: 4m}
      - alertname: DrmonBrokerUnreachable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {cluster: fires, severity: critical}
            exp_annotations:
              summary: The daemon has no connection to the broker, so it hears no agent.
              action: Run `drmon doctor` on the daemon's machine, and read the broker's log.

  - name: DrmonHostSilent
    interval: 1m
    input_series:
      - {series: 'drmon_broker_connected', values: 1x40}
      - {series: 'drmon_broker_connected{cluster="no-broker"}', values: 0x40}
      - {series: 'drmon_machine_agent_up{machine="fires"}', values: 0x40}
      - {series: 'drmon_machine_last_report_timestamp_seconds{machine="fires"}', values: 1x40}
      - {series: 'drmon_machine_agent_up{machine="fine"}', values: 1x40}
      - {series: 'drmon_machine_last_report_timestamp_seconds{machine="fine"}', values: 1x40}
      - {series: 'drmon_machine_agent_up{machine="never-heard"}', values: 0x40}
      - {series: 'drmon_machine_agent_up{machine="powered-down"}', values: 0x40}
      - {series: 'drmon_machine_last_report_timestamp_seconds{machine="powered-down"}', values: 1x40}
      - {series: 'drmon_machine_powered_down{machine="powered-down"}', values: 1x40}
      - {series: 'drmon_machine_agent_up{machine="unknown"}', values: 0x3 stale}
      - {series: 'drmon_machine_last_report_timestamp_seconds{machine="unknown"}', values: 1x40}
      - {series: 'drmon_machine_agent_up{cluster="no-broker",machine="unheard"}', values: 0x40}
      - {series: 'drmon_machine_last_report_timestamp_seconds{cluster="no-broker",machine="unheard"}', values: 1x40}
    alert_rule_test:
      - {alertname: DrmonHostSilent, eval_time: 4m}
      - alertname: DrmonHostSilent
        eval_time: 5m
        exp_alerts:
          - exp_labels: {machine: fires, severity: warning}
            exp_annotations:
              summary: The agent on fires has stopped reporting.
              action: Check that the host is up and run `drmon doctor` there, or `drmon retire` it if it is gone for good.

  - name: DrmonJobsUnmeasured
    interval: 1m
    input_series:
      - {series: 'drmon_machine_unmeasured_jobs{machine="fires"}', values: 2x40}
      - {series: 'drmon_machine_unmeasured_jobs{machine="fires-short-jobs"}', values: 1 stale _x4 1 stale _x4 1 stale _x4 1}
      - {series: 'drmon_machine_unmeasured_jobs{machine="slow-prolog"}', values: 1x2 stale}
    alert_rule_test:
      - {alertname: DrmonJobsUnmeasured, eval_time: 14m}
      - alertname: DrmonJobsUnmeasured
        eval_time: 15m
        exp_alerts:
          - exp_labels: {machine: fires, severity: warning}
            exp_annotations:
              summary: The agent on fires cannot measure 2 of its jobs, so the scheduler's figures stand in.
              action: &jobsUnmeasured Run `drmon doctor host` there and read the agent's log. After an upgrade of the batch system, upgrade drmon.
          - exp_labels: {machine: fires-short-jobs, severity: warning}
            exp_annotations:
              summary: The agent on fires-short-jobs cannot measure 1 of its jobs, so the scheduler's figures stand in.
              action: *jobsUnmeasured

  - name: DrmonHostFailsJobs
    interval: 1m
    input_series:
      - {series: 'drmon_machine_suspect_failures{machine="fires"}', values: 5+10x10}
      - {series: 'drmon_machine_available{machine="fires"}', values: 1x10}
      - {series: 'drmon_machine_suspect_failures{machine="drained"}', values: 5x10}
      - {series: 'drmon_machine_available{machine="drained"}', values: 1 1 0x8}
      - {series: 'drmon_machine_suspect_failures{machine="withdrawn"}', values: 5x2 stale}
      - {series: 'drmon_machine_available{machine="fine"}', values: 1x10}
    alert_rule_test:
      - {alertname: DrmonHostFailsJobs, eval_time: 2m}
      - alertname: DrmonHostFailsJobs
        eval_time: 3m
        exp_alerts:
          - exp_labels: {machine: fires, severity: critical}
            exp_annotations:
              summary: fires seems to make jobs fail, 35 so far, and still takes new ones.
              action: Drain it, read the evidence with `drmon machines` and `drmon why`, and check its disks, mounts and logs.

  - name: DrmonSchedulerStale
    interval: 1m
    input_series:
      - {series: 'drmon_broker_connected', values: 1x40}
      - {series: 'drmon_broker_connected{cluster="no-broker"}', values: 0x40}
      - {series: 'drmon_scheduler_stale{scheduler="fires"}', values: 1x40}
      - {series: 'drmon_scheduler_stale{scheduler="fine"}', values: 0x40}
      - {series: 'drmon_scheduler_stale{scheduler="unknown"}', values: 1x3 stale}
      - {series: 'drmon_scheduler_stale{cluster="no-broker",scheduler="unheard"}', values: 1x40}
    alert_rule_test:
      - {alertname: DrmonSchedulerStale, eval_time: 4m}
      - alertname: DrmonSchedulerStale
        eval_time: 5m
        exp_alerts:
          - exp_labels: {scheduler: fires, severity: critical}
            exp_annotations:
              summary: Job states from fires are out of date.
              action: Check that the scheduler answers its own commands, and read the scheduler agent's log.

  - name: DrmonOutboxBacklog
    interval: 1m
    input_series:
      - {series: 'drmon_outbox_records{kind="host",agent="fires-large"}', values: 900x40}
      - {series: 'drmon_outbox_records{kind="host",agent="fires-growing"}', values: 1+2x40}
      - {series: 'drmon_outbox_records{kind="host",agent="busy"}', values: 3x40}
      - {series: 'drmon_outbox_records{kind="host",agent="moving"}', values: 0 8 6 14 12 20 18 26 24 32 30 38 36 44 42 50 48 56 54 62 60 68}
      - {series: 'drmon_outbox_records{kind="host",agent="drained"}', values: 900x17 0x9}
      - {series: 'drmon_outbox_records{kind="host",agent="unknown"}', values: 900+1x18 stale}
    alert_rule_test:
      - {alertname: DrmonOutboxBacklog, eval_time: 14m}
      - alertname: DrmonOutboxBacklog
        eval_time: 20m
        exp_alerts:
          - exp_labels: {kind: host, agent: fires-large, severity: warning}
            exp_annotations:
              summary: 900 records wait in the outbox of the host agent fires-large.
              action: &outboxBacklog Run `drmon doctor` where the agent runs, and check the broker's ACL and the daemon's disk.
          - exp_labels: {kind: host, agent: fires-growing, severity: warning}
            exp_annotations:
              summary: 41 records wait in the outbox of the host agent fires-growing.
              action: *outboxBacklog

  - name: DrmonReportsRefused
    interval: 1m
    input_series:
      - {series: 'drmon_messages_dropped_total{cluster="fires-once",reason="standby"}', values: 0 1x40}
      - {series: 'drmon_records_lost_total{cluster="fires",reason="foreign"}', values: 0+1x40}
      - {series: 'drmon_messages_dropped_total{cluster="long-ago",reason="replaced"}', values: 7x40}
      - {series: 'drmon_messages_dropped_total{cluster="busy",reason="overload"}', values: 0+1x40}
    alert_rule_test:
      - {alertname: DrmonReportsRefused, eval_time: 5m}
      - alertname: DrmonReportsRefused
        eval_time: 10m
        exp_alerts:
          - exp_labels: {cluster: fires-once, reason: standby, severity: warning}
            exp_annotations:
              summary: The daemon has refused reports that were not their sender's to give (standby).
              action: &reportsRefused Read the daemon's log, which names the sender. Stop a second agent, or give a host the scheduler's name for it with `--name`.
          - exp_labels: {cluster: fires, reason: foreign, severity: warning}
            exp_annotations:
              summary: The daemon has refused reports that were not their sender's to give (foreign).
              action: *reportsRefused

  - name: DrmonJobNearTimeLimit
    interval: 1m
    input_series:
      - {series: 'drmon_job_info{job_id="fires",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="fires",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_wallclock_remaining_seconds{job_id="fires"}', values: 600x40}
      - {series: 'drmon_job_wallclock_seconds{job_id="fires"}', values: 9000x40}
      - {series: 'drmon_job_info{job_id="short",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="short",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_wallclock_remaining_seconds{job_id="short"}', values: 600x40}
      - {series: 'drmon_job_wallclock_seconds{job_id="short"}', values: 600x40}
      - {series: 'drmon_job_info{job_id="hours-left",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="hours-left",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_wallclock_remaining_seconds{job_id="hours-left"}', values: 7200x40}
      - {series: 'drmon_job_wallclock_seconds{job_id="hours-left"}', values: 900000x40}
      - {series: 'drmon_job_info{job_id="unknown",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="unknown",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_wallclock_seconds{job_id="unknown"}', values: 9000x40}
      - {series: 'drmon_job_info{job_id="stale",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="stale",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_wallclock_remaining_seconds{job_id="stale"}', values: 600x40}
      - {series: 'drmon_job_wallclock_seconds{job_id="stale"}', values: 9000x40}
      - {series: 'drmon_job_stale{job_id="stale"}', values: 1x40}
      - {series: 'drmon_job_info{job_id="partial",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="partial",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_wallclock_remaining_seconds{job_id="partial"}', values: 600x40}
      - {series: 'drmon_job_wallclock_seconds{job_id="partial"}', values: 9000x40}
      - {series: 'drmon_job_partial{job_id="partial"}', values: 1x40}
      - {series: 'drmon_job_info{job_id="suspended",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_wallclock_remaining_seconds{job_id="suspended"}', values: 600x40}
      - {series: 'drmon_job_wallclock_seconds{job_id="suspended"}', values: 9000x40}
      - {series: 'drmon_job_state{job_id="suspended",state="SUSPENDED"}', values: 1x40}
      - {series: 'drmon_job_info{cluster="other",job_id="fires",owner="bob"}', values: 1x40}
      - {series: 'drmon_job_stale{cluster="other",job_id="fires"}', values: 1x40}
      - {series: 'drmon_job_state{cluster="other",job_id="suspended",state="RUNNING"}', values: 1x40}
    alert_rule_test:
      - {alertname: DrmonJobNearTimeLimit, eval_time: 0m}
      - alertname: DrmonJobNearTimeLimit
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job_id: fires, owner: alice, queue: q, severity: info}
            exp_annotations:
              summary: Job fires reaches its time limit in 10m 0s.
              action: Have it write a checkpoint, or extend the limit if the scheduler allows that for a running job.

  - name: DrmonJobNearMemoryLimit
    interval: 1m
    input_series:
      - {series: 'drmon_job_info{job_id="fires",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="fires",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_memory_bytes{job_id="fires"}', values: 95x40}
      - {series: 'drmon_job_memory_limit_bytes{job_id="fires"}', values: 100x40}
      - {series: 'drmon_job_info{job_id="fires-virtual",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="fires-virtual",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_memory_bytes{job_id="fires-virtual"}', values: 95x40}
      - {series: 'drmon_job_virtual_memory_bytes{job_id="fires-virtual"}', values: 98x40}
      - {series: 'drmon_job_virtual_memory_limit_bytes{job_id="fires-virtual"}', values: 100x40}
      - {series: 'drmon_job_info{job_id="fine",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="fine",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_memory_bytes{job_id="fine"}', values: 89x40}
      - {series: 'drmon_job_memory_limit_bytes{job_id="fine"}', values: 100x40}
      - {series: 'drmon_job_info{job_id="no-limit",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="no-limit",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_memory_bytes{job_id="no-limit"}', values: 95x40}
      - {series: 'drmon_job_info{job_id="zero-limit",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="zero-limit",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_memory_bytes{job_id="zero-limit"}', values: 95x40}
      - {series: 'drmon_job_memory_limit_bytes{job_id="zero-limit"}', values: 0x40}
      - {series: 'drmon_job_info{job_id="unknown",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="unknown",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_memory_limit_bytes{job_id="unknown"}', values: 100x40}
      - {series: 'drmon_job_info{job_id="stale",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="stale",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_memory_bytes{job_id="stale"}', values: 95x40}
      - {series: 'drmon_job_memory_limit_bytes{job_id="stale"}', values: 100x40}
      - {series: 'drmon_job_stale{job_id="stale"}', values: 1x40}
      - {series: 'drmon_job_info{job_id="partial",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="partial",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_memory_bytes{job_id="partial"}', values: 95x40}
      - {series: 'drmon_job_memory_limit_bytes{job_id="partial"}', values: 100x40}
      - {series: 'drmon_job_partial{job_id="partial"}', values: 1x40}
      - {series: 'drmon_job_info{job_id="suspended",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_memory_bytes{job_id="suspended"}', values: 95x40}
      - {series: 'drmon_job_memory_limit_bytes{job_id="suspended"}', values: 100x40}
      - {series: 'drmon_job_state{job_id="suspended",state="SUSPENDED"}', values: 1x40}
      - {series: 'drmon_job_info{cluster="other",job_id="fires",owner="bob"}', values: 1x40}
      - {series: 'drmon_job_stale{cluster="other",job_id="fires"}', values: 1x40}
      - {series: 'drmon_job_state{cluster="other",job_id="suspended",state="RUNNING"}', values: 1x40}
    alert_rule_test:
      - {alertname: DrmonJobNearMemoryLimit, eval_time: 4m}
      - alertname: DrmonJobNearMemoryLimit
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job_id: fires, owner: alice, queue: q, severity: info}
            exp_annotations:
              summary: Job fires holds 95% of its memory limit.
              action: &jobNearMemoryLimit If its memory is still growing, have it write a checkpoint, and submit it with a higher limit.
          - exp_labels: {job_id: fires-virtual, owner: alice, queue: q, severity: info}
            exp_annotations:
              summary: Job fires-virtual holds 98% of its memory limit.
              action: *jobNearMemoryLimit

  - name: DrmonJobIdleCpus
    interval: 1m
    input_series:
      - {series: 'drmon_job_info{job_id="fires",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="fires",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_cpu_seconds_total{job_id="fires"}', values: 100+6x40}
      - {series: 'drmon_job_slots{job_id="fires"}', values: 4x40}
      - {series: 'drmon_job_floor{job_id="fires",figure="peakMemory"}', values: 1x40}
      - {series: 'drmon_job_info{job_id="floor",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="floor",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_cpu_seconds_total{job_id="floor"}', values: 100+6x40}
      - {series: 'drmon_job_slots{job_id="floor"}', values: 4x40}
      - {series: 'drmon_job_floor{job_id="floor",figure="cpuTime"}', values: 1x40}
      - {series: 'drmon_job_info{job_id="spare-slots",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="spare-slots",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_cpu_seconds_total{job_id="spare-slots"}', values: 100+9x40}
      - {series: 'drmon_job_slots{job_id="spare-slots"}', values: 4x40}
      - {series: 'drmon_job_spare_slots{job_id="spare-slots"}', values: 2x40}
      - {series: 'drmon_job_info{job_id="fine",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="fine",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_cpu_seconds_total{job_id="fine"}', values: 100+15x40}
      - {series: 'drmon_job_slots{job_id="fine"}', values: 4x40}
      - {series: 'drmon_job_info{job_id="unknown",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="unknown",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_slots{job_id="unknown"}', values: 4x40}
      - {series: 'drmon_job_info{job_id="no-longer-known",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="no-longer-known",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_cpu_seconds_total{job_id="no-longer-known"}', values: 100+6x34 stale}
      - {series: 'drmon_job_slots{job_id="no-longer-known"}', values: 4x40}
      - {series: 'drmon_job_info{job_id="unknown-slots",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="unknown-slots",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_cpu_seconds_total{job_id="unknown-slots"}', values: 100+6x40}
      - {series: 'drmon_job_info{job_id="stale",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="stale",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_cpu_seconds_total{job_id="stale"}', values: 100+6x40}
      - {series: 'drmon_job_slots{job_id="stale"}', values: 4x40}
      - {series: 'drmon_job_stale{job_id="stale"}', values: 1x40}
      - {series: 'drmon_job_info{job_id="partial",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="partial",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_cpu_seconds_total{job_id="partial"}', values: 100+6x40}
      - {series: 'drmon_job_slots{job_id="partial"}', values: 4x40}
      - {series: 'drmon_job_partial{job_id="partial"}', values: 1x40}
      - {series: 'drmon_job_info{job_id="suspended",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_cpu_seconds_total{job_id="suspended"}', values: 100+6x40}
      - {series: 'drmon_job_slots{job_id="suspended"}', values: 4x40}
      - {series: 'drmon_job_state{job_id="suspended",state="SUSPENDED"}', values: 1x40}
      - {series: 'drmon_job_info{cluster="other",job_id="fires",owner="bob"}', values: 1x40}
      - {series: 'drmon_job_stale{cluster="other",job_id="fires"}', values: 1x40}
      - {series: 'drmon_job_state{cluster="other",job_id="suspended",state="RUNNING"}', values: 1x40}
    alert_rule_test:
      - {alertname: DrmonJobIdleCpus, eval_time: 30m}
      - alertname: DrmonJobIdleCpus
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job_id: fires, owner: alice, queue: q, severity: info}
            exp_annotations:
              summary: Job fires uses 2.5% of its CPUs.
              action: Ask its owner whether it hangs or waits for input; if not, it needs fewer slots.

  - name: DrmonJobIdleGpus
    interval: 1m
    input_series:
      - {series: 'drmon_job_info{job_id="fires",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="fires",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_gpus{job_id="fires"}', values: 2x40}
      - {series: 'drmon_job_gpu_utilization_ratio{job_id="fires",machine="a",gpu="0"}', values: 0x40}
      - {series: 'drmon_job_idle_gpus{job_id="fires"}', values: 0x40}
      - {series: 'drmon_job_info{job_id="fires-unopened",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="fires-unopened",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_gpus{job_id="fires-unopened"}', values: 2x40}
      - {series: 'drmon_job_idle_gpus{job_id="fires-unopened"}', values: 2x40}
      - {series: 'drmon_job_info{job_id="in-bursts",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="in-bursts",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_gpus{job_id="in-bursts"}', values: 2x40}
      - {series: 'drmon_job_gpu_utilization_ratio{job_id="in-bursts",machine="a",gpu="0"}', values: 0x32 0.9 0x9}
      - {series: 'drmon_job_idle_gpus{job_id="in-bursts"}', values: 0x40}
      - {series: 'drmon_job_info{job_id="not-given",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="not-given",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_gpu_utilization_ratio{job_id="not-given",machine="a",gpu="0"}', values: 0x40}
      - {series: 'drmon_job_idle_gpus{job_id="not-given"}', values: 0x40}
      - {series: 'drmon_job_info{job_id="unknown",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="unknown",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_gpus{job_id="unknown"}', values: 2x40}
      - {series: 'drmon_job_info{job_id="no-longer-known",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="no-longer-known",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_gpus{job_id="no-longer-known"}', values: 2x40}
      - {series: 'drmon_job_gpu_utilization_ratio{job_id="no-longer-known",machine="a",gpu="0"}', values: 0x34 stale}
      - {series: 'drmon_job_idle_gpus{job_id="no-longer-known"}', values: 0x40}
      - {series: 'drmon_job_info{job_id="stale",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="stale",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_gpus{job_id="stale"}', values: 2x40}
      - {series: 'drmon_job_gpu_utilization_ratio{job_id="stale",machine="a",gpu="0"}', values: 0x40}
      - {series: 'drmon_job_idle_gpus{job_id="stale"}', values: 0x40}
      - {series: 'drmon_job_stale{job_id="stale"}', values: 1x40}
      - {series: 'drmon_job_info{job_id="partial",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="partial",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_gpus{job_id="partial"}', values: 2x40}
      - {series: 'drmon_job_gpu_utilization_ratio{job_id="partial",machine="a",gpu="0"}', values: 0x40}
      - {series: 'drmon_job_idle_gpus{job_id="partial"}', values: 0x40}
      - {series: 'drmon_job_partial{job_id="partial"}', values: 1x40}
      - {series: 'drmon_job_info{job_id="suspended",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_gpus{job_id="suspended"}', values: 2x40}
      - {series: 'drmon_job_gpu_utilization_ratio{job_id="suspended",machine="a",gpu="0"}', values: 0x40}
      - {series: 'drmon_job_idle_gpus{job_id="suspended"}', values: 0x40}
      - {series: 'drmon_job_state{job_id="suspended",state="SUSPENDED"}', values: 1x40}
      - {series: 'drmon_job_info{cluster="other",job_id="fires",owner="bob"}', values: 1x40}
      - {series: 'drmon_job_stale{cluster="other",job_id="fires"}', values: 1x40}
      - {series: 'drmon_job_state{cluster="other",job_id="suspended",state="RUNNING"}', values: 1x40}
    alert_rule_test:
      - {alertname: DrmonJobIdleGpus, eval_time: 29m}
      - alertname: DrmonJobIdleGpus
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job_id: fires, owner: alice, queue: q, severity: info}
            exp_annotations:
              summary: Job fires leaves 1 of its GPUs idle.
              action: &jobIdleGpus Ask its owner to check that the program finds its GPUs, or to ask for fewer.
          - exp_labels: {job_id: fires-unopened, owner: alice, queue: q, severity: info}
            exp_annotations:
              summary: Job fires-unopened leaves 2 of its GPUs idle.
              action: *jobIdleGpus

  - name: DrmonJobUsesTooManyCpus
    interval: 1m
    input_series:
      - {series: 'drmon_job_info{job_id="fires",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="fires",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_cpu_seconds_total{job_id="fires"}', values: 1000+240x40}
      - {series: 'drmon_job_slots{job_id="fires"}', values: 2x40}
      - {series: 'drmon_job_info{job_id="fine",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="fine",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_cpu_seconds_total{job_id="fine"}', values: 1000+150x40}
      - {series: 'drmon_job_slots{job_id="fine"}', values: 2x40}
      - {series: 'drmon_job_info{job_id="late-report",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="late-report",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_cpu_seconds_total{job_id="late-report"}', values: 1000x16 9000+120x9}
      - {series: 'drmon_job_slots{job_id="late-report"}', values: 2x40}
      - {series: 'drmon_job_info{job_id="local-a@b",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="local-a@b",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_cpu_seconds_total{job_id="local-a@b"}', values: 1000+240x40}
      - {series: 'drmon_job_slots{job_id="local-a@b"}', values: 2x40}
      - {series: 'drmon_job_info{job_id="no-longer-known",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="no-longer-known",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_cpu_seconds_total{job_id="no-longer-known"}', values: 1000+240x19 stale}
      - {series: 'drmon_job_slots{job_id="no-longer-known"}', values: 2x40}
      - {series: 'drmon_job_info{job_id="unknown-slots",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="unknown-slots",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_cpu_seconds_total{job_id="unknown-slots"}', values: 1000+240x40}
      - {series: 'drmon_job_info{job_id="zero-slots",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="zero-slots",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_cpu_seconds_total{job_id="zero-slots"}', values: 1000+240x40}
      - {series: 'drmon_job_slots{job_id="zero-slots"}', values: 0x40}
      - {series: 'drmon_job_info{job_id="stale",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="stale",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_cpu_seconds_total{job_id="stale"}', values: 1000+240x40}
      - {series: 'drmon_job_slots{job_id="stale"}', values: 2x40}
      - {series: 'drmon_job_stale{job_id="stale"}', values: 1x40}
      - {series: 'drmon_job_info{job_id="partial",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="partial",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_cpu_seconds_total{job_id="partial"}', values: 1000+240x40}
      - {series: 'drmon_job_slots{job_id="partial"}', values: 2x40}
      - {series: 'drmon_job_partial{job_id="partial"}', values: 1x40}
      - {series: 'drmon_job_info{job_id="suspended",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_cpu_seconds_total{job_id="suspended"}', values: 1000+240x40}
      - {series: 'drmon_job_slots{job_id="suspended"}', values: 2x40}
      - {series: 'drmon_job_state{job_id="suspended",state="SUSPENDED"}', values: 1x40}
      - {series: 'drmon_job_info{cluster="other",job_id="fires",owner="bob"}', values: 1x40}
      - {series: 'drmon_job_stale{cluster="other",job_id="fires"}', values: 1x40}
      - {series: 'drmon_job_state{cluster="other",job_id="suspended",state="RUNNING"}', values: 1x40}
    alert_rule_test:
      - {alertname: DrmonJobUsesTooManyCpus, eval_time: 15m}
      - alertname: DrmonJobUsesTooManyCpus
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job_id: fires, owner: alice, queue: q, severity: warning}
            exp_annotations:
              summary: Job fires keeps 4.0 CPUs busy, more than its slots.
              action: Have its owner limit its threads (OMP_NUM_THREADS) or ask for more slots, or confine jobs to their CPUs.

  - name: DrmonJobUnbalanced
    interval: 1m
    input_series:
      - {series: 'drmon_machine_agent_up{machine="a"}', values: 1x40}
      - {series: 'drmon_machine_agent_up{machine="b"}', values: 1x40}
      - {series: 'drmon_machine_agent_up{machine="c"}', values: 0x40}
      - {series: 'drmon_job_info{job_id="fires",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="fires",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_machine_slots{job_id="fires",machine="a"}', values: 4x40}
      - {series: 'drmon_job_machine_slots{job_id="fires",machine="b"}', values: 2x40}
      - {series: 'drmon_task_cpu_seconds_total{job_id="fires",machine="a",task="1"}', values: 1000+240x40}
      - {series: 'drmon_task_cpu_seconds_total{job_id="fires",machine="b",task="1"}', values: 1000+30x40}
      - {series: 'drmon_job_info{job_id="floor",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="floor",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_machine_slots{job_id="floor",machine="a"}', values: 4x40}
      - {series: 'drmon_job_machine_slots{job_id="floor",machine="b"}', values: 2x40}
      - {series: 'drmon_task_cpu_seconds_total{job_id="floor",machine="a",task="1"}', values: 1000+240x40}
      - {series: 'drmon_task_cpu_seconds_total{job_id="floor",machine="b",task="1"}', values: 1000+30x40}
      - {series: 'drmon_job_floor{job_id="floor",figure="cpuTime"}', values: 1x40}
      - {series: 'drmon_job_info{job_id="fires-unused-host",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="fires-unused-host",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_machine_slots{job_id="fires-unused-host",machine="a"}', values: 4x40}
      - {series: 'drmon_job_machine_slots{job_id="fires-unused-host",machine="b"}', values: 2x40}
      - {series: 'drmon_task_cpu_seconds_total{job_id="fires-unused-host",machine="a",task="1"}', values: 1000+240x40}
      - {series: 'drmon_job_idle_slots{job_id="fires-unused-host"}', values: 2x40}
      - {series: 'drmon_job_info{job_id="idle-launcher",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="idle-launcher",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_machine_slots{job_id="idle-launcher",machine="a"}', values: 4x40}
      - {series: 'drmon_job_machine_slots{job_id="idle-launcher",machine="b"}', values: 2x40}
      - {series: 'drmon_task_cpu_seconds_total{job_id="idle-launcher",machine="a",task="1"}', values: 1000+240x40}
      - {series: 'drmon_task_cpu_seconds_total{job_id="idle-launcher",machine="b",task="1"}', values: 1000+120x40}
      - {series: 'drmon_task_cpu_seconds_total{job_id="idle-launcher",machine="a",task="master"}', values: 1x40}
      - {series: 'drmon_job_info{job_id="all-quiet",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="all-quiet",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_machine_slots{job_id="all-quiet",machine="a"}', values: 4x40}
      - {series: 'drmon_job_machine_slots{job_id="all-quiet",machine="b"}', values: 2x40}
      - {series: 'drmon_task_cpu_seconds_total{job_id="all-quiet",machine="a",task="1"}', values: 1000+60x40}
      - {series: 'drmon_task_cpu_seconds_total{job_id="all-quiet",machine="b",task="1"}', values: 1000x40}
      - {series: 'drmon_job_info{job_id="unknown",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="unknown",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_machine_slots{job_id="unknown",machine="a"}', values: 4x40}
      - {series: 'drmon_job_machine_slots{job_id="unknown",machine="b"}', values: 2x40}
      - {series: 'drmon_task_cpu_seconds_total{job_id="unknown",machine="a",task="1"}', values: 1000+240x40}
      - {series: 'drmon_job_info{job_id="no-longer-known",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="no-longer-known",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_machine_slots{job_id="no-longer-known",machine="a"}', values: 4x40}
      - {series: 'drmon_job_machine_slots{job_id="no-longer-known",machine="b"}', values: 2x40}
      - {series: 'drmon_task_cpu_seconds_total{job_id="no-longer-known",machine="a",task="1"}', values: 1000+240x40}
      - {series: 'drmon_task_cpu_seconds_total{job_id="no-longer-known",machine="b",task="1"}', values: 1000+30x34 stale}
      - {series: 'drmon_job_info{job_id="unknown-slots",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="unknown-slots",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_machine_slots{job_id="unknown-slots",machine="a"}', values: 4x40}
      - {series: 'drmon_task_cpu_seconds_total{job_id="unknown-slots",machine="a",task="1"}', values: 1000+240x40}
      - {series: 'drmon_task_cpu_seconds_total{job_id="unknown-slots",machine="b",task="1"}', values: 1000+30x40}
      - {series: 'drmon_job_info{job_id="no-agent",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="no-agent",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_machine_slots{job_id="no-agent",machine="a"}', values: 4x40}
      - {series: 'drmon_task_cpu_seconds_total{job_id="no-agent",machine="a",task="1"}', values: 1000+240x40}
      - {series: 'drmon_job_machine_slots{job_id="no-agent",machine="c"}', values: 2x40}
      - {series: 'drmon_task_cpu_seconds_total{job_id="no-agent",machine="c",task="1"}', values: 1000x40}
      - {series: 'drmon_job_info{job_id="stale",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="stale",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_machine_slots{job_id="stale",machine="a"}', values: 4x40}
      - {series: 'drmon_job_machine_slots{job_id="stale",machine="b"}', values: 2x40}
      - {series: 'drmon_task_cpu_seconds_total{job_id="stale",machine="a",task="1"}', values: 1000+240x40}
      - {series: 'drmon_task_cpu_seconds_total{job_id="stale",machine="b",task="1"}', values: 1000+30x40}
      - {series: 'drmon_job_stale{job_id="stale"}', values: 1x40}
      - {series: 'drmon_job_info{job_id="partial",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="partial",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_machine_slots{job_id="partial",machine="a"}', values: 4x40}
      - {series: 'drmon_job_machine_slots{job_id="partial",machine="b"}', values: 2x40}
      - {series: 'drmon_task_cpu_seconds_total{job_id="partial",machine="a",task="1"}', values: 1000+240x40}
      - {series: 'drmon_task_cpu_seconds_total{job_id="partial",machine="b",task="1"}', values: 1000+30x40}
      - {series: 'drmon_job_partial{job_id="partial"}', values: 1x40}
      - {series: 'drmon_job_info{job_id="suspended",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_machine_slots{job_id="suspended",machine="a"}', values: 4x40}
      - {series: 'drmon_job_machine_slots{job_id="suspended",machine="b"}', values: 2x40}
      - {series: 'drmon_task_cpu_seconds_total{job_id="suspended",machine="a",task="1"}', values: 1000+240x40}
      - {series: 'drmon_task_cpu_seconds_total{job_id="suspended",machine="b",task="1"}', values: 1000+30x40}
      - {series: 'drmon_job_state{job_id="suspended",state="SUSPENDED"}', values: 1x40}
      - {series: 'drmon_job_info{cluster="other",job_id="fires",owner="bob"}', values: 1x40}
      - {series: 'drmon_job_stale{cluster="other",job_id="fires"}', values: 1x40}
      - {series: 'drmon_job_state{cluster="other",job_id="suspended",state="RUNNING"}', values: 1x40}
    alert_rule_test:
      - {alertname: DrmonJobUnbalanced, eval_time: 30m}
      - alertname: DrmonJobUnbalanced
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job_id: fires, owner: alice, queue: q, severity: info}
            exp_annotations:
              summary: Slot for slot, the idlest host of job fires does 25% of the work of the busiest.
              action: &jobUnbalanced Compare its hosts in `drmon job ID`, and check the launcher's host list and how the work is divided.
          - exp_labels: {job_id: fires-unused-host, owner: alice, queue: q, severity: info}
            exp_annotations:
              summary: Slot for slot, the idlest host of job fires-unused-host does 0% of the work of the busiest.
              action: *jobUnbalanced

  - name: DrmonJobTaskStarved
    interval: 1m
    input_series:
      - {series: 'drmon_job_info{job_id="fires",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="fires",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_task_run_queue_wait_ratio{job_id="fires",machine="a",task="1"}', values: 0.5x40}
      - {series: 'drmon_job_info{job_id="fine",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="fine",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_task_run_queue_wait_ratio{job_id="fine",machine="a",task="1"}', values: 0.2x40}
      - {series: 'drmon_job_info{job_id="unknown",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="unknown",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_job_info{job_id="no-longer-known",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="no-longer-known",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_task_run_queue_wait_ratio{job_id="no-longer-known",machine="a",task="1"}', values: 0.5x19 stale}
      - {series: 'drmon_job_info{job_id="stale",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="stale",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_task_run_queue_wait_ratio{job_id="stale",machine="a",task="1"}', values: 0.5x40}
      - {series: 'drmon_job_stale{job_id="stale"}', values: 1x40}
      - {series: 'drmon_job_info{job_id="partial",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_job_state{job_id="partial",state="RUNNING"}', values: 1x40}
      - {series: 'drmon_task_run_queue_wait_ratio{job_id="partial",machine="a",task="1"}', values: 0.5x40}
      - {series: 'drmon_job_partial{job_id="partial"}', values: 1x40}
      - {series: 'drmon_job_info{job_id="suspended",owner="alice",queue="q"}', values: 1x40}
      - {series: 'drmon_task_run_queue_wait_ratio{job_id="suspended",machine="a",task="1"}', values: 0.5x40}
      - {series: 'drmon_job_state{job_id="suspended",state="SUSPENDED"}', values: 1x40}
      - {series: 'drmon_job_info{cluster="other",job_id="fires",owner="bob"}', values: 1x40}
      - {series: 'drmon_job_stale{cluster="other",job_id="fires"}', values: 1x40}
      - {series: 'drmon_job_state{cluster="other",job_id="suspended",state="RUNNING"}', values: 1x40}
    alert_rule_test:
      - {alertname: DrmonJobTaskStarved, eval_time: 14m}
      - alertname: DrmonJobTaskStarved
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job_id: fires, owner: alice, queue: q, severity: info}
            exp_annotations:
              summary: A task of job fires waits for a CPU 50% of the time.
              action: Look for tasks that are pinned to the same CPUs, and at the other jobs on that host.

  - name: DrmonReservationUnused
    interval: 1m
    input_series:
      - {series: 'drmon_reservation_info{reservation_id="fires",owner="alice"}', values: 1x40}
      - {series: 'drmon_reservation_jobs{reservation_id="fires"}', values: 0x40}
      - {series: 'drmon_reservation_start_timestamp_seconds{reservation_id="fires"}', values: 0x40}
      - {series: 'drmon_reservation_end_timestamp_seconds{reservation_id="fires"}', values: 9000x40}
      - {series: 'drmon_reservation_slots_outside{reservation_id="fires",machine="a"}', values: 0x40}
      - {series: 'drmon_reservation_info{reservation_id="used",owner="alice"}', values: 1x40}
      - {series: 'drmon_reservation_jobs{reservation_id="used"}', values: 1x40}
      - {series: 'drmon_reservation_start_timestamp_seconds{reservation_id="used"}', values: 0x40}
      - {series: 'drmon_reservation_info{reservation_id="not-begun",owner="alice"}', values: 1x40}
      - {series: 'drmon_reservation_jobs{reservation_id="not-begun"}', values: 0x40}
      - {series: 'drmon_reservation_start_timestamp_seconds{reservation_id="not-begun"}', values: 9000x40}
      - {series: 'drmon_reservation_info{reservation_id="over",owner="alice"}', values: 1x40}
      - {series: 'drmon_reservation_jobs{reservation_id="over"}', values: 0x40}
      - {series: 'drmon_reservation_start_timestamp_seconds{reservation_id="over"}', values: 0x40}
      - {series: 'drmon_reservation_end_timestamp_seconds{reservation_id="over"}', values: 600x40}
      - {series: 'drmon_reservation_info{reservation_id="maintenance",owner="alice"}', values: 1x40}
      - {series: 'drmon_reservation_jobs{reservation_id="maintenance"}', values: 0x40}
      - {series: 'drmon_reservation_start_timestamp_seconds{reservation_id="maintenance"}', values: 0x40}
      - {series: 'drmon_reservation_maintenance{reservation_id="maintenance"}', values: 1x40}
      - {series: 'drmon_reservation_info{reservation_id="taken",owner="alice"}', values: 1x40}
      - {series: 'drmon_reservation_jobs{reservation_id="taken"}', values: 0x40}
      - {series: 'drmon_reservation_start_timestamp_seconds{reservation_id="taken"}', values: 0x40}
      - {series: 'drmon_reservation_slots_outside{reservation_id="taken",machine="a"}', values: 2x40}
      - {series: 'drmon_reservation_info{reservation_id="unknown-start",owner="alice"}', values: 1x40}
      - {series: 'drmon_reservation_jobs{reservation_id="unknown-start"}', values: 0x40}
      - {series: 'drmon_reservation_info{reservation_id="stale-or-partial",owner="alice"}', values: 1x40}
      - {series: 'drmon_reservation_jobs{reservation_id="stale-or-partial"}', values: 0x40}
      - {series: 'drmon_reservation_start_timestamp_seconds{reservation_id="stale-or-partial"}', values: 0x40}
      - {series: 'drmon_reservation_stale{reservation_id="stale-or-partial"}', values: 1x40}
      - {series: 'drmon_reservation_info{cluster="other",reservation_id="fires",owner="bob"}', values: 1x40}
      - {series: 'drmon_reservation_slots_outside{cluster="other",reservation_id="fires",machine="a"}', values: 1x40}
    alert_rule_test:
      - {alertname: DrmonReservationUnused, eval_time: 29m}
      - alertname: DrmonReservationUnused
        eval_time: 30m
        exp_alerts:
          - exp_labels: {reservation_id: fires, owner: alice, severity: warning}
            exp_annotations:
              summary: Reservation fires has begun, and no job runs in it.
              action: Ask its owner whether their jobs name the reservation, or to give it up.
