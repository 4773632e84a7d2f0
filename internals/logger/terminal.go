package logger

import (
	"fmt"
	"math"
	"strings"
	"sync"
	"time"
	"unicode/utf8"
)

// maxNameWidth keeps one long name from pushing the text of every line to the right.
const maxNameWidth = 24

// nameColours are the terminal's codes for cyan, yellow, green, magenta and blue, and then for their bright forms. Red
// is left out, as it would read as an error.
var nameColours = [...]int{36, 33, 32, 35, 34, 96, 93, 92, 95, 94}

// dim is the terminal's code for faint text, in which the daemon's own name is shown.
const dim = 2

// TerminalStyle makes the prefixes of lines that a person reads as they come: the local time, and a name in a column of
// its own. It is safe for concurrent use.
type TerminalStyle struct {
	hasColour bool

	mu    sync.Mutex
	width int
	// colours has the colour of each service, which all its copies share.
	colours map[string]int
}

// NewTerminalStyle returns a style with room for the daemon's own name.
func NewTerminalStyle(hasColour bool) *TerminalStyle {
	return &TerminalStyle{hasColour: hasColour, width: len(ownName), colours: make(map[string]int)}
}

// MakeRoom widens the column for a name, if need be.
func (s *TerminalStyle) MakeRoom(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.width = max(s.width, min(utf8.RuneCountInString(name), maxNameWidth))
}

// AppendPrefix appends the start of a line of a service, or of the daemon if service is "". The name is the service's,
// with the number of any copy. A nil style appends the usual prefix.
func (s *TerminalStyle) AppendPrefix(dst []byte, t time.Time, service, name string) []byte {
	if s == nil {
		return AppendPrefix(dst, t, name)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	shown := string(appendEscaped(nil, name, math.MaxInt))
	column := shown + strings.Repeat(" ", max(0, s.width-utf8.RuneCountInString(shown))) + " |"
	if s.hasColour {
		column = fmt.Sprintf("\x1b[%dm%s\x1b[0m", s.colourOf(service), column)
	}
	return fmt.Appendf(dst, "%s %s ", t.Local().Format(time.TimeOnly), column)
}

func (s *TerminalStyle) colourOf(service string) int {
	if service == "" {
		return dim
	}
	if s.colours[service] == 0 {
		s.colours[service] = nameColours[len(s.colours)%len(nameColours)]
	}
	return s.colours[service]
}
