# Example rules for Prometheus: list this file under rule_files.
groups:
  - name: fairgpu
    rules:
      - alert: FairgpuNoLeader
        expr: absent(fairgpu_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No server is scheduling. Running jobs carry on, but none can start. See the servers' logs.
          description: On Slurm, `fairgpu slurm release --all` hands the queue back to Slurm, with no job lost.

      - alert: FairgpuStepsFailing
        expr: increase(fairgpu_step_failures_total[5m]) > 3
        labels: {severity: critical}
        annotations:
          summary: The scheduler's steps are failing, most often because of its database or a full disk. See its log.

      - alert: FairgpuPaused
        expr: fairgpu_paused == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Scheduling is paused. `fairgpu node list` says why.

      - alert: FairgpuSlowSteps
        expr: histogram_quantile(0.99, rate(fairgpu_step_seconds_bucket[10m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The scheduler's steps take over a second. Check its CPU, and the disk of its database.

      - alert: FairgpuNodeNeedsAPerson
        expr: fairgpu_open_repairs{step="escalated"} > 0
        labels: {severity: warning}
        annotations:
          summary: Nodes that could not repair themselves - {{ $value }}. `fairgpu node list` says why.

      - alert: FairgpuManyGpusOutOfService
        expr: sum by (pool) (fairgpu_gpus{state!="ready"}) / sum by (pool) (fairgpu_gpus) > 0.2
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of pool {{ $labels.pool }} takes no new work."

      - alert: FairgpuAttemptsLost
        expr: increase(fairgpu_attempts_ended_total{outcome="lost"}[1h]) > 10
        labels: {severity: warning}
        annotations:
          summary: Many attempts have been lost with their nodes in the last hour.

      - alert: FairgpuWorkLost
        expr: |
          increase(fairgpu_lost_gpu_seconds_total{funding="funded"}[1d])
            > 0.1 * 86400 * avg_over_time(fairgpu_held_gpus{funding="funded"}[1d])
        labels: {severity: warning}
        annotations:
          summary: "Stops threw away over a tenth of a day's work of {{ $labels.budget }}. Do its jobs save, and say so?"

      - alert: FairgpuBudgetStarved
        expr: |
          fairgpu_queued_gpus{funding="funded"} > 0
            and fairgpu_held_gpus{funding="funded"} == 0
            and ignoring (funding) fairgpu_budget_used_gpu_seconds < 0.5 * fairgpu_budget_claim_gpu_seconds
        for: 12h  # longer than the longest minimum runtime
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.budget }} is far below its claim, yet has run nothing for 12h. Ask `fairgpu why`."
