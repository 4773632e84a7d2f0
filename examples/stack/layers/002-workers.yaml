summary: Redis, and four RQ workers that are replaced if they leak or hang

services:
  redis:
    override: replace
    startup: enabled
    working-dir: /tmp/pebble-stack
    command: redis-server --bind 127.0.0.1 --port ${ports.redis} --save ''
    ports:
      redis: 127.0.0.1:6380
    ready:
      check: redis-up
    # If Redis hangs during a change to the workers, this restart also shows that the change was not to blame.
    on-check-failure:
      redis-up: restart

  worker:
    override: replace
    startup: enabled
    requires: [redis]
    working-dir: /tmp/pebble-stack
    # These options make RQ record a heartbeat every 5 s, both when idle (the TTL less 15 s) and during a job.
    # There is no --name, as RQ refuses the name of a worker that was killed until its record has expired.
    command: rq worker --url redis://127.0.0.1:${ports.redis} --worker-ttl 20 --job-monitoring-interval 5
    replicas: 4
    # The limit includes the child that RQ forks for each job.
    memory-limit: 256MiB
    # At SIGTERM, RQ finishes its job. If that takes longer than kill-delay, the job's process is killed too.
    stop-mode: leader
    kill-delay: 30s
    ready:
      check: worker-up
    on-check-failure:
      worker-up: restart
    update:
      on-failure: rollback

checks:
  redis-up:
    override: replace
    exec:
      command: redis-cli -e -p ${ports.redis} ping

  worker-up:
    override: replace
    period: 5s
    exec:
      # Because of $MAINPID, each copy is probed, and only a copy that has been silent for 20 s is restarted.
      command: redis-cli -e -p ${ports.redis} --eval /tmp/pebble-stack/heartbeat.lua , $MAINPID 20
