package plan

import (
	"fmt"
	"strings"
	"testing"
)

// planOfSize returns a plan with n services, each of which has a check of its own.
func planOfSize(b *testing.B, n int) *Plan {
	var services, checks strings.Builder
	for i := range n {
		fmt.Fprintf(&services, "  s%d: {override: merge, command: sleep 600, on-check-failure: {c%[1]d: restart}}\n", i)
		fmt.Fprintf(&checks, "  c%d: {override: merge, tcp: {port: 80}}\n", i)
	}
	p, err := stack("services:\n" + services.String() + "checks:\n" + checks.String())
	if err != nil {
		b.Fatal(err)
	}
	return p
}

func BenchmarkMerge(b *testing.B) {
	benchmarkAdding(b, "services: {s0: {override: merge, environment: {A: b}}}")
}

// benchmarkAdding measures adding one layer to plans of two sizes, and listing the new warnings as the daemon
// does.
func benchmarkAdding(b *testing.B, text string) {
	layer, _ := Parse("more", "more", []byte(text))
	for _, n := range []int{100, 1000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			p := planOfSize(b, n)
			b.ReportAllocs()
			for b.Loop() {
				next, err := p.Add(layer, Placement{})
				if err != nil {
					b.Fatal(err)
				}
				if warnings := next.WarningsSince(p); warnings != nil {
					b.Fatal(warnings)
				}
			}
		})
	}
}

func BenchmarkHash(b *testing.B) {
	p, err := stack(web("user: app, environment: {A: 1, B: 2, C: 3, D: 4}, ports: {http: 80}, watch: [/etc/web]"))
	if err != nil {
		b.Fatal(err)
	}
	files := Contents{Watched: PairsOf(map[string]string{"/etc/web": strings.Repeat("0", 64)})}
	b.ReportAllocs()
	for b.Loop() {
		p.Configs["web"].With(files)
	}
}

func BenchmarkAddService(b *testing.B) {
	benchmarkAdding(b, "services: {more: {override: replace, command: sleep 600}}")
}
