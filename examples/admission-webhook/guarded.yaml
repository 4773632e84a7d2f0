summary: The daemon holds the port, and turns a bad config back

services:
  admission-webhook:
    override: merge
    ports:
      https: 127.0.0.1:4443
    listen: [https]
    ready:
      notify: true
    update:
      order: start-first
      on-failure: rollback

checks:
  # The daemon now holds the port open, so a TCP check would pass even with no webhook. This one uses HTTP.
  webhook-up:
    override: replace
    period: 500ms
    threshold: 4
    http:
      url: http://127.0.0.1:${ports.https}/healthz
