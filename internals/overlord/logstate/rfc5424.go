package logstate

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/servicelog"
)

const (
	syslogStart   = "<13>1 " // user.notice, version 1
	syslogElement = "pebble@28978"

	maxHostName  = 255
	maxAppName   = 48
	maxParamName = 32
	// maxDatagramText keeps a datagram within what common servers take.
	maxDatagramText = 4000
)

// syslogFormatter appends an entry to dst, as a message.
type syslogFormatter func(dst []byte, entry servicelog.Entry) []byte

// newSyslogFormatter returns a formatter for one batch.
func newSyslogFormatter(labels *labeller) syslogFormatter {
	host, _ := os.Hostname()           // without one, the field is "-"
	headers := make(map[string]string) // by service: all that stands between time and text
	return func(dst []byte, entry servicelog.Entry) []byte {
		if headers[entry.Service] == "" {
			headers[entry.Service] = syslogHeader(host, entry.Service, labels.of(entry.Service))
		}
		dst = entry.Time.AppendFormat(append(dst, syslogStart...), logger.TimeFormat)
		return append(append(dst, headers[entry.Service]...), entry.Message...)
	}
}

func syslogHeader(host, service string, labels map[string]string) string {
	var b strings.Builder
	b.WriteString(" " + syslogName(host, maxHostName, "") + " " + syslogName(service, maxAppName, ""))
	b.WriteString(" - - [" + syslogElement)
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		b.WriteString(" " + syslogName(key, maxParamName, `="]`) + `="`)
		for _, r := range labels[key] {
			switch {
			case r == '"', r == '\\', r == ']':
				b.WriteByte('\\')
			case unicode.IsControl(r):
				r = ' '
			}
			b.WriteRune(r)
		}
		b.WriteByte('"')
	}
	b.WriteString("] ")
	return b.String()
}

// syslogName fits a name to a field that has no escapes, so it cannot end early.
func syslogName(name string, limit int, reserved string) string {
	name = strings.Map(func(r rune) rune {
		if r <= ' ' || r > '~' || strings.ContainsRune(reserved, r) {
			return '_'
		}
		return r
	}, name)
	return cmp.Or(name[:min(len(name), limit)], "-")
}

// fitDatagram cuts a long text, between characters.
func fitDatagram(text string) (piece, rest string) {
	if len(text) <= maxDatagramText {
		return text, ""
	}
	end := maxDatagramText - len("...")
	for back := 1; back < utf8.UTFMax && !utf8.RuneStart(text[end]); back++ {
		end--
	}
	return text[:end] + "...", text[end:]
}
