package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pebble/pebble/client"
)

// execGrace is how long the command of "enter exec" has to end after a signal,
// such as that of "docker stop". It is the default kill-delay of a service.
const execGrace = 5 * time.Second

var enterCommand = command{
	name: "enter", usage: "[COMMAND [ARG...]]", maxArgs: many, hidden: true, local: true, passthrough: true,
	summary: "Run the daemon as a container's entrypoint, with a command against it",
	details: `Alone, this is "pebble run". With a command, services start only under --run.

  version, plan, services, ls  answer, then shut down; --run is refused
  exec                         run it, shut down, and exit with its code
  start                        start the services, and keep running
  stop                         stop the services, and keep running; needs --run
  help                         start no daemon`,
	example: "pebble enter --run exec sh",
	setup: func(a *app, flags *flagSet) action {
		settings := flags.daemon()
		run := flags.Bool("run", false, "start the enabled services before the command")
		return func(ctx context.Context, words []string) error {
			if len(words) == 0 {
				return a.serve(settings)
			}
			if _, err := a.find(words[0]); err != nil {
				return fmt.Errorf(`unknown command %q (to run a program: pebble enter exec %s)`, words[0], words[0])
			}
			call, err := a.parse(words)
			if err != nil {
				return err
			}
			// "enter --run exec --help" has become "help", but is not refused.
			if call.command == &helpCommand && (!*run || words[0] != helpCommand.name) {
				return call.action(ctx, call.args)
			}
			if err := checkEnterCommand(call.command, *run, settings.Verbose); err != nil {
				return err
			}
			staysUp := call.command == &startCommand || call.command == &stopCommand
			settings.Hold = !*run
			settings.Quiet = !staysUp
			settings.NeedAPI = true
			return a.enter(ctx, settings, call, staysUp)
		}
	},
}

// checkEnterCommand refuses a command that makes no sense against a daemon that has
// only just started.
func checkEnterCommand(cmd *command, run, verbose bool) error {
	switch cmd {
	case &helpCommand, &versionCommand, &planCommand, &servicesCommand, &lsCommand:
		if run {
			return fmt.Errorf("cannot use --run with \"enter %s\"", cmd.name)
		}
	case &execCommand:
		if verbose {
			return errors.New(`cannot use --verbose with "enter exec": the outputs would be mixed`)
		}
	case &stopCommand:
		if !run {
			return errors.New(`cannot use "enter stop" without --run: nothing would be running`)
		}
	case &startCommand:
	default:
		return fmt.Errorf(`cannot use %q with "enter" (see "pebble help enter")`, cmd.name)
	}
	return nil
}

// enter runs one command against a daemon in this process.
func (a *app) enter(ctx context.Context, settings *daemonFlags, call invocation, staysUp bool) (err error) {
	// This is our own daemon, whatever $PEBBLE_BASEURL says, and it is up
	// before the first request or never.
	if a.client, err = client.New(client.Config{}); err != nil {
		return err
	}
	d, err := a.startDaemon(settings)
	if err != nil {
		return err
	}
	exited := make(chan int, 1)
	go func() { exited <- d.Wait() }()
	select {
	case <-d.Autostarted():
	case code := <-exited:
		return exitWith(code)
	}

	if call.command == &execCommand {
		a.ownsDaemon = true
		d.ExpectStop(execGrace)
	}
	// The outcome is reported now, as stopping the services may take long.
	code := a.report(cmp.Or(call.action(ctx, call.args), a.out.Flush()))
	a.client.Close()
	if code != 0 || !staysUp {
		d.Stop()
	}
	return exitWith(cmp.Or(<-exited, code))
}
