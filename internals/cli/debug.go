package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/pebble/pebble/client"
)

var debugCommand = command{
	name: "debug", usage: "stacks|profile [heap|cpu]", maxArgs: 2,
	summary: "Print the daemon's stacks, or take a profile of it",
	details: `"stacks" prints what each of the daemon's goroutines is doing, even if the
daemon is stuck. "profile heap" shows what holds its memory, and "profile cpu"
where its time goes. Read a profile with "go tool pprof". Only admins may ask.`,
	example: "pebble debug stacks\npebble debug profile cpu --duration 10s -o cpu.pprof",
	setup: func(a *app, flags *flagSet) action {
		output := flags.StringP("output", "o", "", "write to this `FILE` instead of stdout")
		duration := flags.duration("duration", fmt.Sprintf(
			"profile the CPU for this `DURATION` (default %s, at most %s)",
			client.DefaultProfileDuration, client.MaxProfileDuration))
		flags.require(func() error { return checkDebugArgs(flags, *duration) })
		return func(ctx context.Context, args []string) error {
			switch {
			case len(args) == 0:
				// Upstream's command of this name succeeds when it has no arguments, so this one must too.
				a.remark(`Nothing was asked for (see "pebble help debug").`)
				return nil
			case args[0] == "stacks":
				return a.writeDebugOutput(ctx, *output, a.client.Stacks)
			default:
				return a.profile(ctx, client.ProfileKind(args[1]), *duration, *output)
			}
		}
	},
}

// checkDebugArgs refuses a command line that the debug command could not carry out.
func checkDebugArgs(flags *flagSet, duration time.Duration) error {
	args := flags.Args()
	kind := client.ProfileKind(flags.Arg(1))
	switch {
	case len(args) == 0:
	case args[0] == "stacks":
		if len(args) > 1 {
			return fmt.Errorf("too many arguments: %q is not expected (usage: pebble debug stacks)", args[1])
		}
	case args[0] != "profile":
		return fmt.Errorf("unknown debug command %q: it must be stacks or profile", args[0])
	case len(args) == 1:
		return errors.New("missing argument (usage: pebble debug profile heap|cpu)")
	case kind != client.ProfileHeap && kind != client.ProfileCPU:
		return fmt.Errorf("unknown kind of profile %q: it must be heap or cpu", kind)
	}
	switch {
	case !flags.Changed("duration"):
	case kind != client.ProfileCPU:
		return errors.New(`cannot use --duration without "profile cpu"`)
	case duration == 0 || duration > client.MaxProfileDuration:
		return fmt.Errorf("--duration must be positive and at most %s, not %s", client.MaxProfileDuration, duration)
	}
	return nil
}

// profile takes a profile of the daemon, and writes it to the file at path, or to stdout if path is empty.
func (a *app) profile(ctx context.Context, kind client.ProfileKind, duration time.Duration, path string) error {
	if a.isTerminalOutput(path) {
		return errors.New("cannot write a binary profile to a terminal: use --output FILE, or redirect stdout")
	}
	return a.writeDebugOutput(ctx, path, func(ctx context.Context) ([]byte, error) {
		defer a.animate(func(frame int) string { return fmt.Sprintf("%s Taking a %s profile", spinner(frame), kind) })()
		return a.client.Profile(ctx, kind, duration)
	})
}

// isTerminalOutput reports whether the file at path, or stdout if path is empty, is a terminal.
func (a *app) isTerminalOutput(path string) bool {
	if path == "" {
		return isTerminal(a.stdout)
	}
	// Only a device is opened to find out. Opening and closing a named pipe would end the input of its reader.
	if info, err := os.Stat(path); err != nil || info.Mode()&os.ModeCharDevice == 0 {
		return false
	}
	device, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return false
	}
	defer device.Close()
	return isTerminal(device)
}

// writeDebugOutput writes what fetch returns to the file at path, or to stdout if path is empty. The file is opened
// first, so that a bad path is reported before a long profile is taken. A failure leaves an existing file as it was.
func (a *app) writeDebugOutput(ctx context.Context, path string, fetch func(context.Context) ([]byte, error)) error {
	// A path such as /dev/stdout means stdout too. Replacing the file that it leads to would not write to stdout.
	info, err := os.Stat(path)
	namesStdout := err == nil && isFile(a.stdout, info)
	if path == "" || namesStdout {
		data, err := fetch(ctx)
		if err != nil {
			return err
		}
		_, err = a.out.Write(data)
		return err
	}

	target, err := openDestination(path)
	if err != nil {
		return fmt.Errorf("cannot write %q: %w", path, err)
	}
	defer target.discard()
	// Ctrl-C is caught during the wait, so that the scratch file is removed.
	ctx, stop := interruptible(ctx)
	data, err := fetch(ctx)
	stop()
	if err != nil {
		return err
	}
	if _, err := target.Write(data); err != nil {
		return fmt.Errorf("cannot write %q: %w", path, err)
	}
	return target.commit()
}
