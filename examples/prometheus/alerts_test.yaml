# Each test has one series that should raise its alert, and one that should not.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'pebble_service_failed{service="broken"}', values: 1x10}
      - {series: 'pebble_service_failed{service="recovered"}', values: 0 0 0 0 1 0x5}
    alert_rule_test:
      - eval_time: 5m
        alertname: PebbleServiceFailed
        exp_alerts:
          - exp_labels: {service: broken, severity: critical}
            exp_annotations:
              summary: Service broken cannot start, or keeps exiting. Run "pebble status broken".

  - interval: 1m
    input_series:
      - {series: 'pebble_check_up{check="down"}', values: 0x10}
      - {series: 'pebble_check_up{check="recovered"}', values: 1 1 1 1 0 1x5}
    alert_rule_test:
      - eval_time: 5m
        alertname: PebbleCheckDown
        exp_alerts:
          - exp_labels: {check: down, severity: critical}
            exp_annotations:
              summary: Check down is down. Run "pebble check down".

  - interval: 1m
    input_series:
      - {series: 'pebble_service_restarts_total{service="crashing", cause="exit"}', values: 0+0.05x60}
      - {series: 'pebble_service_restarts_total{service="crashing", cause="check"}', values: 0+0.05x60}
      - {series: 'pebble_service_restarts_total{service="deployed", cause="config"}', values: 0+1x60}
    alert_rule_test:
      - eval_time: 1h
        alertname: PebbleServiceRestartsOften
        exp_alerts:
          - exp_labels: {service: crashing, severity: warning}
            exp_annotations:
              summary: Service crashing has crashed five times in an hour. Run "pebble history crashing".

  - interval: 1m
    input_series:
      - {series: 'pebble_service_stale{service="old"}', values: 1x20}
      - {series: 'pebble_service_stale{service="changing"}', values: 0x17 1x3}
    alert_rule_test:
      - eval_time: 20m
        alertname: PebbleServiceRunsOldConfig
        exp_alerts:
          - exp_labels: {service: old, severity: warning}
            exp_annotations:
              summary: A change to service old was rolled back, or never replanned. Run "pebble status".

  - interval: 1m
    input_series:
      - {series: 'pebble_status{instance="bad", status="ok"}', values: 0x20}
      - {series: 'pebble_status{instance="good", status="ok"}', values: 1x20}
      - {series: 'pebble_status{instance="good", status="failed"}', values: 0x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: PebbleNotOK
        exp_alerts:
          - exp_labels: {instance: bad, status: ok, severity: warning}
            exp_annotations:
              summary: What runs is not what the plan says. Run "pebble status".

  - interval: 1m
    input_series:
      - {series: 'pebble_proxy_turned_away_total{service="now"}', values: 0x8 3x2}
      - {series: 'pebble_proxy_turned_away_total{service="earlier"}', values: 0 3x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: PebbleProxyTurnsClientsAway
        exp_alerts:
          - exp_labels: {service: now, severity: critical}
            exp_annotations:
              summary: Clients of service now have waited in vain, or met a bound. Run "pebble warnings".

  - interval: 1m
    input_series:
      - {series: 'pebble_proxy_requests_total{service="often", class="2xx"}', values: 0+90x10}
      - {series: 'pebble_proxy_requests_total{service="often", class="5xx"}', values: 0+10x10}
      - {series: 'pebble_proxy_requests_total{service="seldom", class="2xx"}', values: 0+99x10}
      - {series: 'pebble_proxy_requests_total{service="seldom", class="5xx"}', values: 0+1x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: PebbleProxyErrors
        exp_alerts:
          - exp_labels: {service: often, severity: warning}
            exp_annotations:
              summary: Service often fails more than 5% of its requests.
