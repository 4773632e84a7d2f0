package checkstate

import (
	"fmt"
	"strings"
	"syscall"
)

// diagnosedError is a refused connection, together with where the check's services do listen. The usual
// cause is a check that has the wrong port.
type diagnosedError struct {
	refusal error
	// findings has at least one item.
	findings []finding
}

// finding is what was found out about the ports of one service.
type finding struct {
	service string
	// predicate is the rest of a sentence about the service, such as "listens on 4443, not 3333".
	predicate string
}

func (f finding) String() string { return fmt.Sprintf("service %q %s", f.service, f.predicate) }

func (e *diagnosedError) Error() string { return e.refusal.Error() + "; " + e.diagnosis("") }

func (e *diagnosedError) Unwrap() error { return e.refusal }

// Concise implements phrase.ConciseError. It leaves out the address, as the findings name the ports.
func (e *diagnosedError) Concise(subject string) string {
	return syscall.ECONNREFUSED.Error() + "; " + e.diagnosis(subject)
}

// diagnosis lists the findings. The service subject is called "it", but only in the first finding: after
// the name of another service, "it" would be ambiguous.
func (e *diagnosedError) diagnosis(subject string) string {
	sentences := make([]string, len(e.findings))
	for i, f := range e.findings {
		sentences[i] = f.String()
	}
	first := e.findings[0]
	if first.service == subject {
		sentences[0] = "it " + first.predicate
	}
	return strings.Join(sentences, "; ")
}
