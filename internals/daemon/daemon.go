// Package daemon is the running program: it claims $PEBBLE, serves the API, and
// shuts down in order. Its handlers decode, authorize and encode; all
// supervision is the overlord's.
package daemon

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/overlord"
	"github.com/pebble/pebble/internals/overlord/tlsstate"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/servicelog"
	"github.com/pebble/pebble/internals/supervise"
	"github.com/pebble/pebble/internals/version"
)

// Options are the flags and the environment of "pebble run".
type Options struct {
	Dir, Socket, CopyOnce string
	// HTTP and HTTPS are further addresses to listen on, if not empty.
	HTTP, HTTPS string

	CreateDirs, Hold, Verbose, NoPersist, PersistLayers bool
	// Quiet drops the daemon's own log, and Debug adds to it.
	Quiet, Debug bool
	// LogFormat is how Verbose writes the services' output.
	LogFormat servicelog.Format
	// NeedAPI makes it an error if the socket cannot be made.
	NeedAPI bool

	Args       []plan.ServiceArgs
	Identities map[string]*client.Identity

	// Outer is the socket of a daemon that this one has taken over, if any.
	Outer string
	// Stdout and Stderr stand in for the process's own, unless they are nil.
	Stdout, Stderr *os.File
}

// Daemon is a started daemon. Its owner must call Wait.
type Daemon struct {
	api         api
	server      server
	stopServing context.CancelFunc
	signals     <-chan os.Signal
	endings     chan supervise.Ending // only the first counts
	autostarted chan struct{}
	stopped     chan struct{} // closed by Stop
	ownerGrace  atomic.Int64  // a time.Duration
	lock        *os.File
	systemd     systemd
}

// Start returns once the API is up and autostart has begun. After an error, no
// service has been started.
func Start(opts Options) (*Daemon, error) {
	d := &Daemon{endings: make(chan supervise.Ending, 1), autostarted: make(chan struct{}), stopped: make(chan struct{})}
	d.signals = catchSignals()
	tightenCollector()
	var stderr io.Writer = cmp.Or(opts.Stderr, os.Stderr)
	if opts.Quiet {
		stderr = io.Discard
	}
	d.api.limits = newLimits()
	d.server.limits = d.api.limits
	d.api.log = logger.New(stderr, opts.Debug)
	d.api.serving, d.stopServing = context.WithCancel(context.Background())
	d.systemd = findSystemd()
	if err := d.open(opts); err != nil {
		d.close()
		return nil, err
	}

	d.api.log.Audit(logger.Warn, fmt.Sprintf("sys_startup:%d", os.Getuid()), "Starting daemon")
	d.api.log.Printf("Started daemon.")
	if opts.Hold {
		close(d.autostarted)
	} else {
		d.api.Autostart(d.autostarted)
	}
	d.server.serve(d.api.router(), d.api.log)
	d.systemd.ready(d.api.serving)
	go func() { d.api.log.Debugf("Reserved %d threads.", process.ReserveThreads()) }()
	return d, nil
}

// open does all that can fail.
func (d *Daemon) open(opts Options) (err error) {
	switch {
	case opts.NoPersist && opts.HTTPS != "":
		return errors.New("--https must keep its keys, which PEBBLE_PERSIST=never forbids")
	case opts.NoPersist && opts.PersistLayers:
		return errors.New("--persist-layers must save layers, which PEBBLE_PERSIST=never forbids")
	}
	if d.lock, err = claimDirectory(opts); err != nil {
		return err
	}
	noAPI, err := d.listen(opts)
	if err != nil || noAPI != nil && opts.NeedAPI {
		return cmp.Or(err, noAPI)
	}
	var echo io.Writer
	if opts.Verbose {
		echo = cmp.Or(opts.Stdout, os.Stdout)
	}
	var idsAbove uint64
	if opts.Outer != "" {
		d.api.outer, idsAbove = newOuter(opts.Outer), maxOuterID
	}
	d.api.info = client.SystemInfo{BootID: newBootID(), Version: version.String(), HTTPAddress: opts.HTTP, HTTPSAddress: opts.HTTPS}
	d.api.Overlord, err = overlord.New(overlord.Options{
		Dir:           opts.Dir,
		Args:          opts.Args,
		Identities:    opts.Identities,
		NoPersist:     opts.NoPersist,
		PersistLayers: opts.PersistLayers,
		Log:           d.api.log,
		IDsAbove:      idsAbove,
		Echo:          echo,
		EchoFormat:    opts.LogFormat,
		End:           d.end,
	})
	if err == nil && noAPI != nil {
		d.api.Report(client.ReasonDaemon, "socket", noAPI)
	}
	return err
}

