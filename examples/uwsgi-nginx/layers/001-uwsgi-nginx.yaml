summary: uWSGI behind nginx, in place of supervisord and three scripts

services:
  prestart:
    override: replace
    enabled-if: PRE_START
    type: oneshot
    expand-env: true
    command: sh ${PRE_START}
    before: [uwsgi]
    on-failure: exit

  uwsgi:
    override: replace
    startup: enabled
    expand-env: true
    working-dir: /tmp/pebble-uwsgi-nginx
    command: >-
      uwsgi --master --need-app --wsgi-file main.py --processes ${UWSGI_PROCESSES:-2}
      --hook-master-start "unix_signal:15 gracefully_kill_them_all"
    listen: [/tmp/pebble-uwsgi-nginx/uwsgi.sock]
    ready: {notify: true}
    stop-mode: leader
    on-success: exit
    on-failure: exit

  nginx:
    override: replace
    startup: enabled
    requires: [uwsgi]
    working-dir: /tmp/pebble-uwsgi-nginx
    command: env NGINX=3; nginx -p ./ -e stderr -c live/nginx.conf -g 'daemon off;'
    files:
      live/nginx.conf: {source: nginx.conf, expand: true}
    limits: {nofile: 4096}
    ports: {http: "127.0.0.1:8080"}
    listen: [http]
    # On a blocking socket, nginx's workers can hang in accept.
    listen-nonblocking: true
    stop-signal: SIGQUIT
    on-success: exit
    on-failure: exit
