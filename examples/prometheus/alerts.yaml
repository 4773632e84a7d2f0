# Prometheus alert rules for Pebble's metrics. Check a change with: promtool test rules alerts_test.yaml
groups:
  - name: pebble
    rules:
      - alert: PebbleServiceFailed
        expr: pebble_service_failed == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Service {{ $labels.service }} cannot start, or keeps exiting. Run "pebble status {{ $labels.service }}".

      - alert: PebbleCheckDown
        expr: pebble_check_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Check {{ $labels.check }} is down. Run "pebble check {{ $labels.check }}".

      # A service that lives for some minutes between crashes is "ok" most of the time.
      - alert: PebbleServiceRestartsOften
        expr: sum without (cause) (increase(pebble_service_restarts_total{cause=~"exit|check"}[1h])) >= 5
        labels: {severity: warning}
        annotations:
          summary: Service {{ $labels.service }} has crashed five times in an hour. Run "pebble history {{ $labels.service }}".

      # After a rollback the service works, so nobody would notice that the change is missing.
      - alert: PebbleServiceRunsOldConfig
        expr: pebble_service_stale == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A change to service {{ $labels.service }} was rolled back, or never replanned. Run "pebble status".

      # This covers the rest, such as a full disk, a log target that is down, or a copy that has failed.
      - alert: PebbleNotOK
        expr: pebble_status{status="ok"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: What runs is not what the plan says. Run "pebble status".

      - alert: PebbleProxyTurnsClientsAway
        expr: increase(pebble_proxy_turned_away_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Clients of service {{ $labels.service }} have waited in vain, or met a bound. Run "pebble warnings".

      - alert: PebbleProxyErrors
        expr: |
          sum without (class) (rate(pebble_proxy_requests_total{class="5xx"}[5m]))
            / sum without (class) (rate(pebble_proxy_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Service {{ $labels.service }} fails more than 5% of its requests.
