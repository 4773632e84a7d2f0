
services:
  web: {override: replace, command: sleep 3600, startup: enabled}
  broken: {override: replace, command: sh -c 'echo no config; exit 3', startup: enabled, on-failure: ignore}
checks:
  up: {override: replace, startup: disabled, period: 1h, exec: {command: "true"}}