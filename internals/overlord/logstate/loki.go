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

// loki is the JSON form of Loki's push API. The location is the whole URL.
func loki() httpFormat {
	return httpFormat{contentType: "application/json; charset=utf-8", payload: lokiPayload, outcome: lokiOutcome}
}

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
	Values [][2]string       `json:"values"` // time and text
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
