summary: The check, on the port that the webhook listens on

checks:
  webhook-up:
    override: merge
    tcp:
      port: 4443
