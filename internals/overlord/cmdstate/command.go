package cmdstate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/account"
	"github.com/pebble/pebble/internals/process"
)

// Defaults is what a command inherits from a service. The request overrides it
// field by field, and variable by variable.
type Defaults struct {
	Env        map[string]string
	Account    account.Spec
	WorkingDir string
}

// command is a request that has been checked, with all its values settled.
type command struct {
	client.ExecRequest
	env  map[string]string
	spec process.Spec // but for its input and output
	// dirKind says in errors where spec.Dir came from.
	dirKind string
}

func resolve(ctx context.Context, req client.ExecRequest, defaults Defaults) (*command, error) {
	if len(req.Command) == 0 {
		return nil, errors.New("cannot run an empty command")
	}
	cmd := &command{ExecRequest: req}
	if err := cmd.settle(defaults); err != nil {
		return nil, fmt.Errorf("cannot run %q: %w", req.Command[0], err)
	}
	found, err := process.Guard(ctx, cmd.spec, func(spec process.Spec) (bool, error) {
		if err := checkDir(spec, cmd.dirKind); err != nil {
			return false, err
		}
		path, err := spec.Program()
		return err == nil && spec.CanExecute(path), nil
	})
	switch {
	case err != nil:
		return nil, fmt.Errorf("cannot run %q: %w", req.Command[0], err)
	case !found:
		return nil, fmt.Errorf("cannot find executable %q", req.Command[0])
	}
	return cmd, nil
}

func checkDir(spec process.Spec, kind string) error {
	switch info, err := spec.StatDir(); {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s %q does not exist", kind, spec.Dir)
	case err != nil:
		return err
	case !info.IsDir():
		return fmt.Errorf("%s %q is not a directory", kind, spec.Dir)
	}
	return nil
}

func (c *command) settle(defaults Defaults) error {
	switch {
	case c.Timeout < 0:
		return fmt.Errorf("timeout %s is negative", c.Timeout)
	case c.Interactive && !c.Terminal:
		return errors.New("an interactive command needs a terminal")
	}
	for key, value := range c.Environment {
		if key == "" || strings.ContainsAny(key, "=\x00") || strings.Contains(value, "\x00") {
			return fmt.Errorf("environment variable %q is invalid", key)
		}
	}
	user, err := account.Spec(c.Owner).Over(defaults.Account).Resolve()
	if err != nil {
		return err
	}
	c.env = environment(user, defaults.Env, c.Environment)

	kind, dir := "working directory", cmp.Or(c.WorkingDir, defaults.WorkingDir)
	if dir == "" {
		kind, dir = "home directory", cmp.Or(c.env["HOME"], "/")
	}
	process.SetPWD(c.env, dir, defaults.Env, c.Environment)
	c.spec = process.Spec{Argv: c.Command, Dir: dir, Account: user, Session: true, ControllingTerminal: c.Interactive}
	for key, value := range c.env {
		c.spec.Env = append(c.spec.Env, key+"="+value)
	}
	slices.Sort(c.spec.Env)
	c.dirKind = kind
	return nil
}

// environment lays layers over the daemon's own variables, and fills the gaps
// that a login would.
func environment(user *account.Account, layers ...map[string]string) map[string]string {
	env := make(map[string]string)
	for _, entry := range os.Environ() {
		key, value, _ := strings.Cut(entry, "=")
		env[key] = value
	}
	if user != nil && user.UID != os.Getuid() {
		delete(env, "HOME")
		delete(env, "USER")
	}
	for _, layer := range layers {
		maps.Copy(env, layer)
	}
	fill := func(key, value string) {
		if env[key] == "" && value != "" {
			env[key] = value
		}
	}
	if user == nil && (env["HOME"] == "" || env["USER"] == "") {
		user, _ = account.Spec{UserID: new(os.Getuid())}.Resolve() // nil if there is no entry
	}
	if user != nil {
		fill("HOME", user.Home)
		fill("USER", user.Name)
	}
	// Unlike those two, these may be empty on purpose.
	for key, value := range map[string]string{"LANG": "C.UTF-8", "PATH": process.DefaultPath} {
		if _, set := env[key]; !set {
			env[key] = value
		}
	}
	return env
}
