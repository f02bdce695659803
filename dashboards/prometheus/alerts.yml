groups:
  - name: faultline
    rules:
      - alert: FaultlineDown
        expr: up{job="faultline"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The daemon does not answer. See its log.

      - alert: FaultlineJobsFailing
        expr: increase(faultline_jobs_ended_total{state="failed"}[10m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: Jobs keep failing. `faultline jobs` lists them, and `faultline wait ID` says why.

      - alert: FaultlineQueueNearlyFull
        expr: faultline_jobs{state="queued"} / faultline_jobs_limit{state="queued"} > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: New jobs will soon be refused. Raise --jobs or --queue, or cancel a job that is stuck.

      - alert: FaultlineBudgetNearlySpent
        expr: faultline_memory_used_bytes / faultline_memory_limit_bytes > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Jobs will soon fail for lack of memory. Drop named memories, or raise --max-memory.

      - alert: FaultlineWhaleCacheTooSmall
        expr: |
          rate(faultline_cache_misses_total{cache="whale"}[5m]) > rate(faultline_cache_hits_total{cache="whale"}[5m])
          and rate(faultline_cache_evictions_total{cache="whale"}[5m]) > 1
        for: 10m
        labels: {severity: info}
        annotations:
          summary: Freed blocks leave before the next job can use them. Raise --whale-cache or --whale-age.

      - alert: FaultlineStalling
        expr: sum without (kind) (rate(faultline_stall_seconds_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Replays wait for compaction or reclaim. Free memory on the host, or try --thp none.

      - alert: FaultlineLosingEvents
        expr: increase(faultline_lost_events_total[5m]) > 0
        for: 10m
        labels: {severity: info}
        annotations:
          summary: Measuring keeps dropping events or samples. Narrow the filter of a `faultline trace`.

      - alert: FaultlineFinding
        expr: faultline_finding_ratio > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A cause keeps costing the program over a fifth of its time. `faultline stat` has the line and the cure.
