package logstate

import (
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/servicelog"
)

// loki is the JSON form of Loki's push API. The target's location is the whole URL, so no path is added.
func loki() httpFormat {
	return httpFormat{contentType: "application/json; charset=utf-8", payload: lokiPayload, outcome: lokiOutcome}
}

// lokiOutcome treats any 4xx status but 429 as a refusal, and retries every other failure. For a 400, the
// error names a label that Loki does not allow, if the target has one.
func lokiOutcome(r *reply, _ int, labels *labeller) error {
	switch {
	case r.code/100 == 2:
		return nil
	case r.code/100 != 4, r.code == http.StatusTooManyRequests:
		return r
	}
	for _, name := range slices.Sorted(maps.Keys(labels.templates)) {
		if r.code == http.StatusBadRequest && !plan.IsLokiLabel(name) {
			return &refusal{cause: fmt.Errorf("%w; Loki takes no label named %q", r, phrase.Abridge(name, 100))}
		}
	}
	return &refusal{cause: r}
}

type lokiStream struct {
	Labels map[string]string `json:"stream"`
	// Each value is a line's time, in nanoseconds since the epoch, and its text.
	Values [][2]string `json:"values"`
}

func lokiPayload(byService [][]servicelog.Entry, labels *labeller) any {
	var request struct {
		Streams []lokiStream `json:"streams"`
	}
	for _, entries := range byService {
		service := entries[0].Service
		stream := lokiStream{labels.of(service), make([][2]string, len(entries))}
		stream.Labels["pebble_service"] = service
		for i, entry := range entries {
			stream.Values[i] = [2]string{unixNanos(entry.Time), entry.Message}
		}
		request.Streams = append(request.Streams, stream)
	}
	return request
}
