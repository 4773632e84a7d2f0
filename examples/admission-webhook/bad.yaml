summary: A typo

services:
  admission-webhook:
    override: merge
    environment:
      POLICY: alow
