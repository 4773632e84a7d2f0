package tests

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// This file holds the clients that call a proxied service while its config changes.

// loadPause paces the clients, so that they leave the cores to other suites. No test depends on its length.
const loadPause = 10 * time.Millisecond

// proxyLoad is a set of clients that each send one request after another. A client that loses a request
// fails the test, and ends.
type proxyLoad struct {
	site *proxiedSite
	// answered has a count for each client.
	answered []*atomic.Int64
	hasLost  atomic.Bool
	stop     func()
}

// startLoad starts two clients of each kind. All but those of the last kind keep one connection throughout.
func (w *proxiedSite) startLoad(getPath, postPath string) *proxyLoad {
	kinds := map[string]func(proxyClient) (string, error){
		"GET":                     func(conn proxyClient) (string, error) { return conn.get(getPath) },
		"POST":                    func(conn proxyClient) (string, error) { return conn.post(postPath) },
		"slow POST":               func(conn proxyClient) (string, error) { return conn.postSlowly(postPath) },
		"GET on a new connection": func(proxyClient) (string, error) { return getOnce(w.address(), getPath) },
	}
	ctx, cancel := context.WithCancel(w.ctx)
	var running sync.WaitGroup
	load := &proxyLoad{site: w, stop: func() { cancel(); running.Wait() }}
	for kind, request := range kinds {
		for range 2 {
			conn, answered := w.connect(), new(atomic.Int64)
			load.answered = append(load.answered, answered)
			running.Go(func() {
				for ; ctx.Err() == nil; time.Sleep(loadPause) {
					if _, err := request(conn); err != nil {
						w.c.Errorf("a %s was lost: %v", kind, err)
						load.hasLost.Store(true)
						return
					}
					answered.Add(1)
				}
			})
		}
	}
	w.f.cleanup(load.stop)
	return load
}

func getOnce(address, path string) (string, error) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return "", err
	}
	defer reset(conn)
	return newProxyClient(conn).get(path)
}

// reset closes a connection so that it leaves no socket in TIME_WAIT. Thousands of those would slow every
// later test that reads the kernel's table of sockets.
func reset(conn net.Conn) {
	// This fails only if the connection is closed already.
	_ = conn.(*net.TCPConn).SetLinger(0)
	conn.Close()
}

func (conn proxyClient) post(path string) (string, error) {
	return conn.finish(postHeaders(path) + postBody)
}

// postSlowly sends the body a byte at a time. Its client thus nearly always has a request open, which a
// process must finish before it may be stopped.
func (conn proxyClient) postSlowly(path string) (string, error) {
	err := conn.send(postHeaders(path))
	for i := 0; err == nil && i < len(postBody); i++ {
		time.Sleep(2 * loadPause)
		err = conn.send(postBody[i : i+1])
	}
	if err != nil {
		return "", err
	}
	return conn.finish("")
}

// untilEachIsAnswered waits until every client has had another answer.
func (load *proxyLoad) untilEachIsAnswered() {
	var before []int64
	for _, answered := range load.answered {
		before = append(before, answered.Load())
	}
	for i, answered := range load.answered {
		load.site.until("a client is answered", func() bool {
			if load.hasLost.Load() {
				load.site.c.Fatalf("a request was lost:\n%s", load.site.logTail())
			}
			return answered.Load() > before[i]
		})
	}
}

func (load *proxyLoad) total() (total int64) {
	for _, answered := range load.answered {
		total += answered.Load()
	}
	return total
}
