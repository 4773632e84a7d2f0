// Admission-webhook is a small Kubernetes admission webhook that allows everything. It is an ordinary Go
// server that knows nothing of its supervisor: it listens on the port that it is given, and dies at SIGTERM.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: admission-webhook PORT")
	}
	if policy := os.Getenv("POLICY"); policy != "" && policy != "allow" {
		log.Fatalf("unknown policy %q", policy)
	}
	http.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	http.HandleFunc("POST /validate", validate)

	address := net.JoinHostPort("127.0.0.1", os.Args[1])
	log.Printf("listening on %s", address)
	log.Fatal(http.ListenAndServe(address, nil))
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
	Allowed bool   `json:"allowed"`
}

func validate(w http.ResponseWriter, r *http.Request) {
	var asked review
	if err := json.NewDecoder(r.Body).Decode(&asked); err != nil || asked.Request == nil {
		http.Error(w, "the body must be an AdmissionReview with a request", http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	answer := review{APIVersion: asked.APIVersion, Kind: asked.Kind, Response: &admission{asked.Request.UID, true}}
	if err := json.NewEncoder(w).Encode(answer); err != nil {
		log.Printf("cannot answer: %v", err)
	}
}
