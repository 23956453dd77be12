# Tests of when the alerts begin and end: promtool test rules alerts_test.yml
# Each series has one value a minute. "1x3" is four ones, and "0+2x3" is 0 2 4 6.
rule_files:
  - alerts.yml

tests:
  - name: missing metrics fire after five minutes
    interval: 1m
    input_series:
      - series: caddy_request_guard_held_requests
        values: 0 0 stale
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 6m, exp_samples: []}
      - {expr: *firing, eval_time: 7m, exp_samples: [{labels: '{alertname="RequestGuardMetricsMissing"}', value: 1}]}

  - name: an outage fires one alert after a minute, and none once it is over
    interval: 1m
    input_series:
      - &node {series: caddy_request_guard_held_requests, values: 0x40}
      - series: caddy_request_guard_store_up{instance="a", holds="claims", store="redis"}
        values: 1 0x19 1x19
      - series: caddy_request_guard_store_errors_total{instance="a", holds="claims", store="redis"}
        values: 0+5x20 100x19
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: []}
      - {expr: *firing, eval_time: 2m, exp_samples: &down [{labels: '{alertname="RequestGuardStoreDown"}', value: 1}]}
      - {expr: *firing, eval_time: 20m, exp_samples: *down}
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[19m])', eval_time: 40m, exp_samples: []}
    alert_rule_test:
      - alertname: RequestGuardStoreDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, holds: claims, store: redis}
            exp_annotations:
              summary: a cannot use its redis store of claims
              description: Requests are treated as on_error says, and click counts wait in memory. The log has the error.

  - name: lasting failures fire after ten minutes, and a single one never
    interval: 1m
    input_series:
      - *node
      - series: caddy_request_guard_store_errors_total{holds="rules", store="redis"}
        values: 0+1x20
      - series: caddy_request_guard_store_errors_total{holds="budgets", store="file"}
        values: 0 1x19
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: []}
      - {expr: *firing, eval_time: 11m, exp_samples: [{labels: '{alertname="RequestGuardStoreFailing"}', value: 1}]}

  - name: little room fires after five minutes, but not for 55% of a store, nor for bodies in memory
    interval: 1m
    input_series:
      - *node
      - series: caddy_request_guard_store_used_ratio{holds="claims", store="redis"}
        values: 0.7x10
      - series: caddy_request_guard_store_used_ratio{holds="claims", store="local"}
        values: 0.55x10
      - series: caddy_request_guard_bound_used_ratio{by="budgets"}
        values: 0.7x10
      - series: caddy_request_guard_bound_used_ratio{by="bodies_in_memory"}
        values: 1x10
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="RequestGuardStoreNearlyFull"}', value: 1}
          - {labels: '{alertname="RequestGuardBoundNearlyReached"}', value: 1}

  - name: one unknown outcome fires at once, and ends by itself
    interval: 1m
    input_series:
      - *node
      - series: caddy_request_guard_outcomes_total{dry_run="false", outcome="unknown"}
        values: 0 1x30
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: [{labels: '{alertname="RequestGuardOutcomeUnknown"}', value: 1}]}
      - {expr: *firing, eval_time: 16m, exp_samples: []}
