
services:
  web:
    override: replace
    startup: enabled
    command: sh -c 'echo $V >>web.seen; exec sleep 600'
    environment: {V: good}
    ready: {delay: 10ms}
    on-check-failure: {up: restart}
    update: {on-failure: rollback}
  site:
    override: replace
    startup: enabled
    command: sh -c '! grep -q bad etc/conf && exec sleep 600'
    files:
      $WORK/etc/conf: {source: $WORK/source}
      $WORK/made/extra: {content: extra}
    on-check-failure: {site-up: restart}
    update: {on-failure: rollback}
checks:
  up: {override: replace, period: 1h, threshold: 1, exec: {command: "true"}}
  site-up: {override: replace, period: 1h, threshold: 1, exec: {command: "true"}}