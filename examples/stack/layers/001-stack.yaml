summary: PostgreSQL, a migration, gunicorn and nginx, each when the last is ready

services:
  initdb:
    override: replace
    startup: enabled
    type: oneshot
    working-dir: /tmp/pebble-stack
    command: initdb --pgdata data --username app --auth trust --no-locale --encoding UTF8 --no-sync
    creates: data/PG_VERSION

  db:
    override: replace
    startup: enabled
    requires: [initdb]
    working-dir: /tmp/pebble-stack
    command: postgres -D data -h 127.0.0.1 -p ${ports.sql} -k ''
    # PostgreSQL's backends leave its process group. A backend that outlived a crash would block the restart.
    stop-mode: leader
    restart-limit: {count: 5, within: 10m, then: exit}
    health: ready
    # SIGINT is PostgreSQL's fast shutdown. After SIGTERM it would wait for every client to disconnect.
    stop-signal: SIGINT
    ports:
      sql: 127.0.0.1:5433
    ready:
      # The port would not do, as it opens before the database takes queries.
      check: db-up
      timeout: 1m

  migrate:
    override: replace
    startup: enabled
    type: oneshot
    requires: [db]
    working-dir: /tmp/pebble-stack
    command: psql postgresql://app@127.0.0.1:${ports.sql}/postgres -X -1 -v ON_ERROR_STOP=1 -f migration.sql
    watch: [migration.sql]
    job-timeout: 10m

  vacuum:
    override: replace
    startup: enabled
    type: oneshot
    requires: [db]
    cron: "0 3 * * *"
    job-timeout: 1h
    command: vacuumdb -h 127.0.0.1 -p ${ports.sql} -U app --analyze postgres

  app:
    override: replace
    startup: enabled
    requires: [db, migrate]
    working-dir: /tmp/pebble-stack
    # Without --preload, gunicorn says that it is ready before it has loaded the app.
    command: gunicorn --preload --workers 2 app:app
    environment:
      DATABASE_URL: postgresql://app@127.0.0.1:${ports.sql}/postgres
      WORD: visit
    watch: [app.py]
    # A signal to the whole group would also end the psql that a request in progress is running.
    stop-mode: leader
    ports:
      app: 127.0.0.1:8081
    listen: [app]
    ready:
      notify: true
    update:
      order: start-first
      on-failure: rollback

  proxy:
    override: replace
    startup: enabled
    requires: [app]
    working-dir: /tmp/pebble-stack
    # The variable NGINX tells nginx that descriptor 3 is a socket that it has been passed.
    command: env NGINX=3; nginx -p ./ -e stderr -c nginx.conf -g 'daemon off;'
    watch: [nginx.conf]
    preflight: nginx -p ./ -e stderr -c nginx.conf -t -q
    reload-signal: SIGHUP
    stop-signal: SIGQUIT
    ports:
      http: 127.0.0.1:8080
    listen: [http]
    # On a blocking socket, nginx's workers can hang in accept.
    listen-nonblocking: true
    update:
      order: start-first
      on-failure: rollback

checks:
  db-up:
    override: replace
    level: ready
    exec:
      command: pg_isready -h 127.0.0.1 -p ${ports.sql} -U app -d postgres
