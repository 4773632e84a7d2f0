package cli

// This file is "pebble enter", which starts a daemon in this process and runs one other command against it.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pebble/pebble/client"
)

// execGrace is how long the program run by "enter exec" has to end after a signal, such as the one that
// "docker stop" sends. It equals the default kill-delay of a service.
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
			// Help needs no daemon. "enter --run help" is refused below, but "enter --run exec --help",
			// which parse has also turned into the help command, is allowed.
			isRunWithHelp := *run && words[0] == helpCommand.name
			if call.command == &helpCommand && !isRunWithHelp {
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

// checkEnterCommand refuses a command that makes no sense against a daemon that has only just started. run
// and verbose are the values of enter's flags.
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

// enter starts a daemon in this process, and runs one command against it. The daemon is then stopped,
// unless staysUp is true and the command has succeeded.
func (a *app) enter(ctx context.Context, settings *daemonFlags, call invocation, staysUp bool) (err error) {
	// The client ignores $PEBBLE_BASEURL, as it must reach the daemon in this process. It needs no retries,
	// because that daemon is either up before the first request or has failed.
	a.client, err = client.New(client.Config{})
	if err != nil {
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
	// The command's outcome is reported now, because stopping the services may take a long time.
	code := a.report(cmp.Or(call.action(ctx, call.args), a.out.Flush()))
	a.client.Close()
	if code != 0 || !staysUp {
		d.Stop()
	}
	return exitWith(cmp.Or(<-exited, code))
}
