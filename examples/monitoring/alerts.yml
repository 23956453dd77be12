# Prometheus alert rules for Request Guard. docs/monitoring.md explains them.
# After a change, run: promtool test rules alerts_test.yml
groups:
  - name: request-guard
    rules:
      - alert: RequestGuardMetricsMissing
        expr: absent(caddy_request_guard_held_requests)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: No node reports Request Guard's metrics
          description: No other alert can fire. Check the scrape's target, and that Caddy's config has one of the directives.

      - alert: RequestGuardStoreDown
        expr: caddy_request_guard_store_up == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot use its {{ $labels.store }} store of {{ $labels.holds }}"
          description: Requests are treated as on_error says, and click counts wait in memory. The log has the error.

      # A single failure keeps this true for five minutes, so only lasting ones reach ten.
      - alert: RequestGuardStoreFailing
        expr: increase(caddy_request_guard_store_errors_total[5m]) > 0 unless caddy_request_guard_store_up == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Calls of {{ $labels.instance }} to its {{ $labels.store }} store of {{ $labels.holds }} keep failing"
          description: The store is full or comes and goes, or budgets or bans cannot be saved or read. The log has the error.

      - alert: RequestGuardStoreNearlyFull
        # Responses are dropped from 69% of a file or database, and from 75% of memory or Redis.
        expr: caddy_request_guard_store_used_ratio{store!="redis"} >= 0.6 or caddy_request_guard_store_used_ratio >= 0.7
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.store }} store of {{ $labels.holds }} of {{ $labels.instance }} is nearly full"
          description: Raise max_memory or max_disk, or Redis's maxmemory.

      # From 0.75, the clients that hold most get no more. Bodies that find no memory only go to disk.
      - alert: RequestGuardBoundNearlyReached
        expr: caddy_request_guard_bound_used_ratio{by!="bodies_in_memory"} >= 0.7
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is near its bound on {{ $labels.by }}"
          description: Look for a flood, or a slow backend or store. max_memory and max_temp_disk raise two of the bounds.

      - alert: RequestGuardRequestsFailing
        expr: |
          sum without (zone, dry_run) (
            increase(caddy_request_guard_submissions_total{dry_run="false", result=~"store_unavailable|no_room"}[5m])
            or
            increase(caddy_request_guard_clicks_total{dry_run="false", result=~"store_unavailable|no_room|amount_unusable"}[5m])
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} answers requests with the error {{ $labels.result }}"
          description: A store is down or full, a bound is reached, or a placeholder gives no limit or cost. The log says which.

      - alert: RequestGuardRequestsUnguarded
        expr: increase(caddy_request_guard_submissions_total{dry_run="false", result="unguarded"}[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} lets writes through unchecked"
          description: Their store fails and on_error is allow, so duplicates may have run.

      - alert: RequestGuardOutcomeUnknown
        expr: increase(caddy_request_guard_outcomes_total{dry_run="false", outcome="unknown"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "A write on {{ $labels.instance }} may or may not have run"
          description: Its retries are refused. "caddy submissions" lists the stuck writes. Ask the backend whether each ran.

      - alert: RequestGuardResponsesDropped
        expr: increase(caddy_request_guard_responses_dropped_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.store }} store of {{ $labels.instance }} drops responses for lack of room"
          description: Their keys stay guarded, but a retry gets 409 in place of the response. Give the store more room.

      - alert: RequestGuardRecordsDropped
        expr: increase(caddy_request_guard_records_dropped_total[15m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} loses click counts of the zone {{ $labels.zone }}"
          description: Their store has not taken them, and they can wait no longer. Limits still apply.

      - alert: RequestGuardZoneFull
        expr: increase(caddy_request_guard_records_overflow_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "The zone {{ $labels.zone }} has no room for new users' records"
          description: They count under the user (overflow). Raise max_records if you need their totals.

      - alert: RequestGuardFileLost
        expr: increase(caddy_request_guard_files_lost_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "A file of {{ $labels.instance }} was deleted or replaced while in use"
          description: The log names the file, and says whether it was written back. Find what removed it.
