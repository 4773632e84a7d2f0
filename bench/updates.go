package main

import (
	"fmt"
	"os"
	"time"

	"github.com/pebble/pebble/client"
)

const (
	requestPause = 10 * time.Millisecond
	// loadWindow outlasts the slowest recovery: the ready timeout, and then a boot.
	loadWindow = 6 * time.Second
)

// update returns a case that counts the requests that are lost in a replan. The replan uses the given
// update order, and its new config makes the server behave as next says.
func update(order string, next behaviour) func(*subject) []figure {
	return func(s *subject) []figure {
		address := startServer(s, order)
		return underLoad(address, func() {
			const merge = "services: {web: {override: merge, environment: {BEHAVIOUR: %s, RELEASE: second}}}"
			layer := fmt.Sprintf(merge, next)
			check(s.AddLayer(s.ctx, client.Layer{Label: "next", YAML: layer}))
			must(s.Replan(s.ctx))
		})
	}
}

func killServer(s *subject) []figure {
	address := startServer(s, "stop-first")
	pid := must(ask(address))
	return underLoad(address, func() { kill(pid) })
}

// startServer starts a daemon that runs this program as a server, and waits until the server answers.
// The peer's layer has only the keys that upstream knows.
func startServer(s *subject, order string) (address string) {
	free := newTarget()
	address = free.Addr().String()
	free.Close()
	keys := fmt.Sprintf("command: %s %s %s", must(os.Executable()), serveFlag, address)
	keys += fmt.Sprintf(", environment: {BEHAVIOUR: %s}", works)
	if !s.isPeer {
		keys += fmt.Sprintf(", ports: {http: %q}, listen: [http], ready: {notify: true, timeout: 3s}", address)
		keys += fmt.Sprintf(", update: {order: %s, on-failure: rollback}", order)
	}
	s.start(fmt.Sprintf("services: {web: {override: replace, startup: enabled, %s}}", keys))
	for _, err := ask(address); err != nil; _, err = ask(address) {
		check(s.ctx.Err())
		time.Sleep(requestPause)
	}
	return address
}

// underLoad makes one request after another while disturb takes effect.
func underLoad(address string, disturb func()) []figure {
	result := make(chan []figure, 1)
	go func() {
		var failed float64
		var gap time.Duration
		began := time.Now()
		for answered := began; time.Since(began) < loadWindow; time.Sleep(requestPause) {
			_, err := ask(address)
			gap = max(gap, time.Since(answered))
			if err != nil {
				failed++
			} else {
				answered = time.Now()
			}
		}
		result <- []figure{{"failed requests", failed}, {"longest gap, ms", milliseconds(gap)}}
	}()
	disturb()
	return <-result
}
