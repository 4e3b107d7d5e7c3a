# promtool test rules rules.test.yml
rule_files: [rules.yml]

tests:
  - name: a hang fires at once, with or without a culprit, and ends with its series
    interval: 1m
    input_series:
      - series: msprof_alert_firing{kind="hang", job_name="a", ranks="13", nodes="n1"}
        values: _ 1 1 stale
      - series: msprof_alert_firing{kind="hang", job_name="b"}
        values: _ 1 1 stale
    alert_rule_test:
      - {eval_time: 0m, alertname: JobHangs, exp_alerts: []}
      - eval_time: 1m
        alertname: JobHangs
        exp_alerts:
          - exp_labels: {severity: critical, kind: hang, job_name: a, ranks: "13", nodes: n1}
            exp_annotations: {summary: a hangs. The cause is rank 13 on n1.}
          - exp_labels: {severity: critical, kind: hang, job_name: b}
            exp_annotations: {summary: b hangs. The data names no rank.}
      - {eval_time: 1m, alertname: JobIsSlow, exp_alerts: []}
      - {eval_time: 3m, alertname: JobHangs, exp_alerts: []}

  - name: a slowdown names the rank that its capture found
    interval: 1m
    input_series:
      - series: msprof_alert_firing{kind="slowdown", job_name="a", ranks="5", nodes="n0"}
        values: 1 1
    alert_rule_test:
      - eval_time: 1m
        alertname: JobIsSlow
        exp_alerts:
          - exp_labels: {severity: warning, kind: slowdown, job_name: a, ranks: "5", nodes: n0}
            exp_annotations: {summary: a is slower than it was. The cause is rank 5 on n0.}
      - {eval_time: 1m, alertname: JobHangs, exp_alerts: []}

  - name: trouble with watching itself fires only once it has lasted
    interval: 1m
    input_series:
      - series: msprof_job_ranks{job_name="a", state="unknown"}
        values: 8x12
      - series: msprof_job_ranks{job_name="a", state="live"}
        values: 8x12
      - series: msprof_alerts_undelivered{channel="webhook"}
        values: 2x12
      - series: msprof_alerts_undelivered{channel="mqtt"}
        values: 0x12
      - series: msprof_broker_connected
        values: 0x12
    alert_rule_test:
      - {eval_time: 4m, alertname: AggregatorHasNoBroker, exp_alerts: []}
      - {eval_time: 9m, alertname: JobIsPartlyUnwatched, exp_alerts: []}
      - {eval_time: 9m, alertname: AlertsAreNotDelivered, exp_alerts: []}
      - eval_time: 5m
        alertname: AggregatorHasNoBroker
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The aggregator has no connection to its broker, so no job is watched."}
      - eval_time: 10m
        alertname: JobIsPartlyUnwatched
        exp_alerts:
          - exp_labels: {severity: warning, job_name: a, state: unknown}
            exp_annotations: {summary: "Nothing is known of 8 ranks of a; `msprof-agent jobs` says why."}
      - eval_time: 10m
        alertname: AlertsAreNotDelivered
        exp_alerts:
          - exp_labels: {severity: warning, channel: webhook}
            exp_annotations: {summary: The aggregator cannot deliver alerts by webhook; its log says why.}
