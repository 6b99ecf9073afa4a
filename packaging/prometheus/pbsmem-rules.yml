# Prometheus alert rules for pbsmem's metrics_file. List this file under rule_files.
groups:
  - name: pbsmem
    rules:
      - alert: PbsmemJobNearLimit
        expr: pbsmem_job_limit_used_ratio > 0.9
        for: 5m
        labels: {severity: info}
        annotations:
          summary: >-
            Job {{ $labels.job_id }} of {{ $labels.user }} is at
            {{ $value | humanizePercentage }} of a memory limit on {{ $labels.instance }}
      - alert: PbsmemJobSwapping
        expr: pbsmem_job_swap_bytes > 1024 ^ 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Job {{ $labels.job_id }} of {{ $labels.user }} has {{ $value | humanize1024 }}B
            in swap on {{ $labels.instance }}
      - alert: PbsmemOomKills
        expr: increase(pbsmem_jobs_finished_total{verdict="oom_killed"}[1h]) > 2
        labels: {severity: warning}
        annotations:
          summary: The OOM killer ended several jobs on {{ $labels.instance }} in the last hour
      - alert: PbsmemSamplerStalled
        expr: >-
          time() - pbsmem_sampler_last_update_timestamp_seconds > 120
          and pbsmem_sampler_running == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The sampler on {{ $labels.instance }} has stopped updating its metrics
          description: Running jobs may be unmeasured. Run 'pbsmem doctor' on the node.
      - alert: PbsmemSamplerRestarting
        expr: increase(pbsmem_sampler_restarts_total[1h]) > 2
        labels: {severity: warning}
        annotations:
          summary: The sampler on {{ $labels.instance }} keeps crashing or stalling; see syslog
      - alert: PbsmemLedgerUnwritable
        expr: pbsmem_ledger_spooled_lines > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} ledger lines are spooled on {{ $labels.instance }}"
          description: They are appended once ledger_dir is writable.
      - alert: PbsmemUnreadableFiles
        expr: pbsmem_unreadable_files > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} has files in unreadable/ under its state_dir"
      - alert: PbsmemConfigErrors
        expr: pbsmem_config_errors > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: pbsmem.conf on {{ $labels.instance }} has errors, so the policy kills no job
