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

// Defaults is what a command inherits from the service in whose context it runs. The request
// overrides each field, and each environment variable, separately.
type Defaults struct {
	Env        map[string]string
	Account    account.Spec
	WorkingDir string
}

// command is a request that has been validated, with its defaults filled in.
type command struct {
	client.ExecRequest
	env map[string]string
	// spec is complete except for its standard input and output.
	spec process.Spec
	// dirKind is what error messages call spec.Dir: "working directory" or "home directory".
	dirKind string
}

// resolve validates a request, and checks that its directory and its program exist.
func resolve(ctx context.Context, req client.ExecRequest, defaults Defaults) (*command, error) {
	if len(req.Command) == 0 {
		return nil, errors.New("cannot run an empty command")
	}
	cmd := &command{ExecRequest: req}
	if err := cmd.prepare(defaults); err != nil {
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
	info, err := spec.StatDir()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s %q does not exist", kind, spec.Dir)
	case err != nil:
		return err
	case !info.IsDir():
		return fmt.Errorf("%s %q is not a directory", kind, spec.Dir)
	}
	return nil
}

// prepare validates the request's fields, and works out the user, the environment and the
// directory.
func (c *command) prepare(defaults Defaults) error {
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

	c.dirKind = "working directory"
	dir := cmp.Or(c.WorkingDir, defaults.WorkingDir)
	if dir == "" {
		c.dirKind = "home directory"
		dir = cmp.Or(c.env["HOME"], "/")
	}
	process.SetPWD(c.env, dir, defaults.Env, c.Environment)
	c.spec = process.Spec{Argv: c.Command, Dir: dir, Account: user, Session: true, ControllingTerminal: c.Interactive}
	for key, value := range c.env {
		c.spec.Env = append(c.spec.Env, key+"="+value)
	}
	slices.Sort(c.spec.Env)
	return nil
}

// environment returns the daemon's own variables, overridden by each of layers in turn. It then
// fills in HOME, USER, LANG and PATH where they are missing, as a login would.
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
	lacksUserVars := env["HOME"] == "" || env["USER"] == ""
	if user == nil && lacksUserVars {
		// Look up the daemon's own user. The result is nil if that user has no entry.
		user, _ = account.Spec{UserID: new(os.Getuid())}.Resolve()
	}
	if user != nil {
		fill("HOME", user.Home)
		fill("USER", user.Name)
	}
	// Unlike HOME and USER, these variables may be empty on purpose, so they are filled in only if
	// unset.
	for key, value := range map[string]string{"LANG": "C.UTF-8", "PATH": process.DefaultPath} {
		if _, set := env[key]; !set {
			env[key] = value
		}
	}
	return env
}
