// Package daemon is the running program. It locks the directory $PEBBLE, serves the API, and shuts down in order.
//
// The handlers here only decode, authorize and encode. All supervision is done by package overlord, which holds the
// managers of the plan, the services, the checks and the saved state.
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
	// Dir is $PEBBLE, and Socket is the path of the API's unix socket.
	Dir, Socket string
	// Files, if there are any, are the layers to run in place of those in Dir.
	Files []string
	// CopyOnce is a directory whose content is copied into Dir, if Dir is empty.
	CopyOnce string
	// HTTP and HTTPS are further addresses to listen on, if not empty.
	HTTP, HTTPS string

	// CreateDirs makes Dir if it is missing.
	CreateDirs bool
	// Hold keeps the enabled services from starting until they are asked for.
	Hold bool
	// Verbose copies the services' output to stdout.
	Verbose bool
	// NoPersist keeps all state in memory.
	NoPersist bool
	// RecordGroups makes one exception to NoPersist. See overlord.Options.
	RecordGroups bool
	// PersistLayers saves the layers that are added through the API.
	PersistLayers bool
	// Quiet turns the daemon's own log off, and Debug adds DEBUG lines to that log.
	Quiet, Debug bool
	// LogFormat is how Verbose writes the services' output.
	LogFormat servicelog.Format
	// EchoStyle and LogStyle, unless they are nil, suit that output and the daemon's own log to a terminal.
	EchoStyle, LogStyle *logger.TerminalStyle
	// NeedAPI makes it an error if the socket cannot be made.
	NeedAPI bool

	// Args are the arguments that --args gives to services.
	Args []plan.ServiceArgs
	// Identities are those of --identities, which are put in force at the start.
	Identities map[string]*client.Identity

	// Outer is the socket of the daemon that this daemon has taken over, if any. See package takeover.
	Outer string
	// Stdout and Stderr stand in for the process's own, unless they are nil.
	Stdout, Stderr *os.File
}

// Daemon is a started daemon. Its owner must call Wait.
type Daemon struct {
	api    api
	server server
	// stopServing cancels api.serving.
	stopServing context.CancelFunc
	signals     <-chan os.Signal
	// endings has room for one request to shut down. Later requests are discarded.
	endings     chan supervise.Ending
	autostarted chan struct{}
	// stopped is closed by Stop.
	stopped chan struct{}
	// ownerGrace is the time.Duration that ExpectStop was given.
	ownerGrace atomic.Int64
	// lock holds the lock on $PEBBLE for as long as it is open.
	lock    *os.File
	systemd systemd
}

