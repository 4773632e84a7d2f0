// Webhook-client requests a URL on a new connection every 10 ms. At SIGTERM, or
// after a minute, it says how many requests failed, and exits 1 if any did.
package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: webhook-client URL")
	}
	requests, failed := keepAsking(os.Args[1])
	fmt.Printf("%d requests, %d failed\n", requests, failed)
	if failed > 0 {
		os.Exit(1)
	}
}

func keepAsking(url string) (requests, failed int) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 5 * time.Second}
	end := time.Now().Add(time.Minute)
	for ctx.Err() == nil && time.Now().Before(end) {
		requests++
		response, err := client.Get(url)
		if err == nil {
			response.Body.Close()
		}
		if err != nil || response.StatusCode != http.StatusOK {
			failed++
		}
		time.Sleep(10 * time.Millisecond)
	}
	return requests, failed
}
