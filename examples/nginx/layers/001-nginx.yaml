summary: nginx, reloaded when its config changes, and never with a broken one

services:
  nginx:
    override: replace
    startup: enabled
    working-dir: /tmp/pebble-nginx
    command: nginx -p ./ -e stderr -c nginx.conf -g 'daemon off;'
    watch: [nginx.conf]
    preflight: nginx -p ./ -e stderr -c nginx.conf -t -q
    reload-signal: SIGHUP
    stop-signal: SIGQUIT
    ports:
      http: 127.0.0.1:8080
    ready:
      port: http
