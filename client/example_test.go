package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"time"

	"github.com/pebble/pebble/client"
)

// exampleDaemon stands in for a daemon, so that the examples run anywhere. To
// reach a real one, use client.New(client.Config{}).
func exampleDaemon() (pebble *client.Client, stop func()) {
	mux := http.NewServeMux()
	mux.Handle("POST /v1/layers", result(`true`))
	mux.Handle("POST /v1/services", reply(202, `{"type":"async","change":"1"}`))
	mux.Handle("GET /v1/changes/1/wait",
		result(`{"summary":"Replan service \"web\"","status":"Done","tasks":[{"data":{"exit-code":0}}]}`))
	mux.Handle("GET /v1/services", result(`[{"name":"web","current":"active","stale":true,"changed":["command"]}]`))
	mux.Handle("GET /v1/status", refuse(404, "invalid API endpoint requested"))
	mux.Handle("GET /v1/logs", reply(200, `{"service":"web","message":"listening"}`))
	mux.Handle("GET /v1/notices", result(`[{"key":"example.com/backup","last-repeated":"2025-01-02T03:04:05Z"}]`))
	mux.Handle("POST /v1/files", result(`[{"error":{"kind":"not-found","message":"no such directory"}}]`))
	mux.Handle("POST /v1/exec", reply(202, `{"type":"async","change":"1","result":{"task-id":"2"}}`))
	mux.Handle("GET /v1/tasks/2/websocket/{name}", mockSockets(make(chan string, 1)))
	server := httptest.NewServer(mux)
	pebble, err := client.New(client.Config{BaseURL: server.URL})
	if err != nil {
		log.Fatal(err)
	}
	return pebble, server.Close
}

// Adding a layer and replanning is safe to repeat: it restarts only what has
// changed.
func Example() {
	ctx := context.Background()
	pebble, stop := exampleDaemon()
	defer stop()

	const layer = `
services:
  web:
    override: replace
    command: /webhook --port 4443
    startup: enabled
`
	if err := pebble.AddLayer(ctx, client.Layer{Label: "web", YAML: layer, Combine: true}); err != nil {
		panic(err)
	}
	id, err := pebble.Replan(ctx)
	if err != nil {
		panic(err)
	}
	change, err := pebble.WaitChange(ctx, id)
	fmt.Println(change.Summary, change.Status, err)
	// Output: Replan service "web" Done <nil>
}

func ExampleClient_Services() {
	pebble, stop := exampleDaemon()
	defer stop()

	services, err := pebble.Services(context.Background())
	if err != nil {
		panic(err)
	}
	for _, service := range services {
		if service.Stale {
			fmt.Println(service.Name, "runs with an old", service.Changed)
		}
	}
	// Output: web runs with an old [command]
}

func ExampleClient_Status() {
	pebble, stop := exampleDaemon()
	defer stop()

	status, err := pebble.Status(context.Background())
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		fmt.Println("this is an upstream daemon")
	case err != nil:
		panic(err)
	default:
		fmt.Println(status.Status)
	}
	// Output: this is an upstream daemon
}

func ExampleClient_Logs() {
	pebble, stop := exampleDaemon()
	defer stop()

	for entry, err := range pebble.Logs(context.Background(), client.LogFilter{N: 30}) {
		if err != nil {
			panic(err)
		}
		fmt.Printf("[%s] %s\n", entry.Service, entry.Message)
	}
	// Output: [web] listening
}

func ExampleClient_Notices() {
	pebble, stop := exampleDaemon()
	defer stop()

	filter := client.NoticeFilter{Types: []client.NoticeType{client.NoticeCustom}, Wait: 30 * time.Second}
	notices, err := pebble.Notices(context.Background(), filter)
	if err != nil {
		panic(err)
	}
	for _, notice := range notices {
		fmt.Println(notice.Key)
		// With this, the next call returns only the notices that come after this one.
		filter.After = notice.LastRepeated
	}
	// Output: example.com/backup
}

func ExampleClient_Push() {
	pebble, stop := exampleDaemon()
	defer stop()

	file := client.WriteFile{Path: "/etc/web/token", Permissions: "600"}
	err := pebble.Push(context.Background(), file, strings.NewReader("secret"))
	if refused, ok := errors.AsType[*client.Error](err); ok && refused.Kind == client.ErrorKindNotFound {
		fmt.Println("set MakeDirs to create /etc/web")
	}
	// Output: set MakeDirs to create /etc/web
}

func ExampleClient_Exec() {
	ctx := context.Background()
	pebble, stop := exampleDaemon()
	defer stop()

	streams := client.Streams{Stdin: strings.NewReader("hello\n"), Stdout: os.Stdout}
	process, err := pebble.Exec(ctx, client.ExecRequest{Command: []string{"cat"}}, streams)
	if err != nil {
		panic(err)
	}
	fmt.Println(process.Wait(ctx))
	// Output:
	// hello
	// 0 <nil>
}
