summary: nginx, reloaded when its config changes, and taken back if the new config does not work

services:
  nginx:
    override: replace
    startup: enabled
    working-dir: /tmp/pebble-nginx
    command: nginx -p ./ -e stderr -c live/nginx.conf -g 'daemon off;'
    files:
      live/nginx.conf: {source: nginx.conf, expand: true}
    preflight: nginx -p ./ -e stderr -c live/nginx.conf -t -q
    reload-signal: SIGHUP
    stop-signal: SIGQUIT
    ports:
      http: 127.0.0.1:8080
    ready:
      port: http
    on-check-failure:
      nginx-up: restart
    update:
      on-failure: rollback
      monitor: 15s

checks:
  nginx-up:
    override: replace
    period: 1s
    http:
      url: http://127.0.0.1:${ports.http}/
