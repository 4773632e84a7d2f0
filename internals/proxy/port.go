package proxy

import (
	"container/list"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Mode says what a Port carries.
type Mode string

// The modes.
const (
	HTTP Mode = "http"
	TCP  Mode = "tcp"
)

// Trouble is a reason for turning a client away. It is an error, but its owner words it for people.
type Trouble uint8

// The kinds of Trouble.
const (
	TooManyClients Trouble = iota
	IdleClientClosed
	TooManyWaiting
	TooManyLargeHeaders
	// WaitedTooLong means that no process accepted the client within its wait.
	WaitedTooLong
	// WouldLookLocal means that the server could be reached only from a loopback address, although the client is
	// remote.
	WouldLookLocal
	troubleKinds
)

func (Trouble) Error() string { return "the client was turned away" }

const (
	// reportPause is the least time between two reports of one kind of Trouble.
	reportPause = time.Minute
	// acceptPause is the wait after accept has failed, as it does when the whole machine is out of descriptors.
	acceptPause = 50 * time.Millisecond
)

// Options are what a Port works with.
type Options struct {
	// Listener is closed with the Port.
	Listener *net.TCPListener
	Mode     Mode
	Budget   *Budget
	// Report is told of trouble, at most once a minute for each kind. It must not block.
	Report func(Trouble)
}

// Route says where a Port sends new work.
type Route struct {
	// To is empty while no process is ready. Of several, the one with the least open work gets the next.
	To []*Backend
	// Wait is how long a client may wait for a process that accepts it.
	Wait time.Duration
}

// Port is a public port. Its clients wait or are turned away until it is given a Route with a Backend.
type Port struct {
	opts Options
	// http is nil in mode tcp.
	http *httpServer
	// stallTime is the constant of that name, except in tests.
	stallTime time.Duration

	mu    sync.Mutex
	route Route
	// rerouted is closed, and replaced, at each new route.
	rerouted   chan struct{}
	reportedAt [troubleKinds]time.Time
	// turn moves through the route's Backends, so that those with equally little work share what comes.
	turn int
	// waiters has a *waiter for each client that waits for a process, in order of arrival.
	waiters list.List

	clients, accepted, turnedAway atomic.Int64
	replies                       [statusClasses]atomic.Int64
}

// Open begins to serve a listener.
func Open(opts Options, route Route) *Port {
	p := &Port{opts: opts, route: route, rerouted: make(chan struct{}), stallTime: stallTime}
	if opts.Mode == HTTP {
		p.http = serveHTTP(p)
	} else {
		go p.serveTCP()
	}
	return p
}

// Route sends all work that begins from now on to other Backends. It never blocks.
func (p *Port) Route(route Route) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if route.Wait == p.route.Wait && slices.Equal(route.To, p.route.To) {
		return
	}
	if len(route.To) > 0 {
		p.scheduleReleases()
	}
	p.route = route
	close(p.rerouted)
	p.rerouted = make(chan struct{})
}

// Close frees the port, and turns away the clients that wait. Replies that are on their way to clients go on.
func (p *Port) Close() {
	p.Route(Route{})
	p.opts.Listener.Close()
	if p.http != nil {
		p.http.close()
	}
}

// accept returns the next client that the budget has room for. The caller must call release once that client's
// connection is closed. accept fails only when the Port has been closed.
func (p *Port) accept() (*net.TCPConn, error) {
	for {
		conn, err := p.opts.Listener.AcceptTCP()
		switch {
		case errors.Is(err, net.ErrClosed):
			return nil, err
		case err != nil:
			time.Sleep(acceptPause)
		case !p.opts.Budget.admitClient():
			p.shed(TooManyClients)
			abort(conn)
		default:
			p.accepted.Add(1)
			p.clients.Add(1)
			return conn, nil
		}
	}
}

func (p *Port) release() {
	p.clients.Add(-1)
	p.opts.Budget.releaseClient()
}

// shed counts a client that is turned away, and reports why unless that has been reported lately.
func (p *Port) shed(why Trouble) {
	p.turnedAway.Add(1)
	p.mu.Lock()
	isNews := time.Since(p.reportedAt[why]) >= reportPause
	if isNews {
		p.reportedAt[why] = time.Now()
	}
	p.mu.Unlock()
	if isNews {
		p.opts.Report(why)
	}
}

// statusClasses is how many classes of HTTP status there are, from 1xx to 5xx.
const statusClasses = 5

// Stats is what a Port is doing, and has done since it was opened.
type Stats struct {
	// Clients counts the open connections of clients. Waiting counts those of them that wait for a process.
	Clients, Waiting int
	// Accepted counts the connections that have been let in, and TurnedAway the clients that met some Trouble.
	Accepted, TurnedAway int
	// Replies counts HTTP replies by class, from 1xx. It includes the Port's own 502 and 503.
	Replies [statusClasses]int
}

// Stats returns the Port's counts.
func (p *Port) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := Stats{
		Clients:    int(p.clients.Load()),
		Waiting:    p.waiters.Len(),
		Accepted:   int(p.accepted.Load()),
		TurnedAway: int(p.turnedAway.Load()),
	}
	for class := range p.replies {
		stats.Replies[class] = int(p.replies[class].Load())
	}
	return stats
}

func (p *Port) countReply(status int) { p.replies[min(status/100, statusClasses)-1].Add(1) }

// abort closes a connection with a reset, so that its peer does not take the end for an orderly one.
func abort(conn *net.TCPConn) {
	// If this fails, the connection is broken already.
	_ = conn.SetLinger(0)
	conn.Close()
}
