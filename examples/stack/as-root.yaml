summary: PostgreSQL refuses to run as root

services:
  initdb:
    override: merge
    user: nobody
  db:
    override: merge
    user: nobody
