package plan

import (
	"slices"
	"testing"

	"github.com/canonical/x-go/strutil/shlex"
)

// FuzzLayer checks that an accepted layer means the same once it is printed and parsed again, as that is how
// the daemon saves layers.
func FuzzLayer(f *testing.F) {
	f.Add(baseForKeyTests)
	f.Add(web(`environment: {A: "\nfoo", B: "\ta\nb", "<<": "null"}, ` +
		`backoff-factor: 1e9, auto-replan: false, ready: {port: 5}`))
	f.Add(web("ports: {a: '[::1]:80-90/udp', b: 1}, ready: {port: b}, environment: {P: '${ports.a}'}, watch: [/a/*]"))
	f.Add("services:\n  a: &x {override: merge, command: 'x [ y ]', after: [b]}\n" +
		"  b: {<<: [*x], requires: [a], after: ~}\npairing: {mode: single}")
	f.Add("log-targets: {t: {override: merge, type: syslog, location: x, services: [all], labels: {a: b}}}")
	f.Fuzz(func(t *testing.T, text string) {
		layer, parseErr := Parse("layer", "layer", []byte(text))
		if layer == nil {
			return
		}
		// "pebble validate" resolves even a faulty layer, so that must not panic.
		p, err := new(Plan).Restack([]*Layer{layer})
		if parseErr != nil || err != nil {
			return
		}
		if repeated := p.WarningsSince(p); len(repeated) > 0 || len(p.Warnings()) > maxErrors {
			t.Fatalf("warnings are repeated, or too many: %v", repeated)
		}
		saved, err := layer.YAML()
		if err != nil {
			t.Fatal(err)
		}
		again, err := stack(string(saved))
		if err != nil {
			t.Fatalf("%v in\n%s", err, saved)
		}
		for name := range p.Configs {
			if again.Configs[name] == nil || effectiveOf(again, name).Hash != effectiveOf(p, name).Hash {
				t.Fatalf("service %q changed in\n%s", name, saved)
			}
		}
	})
}

// FuzzCommand checks that splitWords agrees with shlex, and that maskedWords and splitCommand agree with
// splitWords.
func FuzzCommand(f *testing.F) {
	seeds := []string{"serve --x [ --port 80 ]", `a 'b c' "d \"e\"" f\ g '' # no`, "a\tb\r\nc", "[", "a ] b"}
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, command string) {
		// Replace any invalid UTF-8, which a layer cannot hold.
		command = string([]rune(command))
		words, err := splitWords(Text(command))
		want, wantErr := shlex.Split(command)
		shouldFail := wantErr != nil || len(want) == 0
		wrongWords := err == nil && !slices.Equal(words, want)
		failed := err != nil
		if failed != shouldFail || wrongWords {
			t.Fatalf("got %q, %v; shlex gives %q, %v", words, err, want, wantErr)
		}
		if masked, _ := maskedWords(command); err == nil && len(masked) != len(words) {
			t.Fatalf("%q is masked as %q", words, masked)
		}
		fixed, defaults, err := splitCommand(Text(command))
		unbracketed := slices.DeleteFunc(words, func(word string) bool { return word == "[" || word == "]" })
		keepsWords := len(fixed) > 0 && slices.Equal(slices.Concat(fixed, defaults), unbracketed)
		if err == nil && !keepsWords {
			t.Fatalf("got %q and %q", fixed, defaults)
		}
	})
}

// FuzzPort checks that an accepted port is in range, and that its canonical form parses to the same port.
func FuzzPort(f *testing.F) {
	for _, seed := range []string{"443", "53/udp", "10000-10100/UDP", "127.0.0.1:9000", "[::1]:1/tcp", "0", "1/icmp"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		port, err := parsePort(text)
		if err != nil {
			return
		}
		again, err := parsePort(port.String())
		inRange := 1 <= port.First && port.First <= port.Last && port.Last <= 65535
		if err != nil || again.String() != port.String() || !inRange {
			t.Fatalf("%q gives %v, which gives %v, %v", text, port, again, err)
		}
	})
}
