// Pebble supervises the services of a container. The one binary is both the
// daemon and its client: see "pebble help".
package main

import (
	"os"
	// Cron schedules can name a time zone, and a small container image has no zone files.
	_ "time/tzdata"

	"github.com/pebble/pebble/internals/cli"
	"github.com/pebble/pebble/internals/process"
)

func main() {
	// The daemon starts some services through a copy of this binary, which sets their limits and
	// then executes their command. In such a copy, ExecHelper does not return.
	process.ExecHelper()
	os.Exit(cli.Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