// listen opens every listener. A directory that cannot hold the socket is not
// fatal, as the services can run without it: that is noAPI.
func (d *Daemon) listen(opts Options) (noAPI, err error) {
	listener, err := listenUnix(opts.Socket)
	unwritable := errors.Is(err, unix.EROFS) || errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) ||
		errors.Is(err, fs.ErrPermission) && filepath.Dir(opts.Socket) == filepath.Clean(opts.Dir)
	switch {
	case unwritable:
		noAPI = fmt.Errorf("there is no API socket (set PEBBLE_SOCKET to a writable place): %w", err)
	case err != nil:
		return nil, err
	default:
		d.server.addListener(listener, unixSocket, nil)
	}
	if opts.HTTP != "" {
		if listener, err = net.Listen("tcp", opts.HTTP); err != nil {
			return nil, fmt.Errorf("cannot listen on --http %q: %w", opts.HTTP, err)
		}
		d.server.addListener(listener, plainHTTP, nil)
	}
	if opts.HTTPS != "" {
		if d.api.tls, err = tlsstate.New(opts.Dir); err != nil {
			return nil, err
		}
		if listener, err = net.Listen("tcp", opts.HTTPS); err != nil {
			return nil, fmt.Errorf("cannot listen on --https %q: %w", opts.HTTPS, err)
		}
		d.server.addListener(listener, secureHTTP, d.api.tls.Config())
	}
	return noAPI, nil
}

// newBootID returns a random UUID. Juju resends a charm's layers when it changes.
func newBootID() string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // never fails
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}

// Overlord is the supervisor behind the API.
func (d *Daemon) Overlord() *overlord.Overlord { return d.api.Overlord }

// Autostarted is closed when the enabled services have started, or have failed to.
func (d *Daemon) Autostarted() <-chan struct{} { return d.autostarted }

// Stop asks for an orderly shutdown. It may be called only once.
func (d *Daemon) Stop() {
	d.end(supervise.Ending{Reason: "its command has finished"})
	close(d.stopped)
}

// ExpectStop is for an owner that runs a command through the API, and passes
// signals on to it. A shutdown then waits for Stop, up to grace each time:
// after a signal, so that the command can clean up, and before the API closes,
// so that the owner can learn how the command ended.
func (d *Daemon) ExpectStop(grace time.Duration) { d.ownerGrace.Store(int64(grace)) }

func (d *Daemon) awaitOwner() {
	select {
	case <-d.stopped:
	case <-time.After(time.Duration(d.ownerGrace.Load())):
	}
}

func (d *Daemon) end(ending supervise.Ending) {
	select {
	case d.endings <- ending:
	default:
	}
}

// Wait waits for a signal, an action or Stop, then shuts down and returns the
// exit code. The API answers until the services have stopped.
func (d *Daemon) Wait() int {
	var ending supervise.Ending
	select {
	case ending = <-d.endings:
	case sig := <-d.signals:
		d.api.ExpectShutdown()
		d.api.log.Printf("Exiting on %s signal.", sig)
		ending.Reason = unix.SignalName(sig.(unix.Signal))
		d.awaitOwner()
	}
	d.api.log.Audit(logger.Warn, fmt.Sprintf("sys_shutdown:%d", os.Getuid()), "Shutting down daemon")
	d.systemd.notify("STOPPING=1")
	d.api.Shutdown(ending.Reason)
	d.awaitOwner()
	d.close()
	tellLastOutput(ending.LastOutput)
	return ending.Code
}

// tellLastOutput bypasses the log, which may be quiet. A stderr that nobody reads must not delay the exit for long.
func tellLastOutput(text string) {
	ctx, written := context.WithTimeout(context.Background(), time.Second)
	go func() {
		defer written()
		if text != "" {
			_, _ = os.Stderr.WriteString(text)
		}
	}()
	<-ctx.Done()
}

func (d *Daemon) close() {
	d.stopServing()
	d.server.close()
	if d.api.Overlord != nil {
		d.api.Close()
	}
	if d.lock != nil {
		d.lock.Close()
	}
	d.api.log.Close()
}

// gcPercent trades a little CPU for a smaller heap: 1,000 services with checks
// settle at 20 MiB, and at 26 MiB without it. It is set here and not through GOGC,
// which the services would inherit.
const gcPercent = 20

// tightenCollector sets gcPercent after the first collection. Set at once, it
// would bring that collection forward, and a daemon with one service would pay
// 0.6 MiB for the collector's tables.
func tightenCollector() {
	runtime.AddCleanup(new([64]byte), func(percent int) { debug.SetGCPercent(percent) }, gcPercent)
}
