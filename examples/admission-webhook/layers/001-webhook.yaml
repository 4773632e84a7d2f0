summary: The webhook, with its check on the wrong port

services:
  admission-webhook:
    override: replace
    command: admission-webhook 4443
    startup: enabled
    backoff-delay: 100ms
    on-check-failure:
      webhook-up: restart

checks:
  webhook-up:
    override: replace
    period: 500ms
    threshold: 4
    tcp:
      port: 3333
