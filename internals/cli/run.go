package cli

// This file has the commands that run the daemon in this process.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/daemon"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/servicelog"
	"github.com/pebble/pebble/internals/takeover"
	"github.com/pebble/pebble/internals/version"
)

var runCommand = command{
	name: "run", usage: "[FILE...]", maxArgs: many, local: true,
	summary: "Run the daemon, and start the services that are enabled",
	details: `The daemon stays in the foreground, and reads its layers from $PEBBLE/layers.
SIGTERM or SIGINT stops the services in order, and then the daemon.

With FILE, it runs those layers instead, and shows the services' output. Their
paths start from each file's directory. Unless $PEBBLE is set, no state is kept,
and other commands find the daemon when they are run in the same directory.`,
	example: `pebble run app.yaml --args web --port 8080 \; --http :4000`,
	setup: func(a *app, flags *flagSet) action {
		settings := flags.daemon()
		return func(_ context.Context, files []string) error {
			if len(files) > 0 {
				return a.runFiles(settings, files)
			}
			return a.serve(settings)
		}
	},
}

// daemonFlags are the flags that run and enter share.
type daemonFlags struct {
	daemon.Options
	args           wordLists
	identitiesFile string
}

var logFormats = []servicelog.Format{servicelog.Text, servicelog.Raw, servicelog.JSON}

// daemon declares the flags that configure the daemon.
func (f *flagSet) daemon() *daemonFlags {
	var d daemonFlags
	f.BoolVar(&d.CreateDirs, "create-dirs", false, "create $PEBBLE if it is missing")
	f.BoolVar(&d.Hold, "hold", false, "start no services")
	f.StringVar(&d.HTTP, "http", "", "also serve health and metrics on `ADDR`, such as :4000")
	f.StringVar(&d.HTTPS, "https", "", "also serve the whole API on `ADDR`, over TLS")
	f.BoolVarP(&d.Verbose, "verbose", "v", false, "copy the services' output to stdout")
	choiceFlag(f, &d.LogFormat, "log-format", "the `FORMAT` of that copy", logFormats...)
	f.Var(&d.args, "args", "replace a service's default arguments: `SERVICE [ARG...] [;]`")
	f.StringVar(&d.identitiesFile, "identities", "", "add, update or remove the identities in `FILE` first")
	f.BoolVar(&d.PersistLayers, "persist-layers", false, "keep the layers added through the API for the next run")
	return &d
}

// options returns the daemon's options, from the flags, the environment, and the file that --identities
// names.
func (d *daemonFlags) options() (options daemon.Options, err error) {
	options = d.Options
	// The socket's path is left relative if it is so, as a whole path may be too long for a socket.
	options.Socket = client.SocketPath()
	options.Dir, err = absoluteDir()
	if err != nil {
		return options, err
	}
	options.CopyOnce = os.Getenv("PEBBLE_COPY_ONCE")
	options.NoPersist = os.Getenv("PEBBLE_PERSIST") == "never"
	options.Debug = debugging()
	options.Verbose = options.Verbose || os.Getenv("PEBBLE_VERBOSE") == "1"
	options.Quiet = options.Quiet && !options.Verbose
	options.LogFormat = cmp.Or(options.LogFormat, servicelog.Format(os.Getenv("PEBBLE_LOG_FORMAT")))
	if options.LogFormat != "" && !slices.Contains(logFormats, options.LogFormat) {
		return options, fmt.Errorf("PEBBLE_LOG_FORMAT must be text, raw or json, not %q", options.LogFormat)
	}
	for _, words := range d.args {
		if len(words) == 0 {
			return options, errors.New("--args requires a service name")
		}
		options.Args = append(options.Args, plan.ServiceArgs{Service: words[0], Args: words[1:]})
	}
	if d.identitiesFile != "" {
		options.Identities, err = readIdentities(d.identitiesFile, client.IdentityActionReplace)
	}
	return options, err
}

// absoluteDir returns the daemon's directory. It replaces a relative $PEBBLE, as the services inherit that variable,
// and may run in other directories.
func absoluteDir() (string, error) {
	if filepath.IsAbs(client.Dir()) {
		return client.Dir(), nil
	}
	dir, err := filepath.Abs(client.Dir())
	if err != nil {
		return "", fmt.Errorf("cannot find the current directory, from which $PEBBLE starts: %w", err)
	}
	return dir, os.Setenv("PEBBLE", dir)
}

// startDaemon starts the daemon.
func (a *app) startDaemon(flags *daemonFlags) (*daemon.Daemon, error) {
	options, err := flags.options()
	if err != nil {
		return nil, a.cannotRun(err)
	}
	d, err := daemon.Start(options)
	return d, a.cannotRun(err)
}

// cannotRun prints why the daemon cannot start, if err is not nil. It leaves out the usual "error: ", because programs
// that launch the daemon look for the words "cannot run daemon".
func (a *app) cannotRun(err error) error {
	if err == nil {
		return nil
	}
	a.printStderr("cannot run daemon: " + escapeLines(err.Error()))
	return exitCode(1)
}

// serve runs the daemon until it shuts down.
func (a *app) serve(flags *daemonFlags) error {
	d, err := a.startDaemon(flags)
	if err != nil {
		return err
	}
	return exitWith(d.Wait())
}

var takeoverCommand = command{
	name: "takeover", local: true,
	summary: "Take the place of the upstream daemon that runs this container",
	details: `This program's daemon becomes the one service of the daemon at $PEBBLE_SOCKET,
takes its plan and identities, restarts its services, and answers at its socket.
After a failure the old daemon goes on as before. A second run changes nothing:
the daemon's version changes only with a new container.`,
	example: "pebble takeover",
	setup: func(a *app, flags *flagSet) action {
		force := flags.Bool("force", false, "take over even from a daemon of this program")
		serve := flags.String("serve", "", "be the new daemon at `SOCKET`; only the old one passes this")
		rehearse := flags.String("rehearse", "", "find obstacles at `SOCKET`; only the old one passes this")
		return func(ctx context.Context, _ []string) error {
			if *rehearse != "" {
				return takeover.Rehearse(ctx, *rehearse)
			}
			if *serve != "" {
				options, err := new(daemonFlags).options()
				if err != nil {
					return err
				}
				return exitWith(takeover.Serve(*serve, options))
			}
			result, err := takeover.Perform(ctx, client.SocketPath(), *force)
			switch {
			case err != nil:
				return fmt.Errorf("cannot take over: %w", err)
			case !result.Already:
				a.printf("Took over: %s answers at %s.\n", escape(result.Version), escape(client.SocketPath()))
			case result.Version == version.String():
				a.printf("Nothing to do: %s answers already.\n", escape(result.Version))
			default:
				a.printf("Nothing to do: %s answers already. This is %s, "+
					"but the version changes only with a new container.\n", escape(result.Version), version.String())
			}
			return nil
		}
	},
}
