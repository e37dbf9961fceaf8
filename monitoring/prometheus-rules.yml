# Alerts for services built on onceward. `critical` should wake someone, and `warning` can wait for working hours.
# "The runbook" is docs/recipes/runbook.md. To test a change: promtool test rules prometheus-rules.test.yml
groups:
  # Each replica counts the whole database, so these take the `max` of a job's replicas and never their sum.
  - name: onceward-backlog
    rules:
      - alert: OncewardCallsParked
        expr: max by (job) (onceward_backlog_calls{state="parked"}) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} has parked calls: {{ $value }}"
          description: >-
            They are half done, and stay so until someone resumes or compensates them.
            Run `onceward calls list --state parked`, and follow "parked" in the runbook.

      - alert: OncewardDeadLetters
        expr: max by (job) (onceward_backlog_calls{state="dead"}) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} has dead letters: {{ $value }}"
          description: >-
            The outbox has stopped trying them, and they hold up whatever is ordered after them.
            Run `onceward outbox list --dead`, and follow "dead" in the runbook.

      - alert: OncewardCompensationsStranded
        expr: max by (job) (onceward_backlog_calls{state="stranded"}) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} has stranded compensations: {{ $value }}"
          description: >-
            Each may be a refund that is owed, and is not sent until someone releases it.
            Run `onceward outbox list --stranded`, and follow "stranded" in the runbook.

      - alert: OncewardSignalsUnclaimed
        expr: max by (job) (onceward_backlog_calls{state="unclaimed"}) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} has signals that have gone unread for a day: {{ $value }}"
          description: >-
            A payment may have arrived with no call to take it.
            Run `onceward signals unclaimed`, and follow "unclaimed" in the runbook.

      - alert: OncewardSchedulesStopped
        expr: max by (job) (onceward_backlog_calls{state="stopped"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} has schedules that no replica runs: {{ $value }}"
          description: >-
            A deploy may have dropped or renamed them.
            Run `onceward schedules list`, and follow "stopped" in the runbook.

      - alert: OncewardRecoveryOverdue
        expr: max by (job) (onceward_backlog_calls{state="overdue"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} has calls that recovery is late to resume: {{ $value }}"
          description: >-
            Recovery is behind, or no replica serves their method in their version.
            Run `onceward calls list --state overdue`, and follow "overdue" in the runbook.

      - alert: OncewardOutboxUndelivered
        expr: max by (job) (onceward_backlog_calls{state="undelivered"}) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} has late calls in its outbox: {{ $value }}"
          description: >-
            A receiver is failing, the relay is behind, or nothing relays to their destination.
            Run `onceward outbox list`, and follow "undelivered" in the runbook.

      # Compared by state, since a replica with only an outbox goes on reporting some of them.
      - alert: OncewardBacklogGaugesMissing
        expr: |
          count by (job) (
            max by (job, state) (last_over_time(onceward_backlog_calls[1d]))
            unless max by (job, state) (onceward_backlog_calls)
          )
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} has stopped reporting its backlog"
          description: >-
            Stuck calls now raise no alert. Check that its replicas are up, are scraped and reach their database, and
            run `onceward status` meanwhile. If the job was retired or renamed, silence this for a day.

      - alert: OncewardMetricsMissing
        expr: absent(onceward_backlog_calls) and absent(onceward_calls_total)
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: No job reports onceward's calls or its backlog
          description: >-
            Check the scrape, the feature `metrics`, and that the exporter is built on the same version of the `metrics`
            crate as onceward. Run `onceward status` meanwhile.

  # One of these events is enough. A counter has no series until it first counts, and `increase` cannot see that step, so
  # each rule also matches a series that did not exist ten minutes ago. `for` keeps a failed scrape from looking like that.
  - name: onceward-events
    rules:
      - alert: OncewardOutcomeLost
        expr: |
          sum by (job, method) (
            increase(onceward_calls_total{outcome="OUTCOME_LOST"}[10m]) > 0
            or (max_over_time(onceward_calls_total{outcome="OUTCOME_LOST"}[10m])
              unless onceward_calls_total{outcome="OUTCOME_LOST"} offset 10m)
          )
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} cannot tell a caller how {{ $labels.method }} ended"
          description: >-
            The call ran, and its retries get OUTCOME_LOST. Give the `record_id` in the log to `onceward calls show`,
            and follow "Callers are refused" in the runbook.

      - alert: OncewardLeaseLost
        expr: |
          sum by (job, method) (
            increase(onceward_leases_lost_total[10m]) > 0
            or (max_over_time(onceward_leases_lost_total[10m]) unless onceward_leases_lost_total offset 10m)
          )
        for: 3m
        labels: { severity: warning }
        annotations:
          summary: "A handler of {{ $labels.method }} in {{ $labels.job }} lost its lease"
          description: >-
            Another attempt may repeat its remote calls, so look for doubled effects at the provider.
            Follow LEASE_LOST under "Callers are refused" in the runbook.

      - alert: OncewardCompletionFailed
        expr: |
          sum by (job, method) (
            increase(onceward_completions_failed_total[10m]) > 0
            or (max_over_time(onceward_completions_failed_total[10m]) unless onceward_completions_failed_total offset 10m)
          )
        for: 3m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} failed to store an outcome of {{ $labels.method }} at the first try"
          description: >-
            If later tries failed too, the call can run again. The log has the store's error.
            Run `onceward calls list --state unfinished`, and follow "unfinished" in the runbook.

      - alert: OncewardUnfinishedCallSwept
        expr: |
          sum by (job, method) (
            increase(onceward_unfinished_swept_total[10m]) > 0
            or (max_over_time(onceward_unfinished_swept_total[10m]) unless onceward_unfinished_swept_total offset 10m)
          )
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "A half-done call of {{ $labels.method }} in {{ $labels.job }} has expired"
          description: >-
            Its record is gone, so this alert clears though nothing is mended. Take its tenant and key from the warning
            in the log, and follow "unfinished" in the runbook.

      - alert: OncewardCircuitOpened
        expr: |
          sum by (job, circuit) (
            increase(onceward_circuit_changes_total{state="open"}[10m]) > 0
            or (max_over_time(onceward_circuit_changes_total{state="open"}[10m])
              unless onceward_circuit_changes_total{state="open"} offset 10m)
          )
        for: 3m
        labels: { severity: warning }
        annotations:
          summary: "The breaker {{ $labels.circuit }} in {{ $labels.job }} has opened"
          description: >-
            Mend the handler or the dependency behind it, and the breaker closes by itself.
            Then run `onceward status`, to see whether the outage left calls parked or dead.

  - name: onceward-errors
    rules:
      - alert: OncewardCallsRefused
        expr: |
          sum by (job) (rate(onceward_calls_total{
            outcome=~"OVERLOADED|STORE_UNAVAILABLE|COMMIT_UNKNOWN|TIMEOUT|CIRCUIT_OPEN|LEASE_LOST|HANDLER_FAILED|HANDLER_CHANGED|ENCRYPTION_KEY_MISSING"
          }[5m]))
          / sum by (job) (rate(onceward_calls_total[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} refuses {{ $value | humanizePercentage }} of calls through a fault on its side"
          description: >-
            The dashboard's "Refusals" gives the reason. Look it up under "Callers are refused" in the runbook.

      - alert: OncewardCallersAtFault
        expr: |
          sum by (job, outcome) (rate(onceward_calls_total{
            outcome=~"KEY_INVALID|KEY_REQUIRED|KEY_REUSED|TENANT_REQUIRED|CALLER_REQUIRED|RATE_LIMITED"
          }[5m]))
          / on (job) group_left sum by (job) (rate(onceward_calls_total[5m])) > 0.05
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} refuses {{ $value | humanizePercentage }} of calls with {{ $labels.outcome }}"
          description: >-
            These calls did nothing. Find the client that sends them, and have it mended or raise its limit.
            docs/callers.md explains the reason.

      - alert: OncewardStoreErrors
        expr: sum by (job) (rate(onceward_store_errors_total[5m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The database or store of {{ $labels.job }} keeps failing"
          description: >-
            Search the log for "the store failed", and follow STORE_UNAVAILABLE under "Callers are refused" in the runbook.

      - alert: OncewardBackgroundErrors
        expr: |
          sum by (job) (rate(onceward_outbox_errors_total[5m])) > 0
          or sum by (job) (rate(onceward_recovery_errors_total[5m])) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "The relay or recovery of {{ $labels.job }} keeps failing to use the database"
          description: >-
            Work may be piling up while the backlog's gauges keep their last values.
            The log has the database's error, and `onceward status` has the true counts.

      - alert: OncewardRedisErrors
        expr: sum by (job, purpose) (rate(onceward_redis_errors_total[5m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The Redis that {{ $labels.job }} uses as a {{ $labels.purpose }} keeps failing"
          description: >-
            The log has the first error of the outage. Mend Redis; docs/redis.md says what calls get until then.