// Start returns once the API is up and the enabled services have begun to start. If it returns an error, no service has
// been started.
func Start(opts Options) (*Daemon, error) {
	d := &Daemon{
		endings:     make(chan supervise.Ending, 1),
		autostarted: make(chan struct{}),
		stopped:     make(chan struct{}),
	}
	// Files are run from a terminal, which may be closed. Any other daemon can always be stopped with SIGHUP.
	d.signals = catchSignals(len(opts.Files) > 0)
	lowerGCPercent()
	var stderr io.Writer = cmp.Or(opts.Stderr, os.Stderr)
	if opts.Quiet {
		stderr = io.Discard
	}
	d.api.limits = newLimits()
	d.server.limits = d.api.limits
	d.api.log = logger.NewWithStyle(stderr, opts.Debug, opts.LogStyle)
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

// open does every step of the start that can fail.
func (d *Daemon) open(opts Options) (err error) {
	switch {
	case opts.NoPersist && opts.HTTPS != "":
		return errors.New("--https must keep its keys, which PEBBLE_PERSIST=never forbids")
	case opts.NoPersist && opts.PersistLayers:
		return errors.New("--persist-layers must save layers, which PEBBLE_PERSIST=never forbids")
	}
	d.lock, err = claimDirectory(opts)
	if err != nil {
		return err
	}
	noAPI, err := d.listen(opts)
	if err != nil {
		return err
	}
	if noAPI != nil && opts.NeedAPI {
		return noAPI
	}
	var echo io.Writer
	if opts.Verbose {
		echo = cmp.Or(opts.Stdout, os.Stdout)
	}
	var idsAbove uint64
	if opts.Outer != "" {
		d.api.outer = newOuter(opts.Outer)
		idsAbove = maxOuterID
	}
	d.api.info = client.SystemInfo{
		BootID:       newBootID(),
		Version:      version.String(),
		HTTPAddress:  opts.HTTP,
		HTTPSAddress: opts.HTTPS,
	}
	d.api.Overlord, err = overlord.New(overlord.Options{
		Dir:           opts.Dir,
		Files:         opts.Files,
		Args:          opts.Args,
		Identities:    opts.Identities,
		NoPersist:     opts.NoPersist,
		RecordGroups:  opts.RecordGroups,
		PersistLayers: opts.PersistLayers,
		Log:           d.api.log,
		IDsAbove:      idsAbove,
		Echo:          echo,
		EchoFormat:    opts.LogFormat,
		EchoStyle:     opts.EchoStyle,
		End:           d.end,
	})
	if err == nil && noAPI != nil {
		d.api.Report(client.ReasonDaemon, "socket", noAPI)
	}
	return err
}

// listen opens every listener. A directory that cannot hold the socket is not fatal, because the services can run
// without the API. That failure is returned as noAPI instead of err.
func (d *Daemon) listen(opts Options) (noAPI, err error) {
	listener, err := listenUnix(opts.Socket)
	diskRefuses := errors.Is(err, unix.EROFS) || errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT)
	dirIsForbidden := errors.Is(err, fs.ErrPermission) && filepath.Dir(opts.Socket) == filepath.Clean(opts.Dir)
	switch {
	case diskRefuses || dirIsForbidden:
		noAPI = fmt.Errorf("there is no API socket (set PEBBLE_SOCKET to a writable place): %w", err)
	case err != nil:
		return nil, err
	default:
		d.server.addListener(listener, unixSocket, nil)
	}
	if opts.HTTP != "" {
		listener, err = net.Listen("tcp", opts.HTTP)
		if err != nil {
			return nil, fmt.Errorf("cannot listen on --http %q: %w", opts.HTTP, err)
		}
		d.server.addListener(listener, plainHTTP, nil)
	}
	if opts.HTTPS != "" {
		d.api.tls, err = tlsstate.New(opts.Dir)
		if err != nil {
			return nil, err
		}
		listener, err = net.Listen("tcp", opts.HTTPS)
		if err != nil {
			return nil, fmt.Errorf("cannot listen on --https %q: %w", opts.HTTPS, err)
		}
		d.server.addListener(listener, secureHTTP, d.api.tls.Config())
	}
	return noAPI, nil
}

// newBootID returns a random UUID. The Juju orchestrator sends an application's layers again when
// the daemon's boot id changes.
func newBootID() string {
	var id [16]byte
	// crypto/rand never returns an error.
	_, _ = rand.Read(id[:])
	// These bits mark the UUID as version 4, of the standard variant.
	id[6] = id[6]&0x0f | 0x40
	id[8] = id[8]&0x3f | 0x80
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

// ExpectStop is for an owner, such as "pebble enter", that runs a command through the API and passes signals on to that
// command. A shutdown then waits for Stop at two points, for up to grace each time. It waits after a signal, so that
// the command can clean up, and again before the API closes, so that the owner can learn how the command ended.
func (d *Daemon) ExpectStop(grace time.Duration) { d.ownerGrace.Store(int64(grace)) }

// awaitOwner waits for Stop, for as long as ExpectStop allowed. Without ExpectStop it returns at once.
func (d *Daemon) awaitOwner() {
	select {
	case <-d.stopped:
	case <-time.After(time.Duration(d.ownerGrace.Load())):
	}
}

// end asks Wait to shut the daemon down. It never blocks, and only the first call has an effect.
func (d *Daemon) end(ending supervise.Ending) {
	select {
	case d.endings <- ending:
	default:
	}
}

// Wait waits for a signal, for Stop, or for the "shutdown" action of a service or a check. It then shuts the daemon
// down and returns the exit code. The API goes on answering until the services have stopped.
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
	printLastOutput(ending.LastOutput)
	return ending.Code
}

// printLastOutput prints the last output of the service that made the daemon exit. It writes to stderr
// directly, because the log may be turned off. It gives up after a second, so that a stderr that nobody
// reads cannot hold up the exit.
func printLastOutput(text string) {
	ctx, written := context.WithTimeout(context.Background(), time.Second)
	go func() {
		defer written()
		if text != "" {
			_, _ = os.Stderr.WriteString(text)
		}
	}()
	<-ctx.Done()
}

// close releases everything that Start acquired, also after a start that failed half way.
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
