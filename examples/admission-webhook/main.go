// Admission-webhook is a small Kubernetes admission webhook, which allows every object but those with some names. It
// is an ordinary Go server that knows nothing of its supervisor: it listens on the port that it is given and, unless it
// has -graceful, dies at SIGTERM.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"slices"
	"strings"
)

var (
	certFile   = flag.String("cert", "", "serve HTTPS, which Kubernetes requires, with the certificate in `FILE`")
	keyFile    = flag.String("key", "", "the `FILE` with that certificate's key")
	forbidFile = flag.String("forbid", "", "refuse the objects whose names are in `FILE`, a JSON list")
	isGraceful = flag.Bool("graceful", false, "at SIGTERM, let the clients leave before exiting")
)

// forbidden has the names of the objects that are refused.
var forbidden []string

func main() {
	log.SetFlags(0)
	flag.Parse()
	if flag.NArg() != 1 {
		log.Fatal("usage: admission-webhook [FLAGS] [HOST:]PORT")
	}
	if policy := os.Getenv("POLICY"); policy != "" && policy != "allow" {
		log.Fatalf("unknown policy %q", policy)
	}
	if err := readForbidden(); err != nil {
		log.Fatalf("cannot read the forbidden names: %v", err)
	}
	http.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	http.HandleFunc("POST /validate", validate)

	// A bare port is for this host alone, and ":PORT" is for every address.
	server := &http.Server{Addr: flag.Arg(0)}
	if !strings.Contains(server.Addr, ":") {
		server.Addr = "127.0.0.1:" + server.Addr
	}
	if *isGraceful {
		exitGracefully(server)
	}
	log.Printf("listening on %s", server.Addr)
	if *certFile != "" {
		log.Fatal(server.ListenAndServeTLS(*certFile, *keyFile))
	}
	log.Fatal(server.ListenAndServe())
}

func readForbidden() error {
	if *forbidFile == "" {
		return nil
	}
	text, err := os.ReadFile(*forbidFile)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, &forbidden)
}

// review is the part of an AdmissionReview that matters here.
type review struct {
	APIVersion string     `json:"apiVersion"`
	Kind       string     `json:"kind"`
	Request    *admission `json:"request,omitempty"`
	Response   *admission `json:"response,omitempty"`
}

type admission struct {
	UID     string `json:"uid"`
	Name    string `json:"name,omitempty"`
	Allowed bool   `json:"allowed"`
}

func validate(w http.ResponseWriter, r *http.Request) {
	var asked review
	if err := json.NewDecoder(r.Body).Decode(&asked); err != nil || asked.Request == nil {
		http.Error(w, "the body must be an AdmissionReview with a request", http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	verdict := admission{UID: asked.Request.UID, Allowed: !slices.Contains(forbidden, asked.Request.Name)}
	answer := review{APIVersion: asked.APIVersion, Kind: asked.Kind, Response: &verdict}
	if err := json.NewEncoder(w).Encode(answer); err != nil {
		log.Printf("cannot answer: %v", err)
	}
}
