# Alerts on drmon's metrics. `promtool test rules drmon-alerts.test.yml` tests them.
#
# An unknown value has no sample, so it matches no comparison. A counter stands still while its
# host is silent, so each rule on a job also leaves out those that are stale or partial.
# Joins name `cluster` and `instance`, since ids repeat between daemons.

groups:
  - name: drmon-service
    rules:
      - alert: DrmonDaemonDown
        expr: up{job="drmon"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot scrape drmon at {{ $labels.instance }}, so no other alert can fire.
          action: Read `journalctl -u drmon-daemon`, and the scrape error on Prometheus's Targets page.

      - alert: DrmonBrokerUnreachable
        expr: drmon_broker_connected == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The daemon has no connection to the broker, so it hears no agent.
          action: Run `drmon doctor` on the daemon's machine, and read the broker's log.

      # A host that has never had an agent has no last report.
      - alert: DrmonHostSilent
        expr: |
          drmon_machine_agent_up == 0
          and drmon_machine_last_report_timestamp_seconds
          unless drmon_machine_powered_down
          and on (cluster, instance) drmon_broker_connected == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.machine }} has stopped reporting.
          action: Check that the host is up and run `drmon doctor` there, or `drmon retire` it if it is gone for good.

      # The window bridges the time from one such job to the next, and is too short for one to fire.
      - alert: DrmonJobsUnmeasured
        expr: max_over_time(drmon_machine_unmeasured_jobs[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.machine }} cannot measure {{ $value }} of its jobs, so the scheduler's figures stand in.
          action: Run `drmon doctor host` there and read the agent's log. After an upgrade of the batch system, upgrade drmon.

      # A flag can be withdrawn in its first two minutes. A drained host does no more harm.
      - alert: DrmonHostFailsJobs
        expr: drmon_machine_suspect_failures unless drmon_machine_available == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.machine }} seems to make jobs fail, {{ $value }} so far, and still takes new ones.'
          action: Drain it, read the evidence with `drmon machines` and `drmon why`, and check its disks, mounts and logs.

      - alert: DrmonSchedulerStale
        expr: |
          drmon_scheduler_stale == 1
          and on (cluster, instance) drmon_broker_connected == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Job states from {{ $labels.scheduler }} are out of date.
          action: Check that the scheduler answers its own commands, and read the scheduler agent's log.

      # A busy agent often holds a few records, but not more than a batch, nor a number that only grows.
      - alert: DrmonOutboxBacklog
        expr: |
          drmon_outbox_records > 500
          or (
            drmon_outbox_records
            and delta(drmon_outbox_records[10m]) > 0
            and resets(drmon_outbox_records[10m]) == 0
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} records wait in the outbox of the {{ $labels.kind }} agent {{ $labels.agent }}.'
          action: Run `drmon doctor` where the agent runs, and check the broker's ACL and the daemon's disk.

      - alert: DrmonReportsRefused
        expr: |
          increase(drmon_messages_dropped_total{reason=~"replaced|standby"}[30m]) > 0
          or increase(drmon_records_lost_total{reason="foreign"}[30m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The daemon has refused reports that were not their sender's to give ({{ $labels.reason }}).
          action: Read the daemon's log, which names the sender. Stop a second agent, or give a host the scheduler's name for it with `--name`.

  - name: drmon-jobs
    rules:
      # The last tenth of its time, but no more than the last half hour.
      - alert: DrmonJobNearTimeLimit
        expr: |
          (
            drmon_job_wallclock_remaining_seconds < 1800
            and drmon_job_wallclock_remaining_seconds < drmon_job_wallclock_seconds / 9
            unless drmon_job_stale
            unless drmon_job_partial
            and on (cluster, instance, job_id) drmon_job_state{state="RUNNING"}
          ) * on (cluster, instance, job_id) group_left (owner, queue) drmon_job_info
        for: 1m
        labels: {severity: info}
        annotations:
          summary: Job {{ $labels.job_id }} reaches its time limit in {{ $value | humanizeDuration }}.
          action: Have it write a checkpoint, or extend the limit if the scheduler allows that for a running job.

      # Grid Engine sites often limit only virtual memory.
      - alert: DrmonJobNearMemoryLimit
        expr: |
          (
            (
              drmon_job_memory_bytes / (drmon_job_memory_limit_bytes > 0) > 0.9
              or drmon_job_virtual_memory_bytes / (drmon_job_virtual_memory_limit_bytes > 0) > 0.9
            )
            unless drmon_job_stale
            unless drmon_job_partial
            and on (cluster, instance, job_id) drmon_job_state{state="RUNNING"}
          ) * on (cluster, instance, job_id) group_left (owner, queue) drmon_job_info
        for: 5m
        labels: {severity: info}
        annotations:
          summary: Job {{ $labels.job_id }} holds {{ $value | humanizePercentage }} of its memory limit.
          action: If its memory is still growing, have it write a checkpoint, and submit it with a higher limit.

      # A floor can show that a job is busy, but not that it is idle.
      - alert: DrmonJobIdleCpus
        expr: |
          (
            rate(drmon_job_cpu_seconds_total[5m])
              / ((drmon_job_slots - drmon_job_spare_slots or drmon_job_slots) > 0) < 0.05
            and drmon_job_cpu_seconds_total
            unless on (cluster, instance, job_id) drmon_job_floor{figure="cpuTime"}
            unless drmon_job_stale
            unless drmon_job_partial
            and on (cluster, instance, job_id) drmon_job_state{state="RUNNING"}
          ) * on (cluster, instance, job_id) group_left (owner, queue) drmon_job_info
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Job {{ $labels.job_id }} uses {{ $value | humanizePercentage }} of its CPUs.
          action: Ask its owner whether it hangs or waits for input; if not, it needs fewer slots.

      # A GPU that is shared has no utilization. One that no process has open may have no index.
      - alert: DrmonJobIdleGpus
        expr: |
          (
            (
              count without (machine, gpu) (
                max_over_time(drmon_job_gpu_utilization_ratio[5m]) < 0.02
                and drmon_job_gpu_utilization_ratio
              )
              or drmon_job_idle_gpus > 0
            )
            and drmon_job_gpus
            unless drmon_job_stale
            unless drmon_job_partial
            and on (cluster, instance, job_id) drmon_job_state{state="RUNNING"}
          ) * on (cluster, instance, job_id) group_left (owner, queue) drmon_job_info
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Job {{ $labels.job_id }} leaves {{ $value }} of its GPUs idle.
          action: Ask its owner to check that the program finds its GPUs, or to ask for fewer.

      # The wait outlasts the rate's window, in which a late report looks like a burst of work.
      # A local job was given no CPUs: its one slot is nominal.
      - alert: DrmonJobUsesTooManyCpus
        expr: |
          (
            rate(drmon_job_cpu_seconds_total{job_id!~"local-.*"}[5m])
              > (drmon_job_slots > 0) * 1.1 + 0.4
            and drmon_job_cpu_seconds_total
            unless drmon_job_stale
            unless drmon_job_partial
            and on (cluster, instance, job_id) drmon_job_state{state="RUNNING"}
          ) * on (cluster, instance, job_id) group_left (owner, queue) drmon_job_info
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Job {{ $labels.job_id }} keeps {{ $value | printf "%.1f" }} CPUs busy, more than its slots.
          action: Have its owner limit its threads (OMP_NUM_THREADS) or ask for more slots, or confine jobs to their CPUs.

      # Hosts are compared and not tasks: a launcher is an idle task, and a task may hold many ranks.
      # Jobs on one host are left out to save series.
      - record: drmon:job_machine_slot_use:rate5m
        expr: |
          (
            sum without (task) (
              rate(drmon_task_cpu_seconds_total[5m]) and drmon_task_cpu_seconds_total
            ) / (drmon_job_machine_slots > 0)
          )
          and on (cluster, instance, job_id) count without (machine) (drmon_job_machine_slots) > 1
          and on (cluster, instance, machine) drmon_machine_agent_up == 1

      # A host where the job has no process has no task series, but it has idle slots.
      - alert: DrmonJobUnbalanced
        expr: |
          (
            (0 * drmon_job_idle_slots or min without (machine) (drmon:job_machine_slot_use:rate5m))
              / (max without (machine) (drmon:job_machine_slot_use:rate5m) > 0.5) < 0.5
            unless on (cluster, instance, job_id) drmon_job_floor{figure="cpuTime"}
            unless drmon_job_stale
            unless drmon_job_partial
            and on (cluster, instance, job_id) drmon_job_state{state="RUNNING"}
          ) * on (cluster, instance, job_id) group_left (owner, queue) drmon_job_info
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Slot for slot, the idlest host of job {{ $labels.job_id }} does {{ $value | humanizePercentage }} of the work of the busiest.
          action: Compare its hosts in `drmon job ID`, and check the launcher's host list and how the work is divided.

      # Ranks that wait for a straggler spin, so their CPU time does not show it.
      - alert: DrmonJobTaskStarved
        expr: |
          (
            max without (machine, task) (
              avg_over_time(drmon_task_run_queue_wait_ratio[5m]) and drmon_task_run_queue_wait_ratio
            ) > 0.25
            unless drmon_job_stale
            unless drmon_job_partial
            and on (cluster, instance, job_id) drmon_job_state{state="RUNNING"}
          ) * on (cluster, instance, job_id) group_left (owner, queue) drmon_job_info
        for: 15m
        labels: {severity: info}
        annotations:
          summary: A task of job {{ $labels.job_id }} waits for a CPU {{ $value | humanizePercentage }} of the time.
          action: Look for tasks that are pinned to the same CPUs, and at the other jobs on that host.

      # One whose slots other jobs hold keeps nothing idle.
      - alert: DrmonReservationUnused
        expr: |
          (
            drmon_reservation_jobs == 0
            and drmon_reservation_start_timestamp_seconds <= time()
            unless drmon_reservation_end_timestamp_seconds <= time()
            unless drmon_reservation_maintenance
            unless drmon_reservation_stale
            unless on (cluster, instance, reservation_id) drmon_reservation_slots_outside > 0
          ) * on (cluster, instance, reservation_id) group_left (owner) drmon_reservation_info
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Reservation {{ $labels.reservation_id }} has begun, and no job runs in it.
          action: Ask its owner whether their jobs name the reservation, or to give it up.
