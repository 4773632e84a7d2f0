package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"
)

// serveFlag makes this program the server whose config the update cases change.
const serveFlag = "--serve"

// bootTime is how long the server takes to start, as a real application would.
const bootTime = 500 * time.Millisecond

// behaviour is what a config makes the server do once it has booted.
type behaviour string

const (
	works   behaviour = "works"
	crashes behaviour = "crashes"
	hangs   behaviour = "hangs"
)

// serve answers each connection with the server's pid. At SIGTERM it finishes the current connection,
// and returns.
func serve(address string) {
	time.Sleep(bootTime)
	switch behaviour(os.Getenv("BEHAVIOUR")) {
	case works:
	case hangs:
		time.Sleep(patience)
		fallthrough
	default:
		log.Fatal("bad config")
	}
	var listener net.Listener
	if os.Getenv("LISTEN_FDS") != "" {
		listener = must(net.FileListener(os.NewFile(3, "")))
	} else {
		listener = must(net.Listen("tcp", address))
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, unix.SIGTERM)
	go func() {
		<-stop
		listener.Close()
	}()
	if path := os.Getenv("NOTIFY_SOCKET"); path != "" {
		must(io.WriteString(must(net.Dial("unixgram", path)), "READY=1"))
	}
	for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
		fmt.Fprintln(conn, os.Getpid())
		conn.Close()
	}
}

// ask returns the pid of the server that answers.
func ask(address string) (pid int, err error) {
	const timeout = 8 * time.Second
	conn, err := net.DialTimeout("tcp", address, timeout)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	check(conn.SetDeadline(time.Now().Add(timeout)))
	_, err = fmt.Fscanln(conn, &pid)
	return pid, err
}
