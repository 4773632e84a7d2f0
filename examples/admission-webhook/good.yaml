summary: A change that works

services:
  admission-webhook:
    override: merge
    environment:
      POLICY: allow
