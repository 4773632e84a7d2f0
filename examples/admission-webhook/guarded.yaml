summary: The daemon serves the port, and turns a bad config back

services:
  admission-webhook:
    override: merge
    # Clients use 4443. Each process is given a private port of its own in place of ${ports.web}.
    command: admission-webhook ${ports.web}
    ports:
      web: 127.0.0.1:4443
    proxy:
      web: {mode: http}
    ready:
      check: webhook-up
    update:
      order: start-first
      on-failure: rollback

checks:
  # This check probes the private port, so a new process must pass it before any client is sent there.
  webhook-up:
    override: replace
    period: 500ms
    threshold: 4
    http:
      url: http://127.0.0.1:${ports.web}/healthz
