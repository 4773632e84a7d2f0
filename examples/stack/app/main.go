// App counts its visitors in PostgreSQL. It neither retries nor waits: it exits
// unless the database is up and migrated, which is the supervisor's business.
// It queries through psql, so that the example needs no driver.
package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"time"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: DATABASE_URL=URL app PORT")
	}
	if _, err := query(context.Background(), "SELECT count(*) FROM visits"); err != nil {
		log.Fatal(err)
	}
	server := &http.Server{Addr: net.JoinHostPort("127.0.0.1", os.Args[1]), Handler: http.HandlerFunc(visit), ReadHeaderTimeout: 5 * time.Second}
	log.Fatal(server.ListenAndServe())
}

func visit(w http.ResponseWriter, r *http.Request) {
	count, err := query(r.Context(), "INSERT INTO visits DEFAULT VALUES; SELECT count(*) FROM visits")
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintf(w, "visit %s", count)
}

func query(ctx context.Context, sql string) ([]byte, error) {
	output, err := exec.CommandContext(ctx, "psql", os.Getenv("DATABASE_URL"), "-XqAt", "-c", sql).CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("cannot query the database: %w: %s", err, output)
	}
	return output, nil
}
