# For `promtool test rules`. Each alert must be silent in the first half hour and fire in the second.
rule_files:
  - alerts.yml

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="faultline"}', values: 1x30 0x30}
    alert_rule_test:
      - {alertname: FaultlineDown, eval_time: 29m}
      - alertname: FaultlineDown
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: critical, job: faultline}
            exp_annotations:
              summary: The daemon does not answer. See its log.

  - interval: 1m
    input_series:
      - {series: 'faultline_jobs_ended_total{state="failed"}', values: 0+0.1x30 4+1x30}
    alert_rule_test:
      - {alertname: FaultlineJobsFailing, eval_time: 29m}
      - alertname: FaultlineJobsFailing
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, state: failed}
            exp_annotations:
              summary: Jobs keep failing. `faultline jobs` lists them, and `faultline wait ID` says why.

  - interval: 1m
    input_series:
      - {series: 'faultline_jobs{state="queued"}', values: 200x30 250x30}
      - {series: 'faultline_jobs_limit{state="queued"}', values: 256x61}
    alert_rule_test:
      - {alertname: FaultlineQueueNearlyFull, eval_time: 29m}
      - alertname: FaultlineQueueNearlyFull
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, state: queued}
            exp_annotations:
              summary: New jobs will soon be refused. Raise --jobs or --queue, or cancel a job that is stuck.

  - interval: 1m
    input_series:
      - {series: 'faultline_memory_used_bytes', values: 80x30 95x30}
      - {series: 'faultline_memory_limit_bytes', values: 100x61}
    alert_rule_test:
      - {alertname: FaultlineBudgetNearlySpent, eval_time: 29m}
      - alertname: FaultlineBudgetNearlySpent
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Jobs will soon fail for lack of memory. Drop named memories, or raise --max-memory.

  - interval: 1m
    input_series:
      - {series: 'faultline_cache_hits_total{cache="whale"}', values: 0+600x30 18000x30}
      - {series: 'faultline_cache_misses_total{cache="whale"}', values: 0+120x61}
      - {series: 'faultline_cache_evictions_total{cache="whale"}', values: 0+120x61}
    alert_rule_test:
      - {alertname: FaultlineWhaleCacheTooSmall, eval_time: 29m}
      - alertname: FaultlineWhaleCacheTooSmall
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: info, cache: whale}
            exp_annotations:
              summary: Freed blocks leave before the next job can use them. Raise --whale-cache or --whale-age.

  - interval: 1m
    input_series:
      - {series: 'faultline_stall_seconds_total{kind="compaction"}', values: 0+1x30 36+6x30}
    alert_rule_test:
      - {alertname: FaultlineStalling, eval_time: 29m}
      - alertname: FaultlineStalling
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Replays wait for compaction or reclaim. Free memory on the host, or try --thp none.

  - interval: 1m
    input_series:
      - {series: 'faultline_lost_events_total', values: 0x10 5x19 10+5x30}
    alert_rule_test:
      - {alertname: FaultlineLosingEvents, eval_time: 29m}
      - alertname: FaultlineLosingEvents
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: Measuring keeps dropping events or samples. Narrow the filter of a `faultline trace`.

  - interval: 1m
    input_series:
      - {series: 'faultline_finding_ratio{cause="lock_waits"}', values: 0x10 0.5x5 0.1x13 0.4x30}
    alert_rule_test:
      - {alertname: FaultlineFinding, eval_time: 29m}
      - alertname: FaultlineFinding
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, cause: lock_waits}
            exp_annotations:
              summary: A cause keeps costing the program over a fifth of its time. `faultline stat` has the line and the cure.
