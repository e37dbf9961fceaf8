# promtool test rules prometheus-rules.test.yml
#
# A case lists every alert that is firing, so it also shows that the others are quiet.
rule_files: [prometheus-rules.yml]
tests:
  - name: a healthy service, with passing faults, old events and a failed scrape
    interval: 1m
    input_series:
      - { series: 'onceward_backlog_calls{job="a", state="parked"}', values: 0x20 stale 0x40 }
      - { series: 'onceward_backlog_calls{job="a", state="waiting"}', values: 90x60 }
      - { series: 'onceward_backlog_calls{job="a", state="overdue"}', values: 0x20 4x2 0x40 }
      - { series: 'onceward_backlog_calls{job="a", state="stopped"}', values: 0x20 1x2 0x40 }
      - { series: 'onceward_backlog_calls{job="a", state="undelivered"}', values: 0x20 4x7 0x40 }
      - { series: 'onceward_calls_total{job="a", outcome="executed"}', values: 0+100x60 }
      - { series: 'onceward_calls_total{job="a", outcome="TIMEOUT"}', values: 0+1x60 }
      - { series: 'onceward_calls_total{job="a", outcome="KEY_REUSED"}', values: 0+1x60 }
      - { series: 'onceward_leases_lost_total{job="a", method="m"}', values: 1x20 stale 1x40 }
      - { series: 'onceward_unfinished_swept_total{job="a", method="m"}', values: 1x20 stale }
      - { series: 'onceward_circuit_changes_total{job="a", circuit="c", state="closed"}', values: _x20 1x40 }
      - { series: 'onceward_store_errors_total{job="a"}', values: 1x20 2x40 }
      - { series: 'onceward_outbox_errors_total{job="a"}', values: 1x20 2x40 }
      - { series: 'onceward_redis_errors_total{job="a"}', values: 1x20 2x40 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[45m])', eval_time: 60m, exp_samples: [] }

  - name: each state of the backlog
    interval: 1m
    input_series:
      - { series: 'onceward_backlog_calls{job="a", state="parked"}', values: 1x10 }
      - { series: 'onceward_backlog_calls{job="b", state="dead"}', values: 1x10 }
      - { series: 'onceward_backlog_calls{job="c", state="stranded"}', values: 1x10 }
      - { series: 'onceward_backlog_calls{job="d", state="unclaimed"}', values: 1x10 }
      - { series: 'onceward_backlog_calls{job="e", state="stopped"}', values: 1x10 }
      - { series: 'onceward_backlog_calls{job="f", state="overdue"}', values: 1x10 }
      - { series: 'onceward_backlog_calls{job="g", state="undelivered"}', values: 1x10 }
    promql_expr_test:
      - expr: &firing count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="OncewardCallsParked", job="a"}', value: 1 }
          - { labels: '{alertname="OncewardDeadLetters", job="b"}', value: 1 }
          - { labels: '{alertname="OncewardCompensationsStranded", job="c"}', value: 1 }
          - { labels: '{alertname="OncewardSignalsUnclaimed", job="d"}', value: 1 }
          - { labels: '{alertname="OncewardSchedulesStopped", job="e"}', value: 1 }
          - { labels: '{alertname="OncewardRecoveryOverdue", job="f"}', value: 1 }
          - { labels: '{alertname="OncewardOutboxUndelivered", job="g"}', value: 1 }

  - name: replicas are not added up, and jobs are kept apart
    interval: 1m
    input_series:
      - { series: 'onceward_backlog_calls{job="a", instance="1", state="parked"}', values: 2x1 }
      - { series: 'onceward_backlog_calls{job="a", instance="2", state="parked"}', values: 2x1 }
      - { series: 'onceward_backlog_calls{job="b", instance="3", state="parked"}', values: 0x1 }
    alert_rule_test:
      - alertname: OncewardCallsParked
        eval_time: 1m
        exp_alerts:
          - exp_labels: { job: a, severity: critical }
            exp_annotations:
              summary: "a has parked calls: 2"
              description: >-
                They are half done, and stay so until someone resumes or compensates them.
                Run `onceward calls list --state parked`, and follow "parked" in the runbook.

  - name: gauges go missing, wholly or in part, but not when a replica is replaced
    interval: 1m
    input_series:
      - { series: 'onceward_backlog_calls{job="a", state="dead"}', values: 0x5 stale }
      - { series: 'onceward_backlog_calls{job="b", state="parked"}', values: 0x5 stale }
      - { series: 'onceward_backlog_calls{job="b", state="dead"}', values: 0x20 }
      - { series: 'onceward_backlog_calls{job="c", instance="1", state="dead"}', values: 0x5 stale }
      - { series: 'onceward_backlog_calls{job="c", instance="2", state="dead"}', values: _x8 0x12 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="OncewardBacklogGaugesMissing", job="a"}', value: 1 }
          - { labels: '{alertname="OncewardBacklogGaugesMissing", job="b"}', value: 1 }

  - name: nothing was ever scraped
    interval: 1m
    promql_expr_test:
      - { expr: *firing, eval_time: 30m, exp_samples: [{ labels: '{alertname="OncewardMetricsMissing"}', value: 1 }] }

  - name: a counter's first event, a later one, and one just before its replica dies
    interval: 1m
    input_series:
      - { series: 'onceward_calls_total{job="a", outcome="OUTCOME_LOST"}', values: &twice _x20 1x19 2x20 }
      - { series: 'onceward_leases_lost_total{job="b"}', values: *twice }
      - { series: 'onceward_completions_failed_total{job="c"}', values: *twice }
      - { series: 'onceward_unfinished_swept_total{job="d"}', values: *twice }
      - { series: 'onceward_circuit_changes_total{job="e", state="open"}', values: *twice }
      - { series: 'onceward_leases_lost_total{job="f"}', values: _x20 1 stale _x18 1 stale }
    promql_expr_test:
      - expr: *firing
        eval_time: 24m
        exp_samples: &events
          - { labels: '{alertname="OncewardOutcomeLost", job="a"}', value: 1 }
          - { labels: '{alertname="OncewardLeaseLost", job="b"}', value: 1 }
          - { labels: '{alertname="OncewardCompletionFailed", job="c"}', value: 1 }
          - { labels: '{alertname="OncewardUnfinishedCallSwept", job="d"}', value: 1 }
          - { labels: '{alertname="OncewardCircuitOpened", job="e"}', value: 1 }
          - { labels: '{alertname="OncewardLeaseLost", job="f"}', value: 1 }
      - { expr: *firing, eval_time: 35m, exp_samples: [] }
      - { expr: *firing, eval_time: 44m, exp_samples: *events }

  - name: lasting refusals and errors
    interval: 1m
    input_series:
      - { series: 'onceward_calls_total{job="a", outcome="executed"}', values: 0+90x20 }
      - { series: 'onceward_calls_total{job="a", outcome="OVERLOADED"}', values: 0+4x20 }
      - { series: 'onceward_calls_total{job="a", outcome="TIMEOUT"}', values: 0+4x20 }
      - { series: 'onceward_calls_total{job="b", outcome="executed"}', values: 0+90x20 }
      - { series: 'onceward_calls_total{job="b", outcome="KEY_REUSED"}', values: 0+10x20 }
      - { series: 'onceward_store_errors_total{job="c"}', values: 0+1x20 }
      - { series: 'onceward_outbox_errors_total{job="d"}', values: 0+1x20 }
      - { series: 'onceward_recovery_errors_total{job="e"}', values: 0+1x20 }
      - { series: 'onceward_redis_errors_total{job="f", purpose="limiter"}', values: 0+1x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="OncewardCallsRefused", job="a"}', value: 1 }
          - { labels: '{alertname="OncewardCallersAtFault", job="b"}', value: 1 }
          - { labels: '{alertname="OncewardStoreErrors", job="c"}', value: 1 }
          - { labels: '{alertname="OncewardBackgroundErrors", job="d"}', value: 1 }
          - { labels: '{alertname="OncewardBackgroundErrors", job="e"}', value: 1 }
          - { labels: '{alertname="OncewardRedisErrors", job="f"}', value: 1 }
