// Plain is the server for tests of "proxy". It knows nothing of its supervisor: it listens on the address in
// its argument, and dies at SIGTERM. $BROKEN names a page that is to answer 500, or is "all". At its first
// SIGUSR1 it closes its port, and at the second it listens again.
package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/gorilla/websocket"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: plain HOST:PORT")
	}
	server := &http.Server{Addr: os.Args[1], Handler: http.HandlerFunc(answer)}
	pause := make(chan os.Signal, 1)
	signal.Notify(pause, syscall.SIGUSR1)
	go func() {
		<-pause
		server.Close()
	}()
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		log.Fatal(err)
	}
	<-pause
	log.Fatal(http.ListenAndServe(server.Addr, server.Handler))
}

// answer reads the request's body. Most pages then give the id of the process.
func answer(w http.ResponseWriter, r *http.Request) {
	if _, err := io.Copy(io.Discard, r.Body); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if file := r.URL.Query().Get("status-from"); file != "" {
		// A server that reads its config at each request stands for one that has just reloaded it.
		text, _ := os.ReadFile(file)
		status, _ := strconv.Atoi(string(text))
		w.WriteHeader(status)
		return
	}
	switch broken := os.Getenv("BROKEN"); {
	case broken == "all" || broken == r.URL.Path:
		http.Error(w, "broken", http.StatusInternalServerError)
	case r.URL.Path == "/peer":
		fmt.Fprint(w, r.RemoteAddr, " ", r.Header.Get("X-Forwarded-For"))
	case r.URL.Path == "/websocket":
		answerMessages(w, r)
	default:
		fmt.Fprint(w, os.Getpid())
	}
}

// answerMessages replies to each message of a websocket with the id of the process.
func answerMessages(w http.ResponseWriter, r *http.Request) {
	conn, err := new(websocket.Upgrader).Upgrade(w, r, nil)
	if err != nil {
		return
	}
	defer conn.Close()
	for err == nil {
		if _, _, err = conn.ReadMessage(); err == nil {
			err = conn.WriteJSON(os.Getpid())
		}
	}
}
