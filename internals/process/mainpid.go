package process

import (
	"slices"
	"strconv"
)

// WithMainPid replaces each word of a command that is exactly $MAINPID or ${MAINPID} with pid. It also returns MAINPID
// as an environment variable.
func WithMainPid(command []string, pid int) (argv []string, vars map[string]string) {
	argv = slices.Clone(command)
	for i, word := range argv {
		if word == "$MAINPID" || word == "${MAINPID}" {
			argv[i] = strconv.Itoa(pid)
		}
	}
	return argv, map[string]string{"MAINPID": strconv.Itoa(pid)}
}
