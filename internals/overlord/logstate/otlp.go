package logstate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"

	"github.com/pebble/pebble/internals/servicelog"
)

// otlp is OpenTelemetry's protocol, as JSON over HTTP. OpenTelemetry's Go packages would add megabytes to
// the binary, so this file declares the few types that it needs, and only the tests use those packages.
func otlp() httpFormat {
	return httpFormat{path: "v1/logs", contentType: "application/json", payload: otlpPayload, outcome: otlpOutcome}
}

// otlpOutcome retries the four statuses that OTLP defines as retryable, and treats any other failure as a
// refusal. A successful reply may still say that some of the records were rejected.
func otlpOutcome(r *reply, lines int, _ *labeller) error {
	switch r.code {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return r
	}
	if r.code/100 != 2 {
		return &refusal{cause: r}
	}
	var response struct {
		PartialSuccess struct{ RejectedLogRecords json.Number }
	}
	// A body that cannot be decoded reports no rejected records, and so means success.
	_ = json.Unmarshal([]byte(r.body), &response)
	n, _ := response.PartialSuccess.RejectedLogRecords.Int64()
	if n > 0 {
		return &refusal{cause: fmt.Errorf("%w, but rejected records", r), rejected: int(min(n, int64(lines)))}
	}
	return nil
}

type (
	otlpRequest struct {
		ResourceLogs []otlpResourceLogs `json:"resourceLogs"`
	}
	otlpResourceLogs struct {
		Resource  otlpResource    `json:"resource"`
		ScopeLogs []otlpScopeLogs `json:"scopeLogs"`
	}
	otlpResource struct {
		Attributes []otlpAttribute `json:"attributes"`
	}
	otlpAttribute struct {
		Key   string    `json:"key"`
		Value otlpValue `json:"value"`
	}
	otlpScopeLogs struct {
		Scope      otlpScope    `json:"scope"`
		LogRecords []otlpRecord `json:"logRecords"`
	}
	otlpScope struct {
		Name string `json:"name"`
	}
	otlpRecord struct {
		TimeUnixNano string             `json:"timeUnixNano"`
		Body         otlpValue          `json:"body"`
		Attributes   []otlpIntAttribute `json:"attributes,omitempty"`
	}
	otlpValue struct {
		StringValue string `json:"stringValue"`
	}
	otlpIntAttribute struct {
		Key   string  `json:"key"`
		Value otlpInt `json:"value"`
	}
	otlpInt struct {
		// IntValue is text, because OTLP's JSON writes a 64-bit number in quotes.
		IntValue string `json:"intValue"`
	}
)

const (
	otlpServiceName = "service.name"
	// otlpReplica is an attribute of each record, and not of the resource, so that the copies of a service stay
	// one stream.
	otlpReplica = "pebble.replica"
)

func otlpPayload(byService [][]servicelog.Entry, labeller *labeller) any {
	var request otlpRequest
	for _, entries := range byService {
		labels := labeller.of(entries[0].Service)
		// Attribute keys must be unique, so a label named "service.name" replaces the service's own name.
		serviceName := cmp.Or(labels[otlpServiceName], entries[0].Service)
		attributes := []otlpAttribute{{otlpServiceName, otlpValue{serviceName}}}
		delete(labels, otlpServiceName)
		for _, key := range slices.Sorted(maps.Keys(labels)) {
			attributes = append(attributes, otlpAttribute{key, otlpValue{labels[key]}})
		}
		records := make([]otlpRecord, len(entries))
		for i, entry := range entries {
			records[i] = otlpRecord{TimeUnixNano: unixNanos(entry.Time), Body: otlpValue{entry.Message}}
			if entry.Replica != nil {
				records[i].Attributes = []otlpIntAttribute{{otlpReplica, otlpInt{strconv.Itoa(*entry.Replica)}}}
			}
		}
		request.ResourceLogs = append(request.ResourceLogs, otlpResourceLogs{
			Resource:  otlpResource{attributes},
			ScopeLogs: []otlpScopeLogs{{otlpScope{"pebble"}, records}},
		})
	}
	return request
}
