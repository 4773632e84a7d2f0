// Driver is a program from another module: it uses only the public client.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/pebble/pebble/client"
)

const layer = "services: {web: {override: replace, command: sleep 600, startup: enabled, ready: {delay: 10ms}}}"

func main() {
	ctx := context.Background()
	pebble := must(client.New(client.Config{}))
	if err := pebble.AddLayer(ctx, client.Layer{Label: "driver", YAML: layer}); err != nil {
		log.Fatal(err)
	}
	must(pebble.WaitChange(ctx, must(pebble.Replan(ctx))))
	fmt.Println(must(pebble.Services(ctx, "web"))[0].Current, must(pebble.Status(ctx)).Status)
	request := client.ExecRequest{Command: []string{"echo", "hello"}}
	echo := must(pebble.Exec(ctx, request, client.Streams{Stdout: os.Stdout}))
	os.Exit(must(echo.Wait(ctx)))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
