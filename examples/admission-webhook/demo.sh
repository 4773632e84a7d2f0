#!/bin/sh
# Shows a real daemon dealing with a check on the wrong port, and then with a good and a bad change.
# It needs pebble, admission-webhook and webhook-client on the PATH, where "make demo" puts them.
set -eu

cd "$(dirname "$0")"
PEBBLE=$(mktemp -d)
export PEBBLE
unset PEBBLE_SOCKET PEBBLE_BASEURL
cp -R layers "$PEBBLE"

pebble run 2>"$PEBBLE/log" &
daemon=$!
trap 'kill "$daemon"; wait "$daemon"; rm -rf "$PEBBLE"' EXIT
trap 'exit 1' INT TERM

say() { printf '\n=== %s\n' "$*"; }

show() {
	printf '\n$ pebble %s\n' "$*"
	pebble "$@"
}

look() {
	show checks
	show services
}

# await PATTERN ARGS... runs "pebble ARGS..." until its output matches, for 20 s at most.
await() {
	pattern=$1 tries=200
	shift
	until pebble "$@" | grep -Eq "$pattern"; do
		tries=$((tries - 1))
		if [ "$tries" -eq 0 ]; then
			echo "Gave up waiting. Are ports 3333 and 4443 free? The daemon's log:" >&2
			tail "$PEBBLE/log" >&2
			exit 1
		fi
		sleep 0.1
	done
}

say "The webhook listens on 4443, but its check probes 3333."
await '"failures":[23]' checks --format json
look

say "At the fourth failure it is restarted, and the count begins again."
await '"failures":[12].*"restarts":1' checks --format json
look

say "The restarts go on, with counts that never pass the threshold."
await '"failures":[12].*"restarts":3' checks --format json
look
show status || true

say "The corrected layer changes only the check. That makes the service stale."
show add fix corrected.yaml
show services
show replan --dry-run

say "A replan restarts it once, and says why."
show replan
await '"successes":[1-9]' checks --format json
look
show history
show health

say "The same layer and another replan restart nothing."
show add fix corrected.yaml
show replan
show services
show status

say "Now the daemon serves the port for the same webhook, and a client never lets up."
show add guard guarded.yaml --replan
webhook-client http://127.0.0.1:4443/healthz &
client=$!
await '"successes":[1-9]' checks --format json
show ports

say "A good change starts beside the old process, and then takes its traffic."
show add policy good.yaml --replan
show ports

say "A bad change is turned back."
show add typo bad.yaml --replan 2>&1 || true
show status || true
show revert --replan
show status

say "The client saw none of it."
kill "$client"
wait "$client"
