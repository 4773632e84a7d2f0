// Pebble supervises the services of a container. The one binary is both the
// daemon and its client: see "pebble help".
package main

import (
	"os"
	_ "time/tzdata" // cron lines need zones, and a small image has no zone files

	"github.com/pebble/pebble/internals/cli"
	"github.com/pebble/pebble/internals/process"
)

func main() {
	process.ExecHelper()
	os.Exit(cli.Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
