# Alerting rules on the aggregator's /metrics. Add this file to `rule_files` in Prometheus's configuration.
# The aggregator has already waited for a hang or a slowdown to last, so those two rules wait no longer.
groups:
  - name: msprof-agent
    rules:
      - alert: JobHangs
        expr: msprof_alert_firing{kind="hang"} == 1
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.job_name }} hangs.
            {{ if $labels.ranks }}The cause is rank {{ $labels.ranks }} on {{ $labels.nodes }}.
            {{- else }}The data names no rank.{{ end }}

      - alert: JobIsSlow
        expr: msprof_alert_firing{kind="slowdown"} == 1
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.job_name }} is slower than it was.
            {{ if $labels.ranks }}The cause is rank {{ $labels.ranks }} on {{ $labels.nodes }}.
            {{- else }}No capture has named a rank.{{ end }}

      - alert: JobIsPartlyUnwatched
        expr: msprof_job_ranks{state="unknown"} > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Nothing is known of {{ $value }} ranks of {{ $labels.job_name }}; `msprof-agent jobs` says why.

      - alert: AlertsAreNotDelivered
        expr: msprof_alerts_undelivered > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The aggregator cannot deliver alerts by {{ $labels.channel }}; its log says why.

      - alert: AggregatorHasNoBroker
        expr: msprof_broker_connected == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The aggregator has no connection to its broker, so no job is watched.
