package plan

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/canonical/x-go/strutil/shlex"
)

// splitWords splits a command as a shell would, but expands nothing.
func splitWords(text Text) ([]string, error) {
	command := string(text)
	var words []string
	if strings.ContainsAny(command, `'"\#`) {
		var err error
		words, err = shlex.Split(command)
		if err != nil {
			return nil, errors.New("has an unclosed quote or ends in a backslash")
		}
	} else {
		// shlex allocates 4 KiB on each call. Most commands have no quote, escape or comment, and do not need it.
		words = strings.FieldsFunc(command, func(r rune) bool { return strings.ContainsRune(" \t\r\n", r) })
	}
	if len(words) == 0 {
		return nil, errors.New("names no program")
	}
	return words, nil
}

// splitCommand splits a service's command into its fixed words and the default
// arguments that "[" and "]" enclose.
func splitCommand(command Text) (fixed, defaults []string, err error) {
	words, err := splitWords(command)
	if err != nil {
		return nil, nil, err
	}
	fixed = words
	if open := slices.Index(words, "["); open >= 0 {
		fixed, defaults = words[:open:open], words[open+1:]
	}
	if last := len(defaults) - 1; last >= 0 && defaults[last] == "]" {
		defaults = defaults[:last]
	}
	switch {
	case len(fixed) == 0:
		err = errors.New(`cannot begin with "["`)
	case slices.Contains(fixed, "]"):
		err = errors.New(`has a "]" with no "["`)
	case slices.Contains(defaults, "]"):
		err = errors.New(`has words after "]"`)
	case slices.Contains(defaults, "["):
		err = errors.New(`has a nested "["`)
	}
	return fixed, defaults, err
}

// namesMainPid reports whether a command refers to the variable MAINPID.
func (t Text) namesMainPid() bool {
	return strings.Contains(string(t), "$MAINPID") || strings.Contains(string(t), "${MAINPID}")
}

// ServiceArgs replaces the default arguments of a service, as "run --args" does.
type ServiceArgs struct {
	Service string
	Args    []string
}

// ArgsLayer returns a layer that, on top of the layers beneath, replaces the default arguments of some
// services.
func ArgsLayer(beneath []*Layer, args []ServiceArgs) (*Layer, error) {
	merged := mergeSection(beneath, servicesOf)
	layer := &Layer{Label: reservedPrefix + "service-args", Source: SourceAPI}
	layer.Services = make(map[string]*Service)
	for _, arg := range args {
		service := merged[arg.Service]
		if service == nil {
			return nil, fmt.Errorf("--args names service %q, which does not exist", arg.Service)
		}
		if layer.Services[arg.Service] != nil {
			return nil, fmt.Errorf("--args names service %q twice", arg.Service)
		}
		// The error can be ignored, as the command was validated when its layer was parsed.
		fixed, _, _ := splitCommand(service.Command)
		command := Text(shlex.Join(fixed))
		if len(arg.Args) > 0 {
			command += Text(" [ " + shlex.Join(arg.Args) + " ]")
		}
		if _, _, err := splitCommand(command); err != nil {
			return nil, fmt.Errorf("with --args, the command of service %q %w", arg.Service, err)
		}
		layer.Services[arg.Service] = &Service{Override: Merge, Command: command}
	}
	return layer, nil
}
