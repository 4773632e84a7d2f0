package servicelog

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
)

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// flood returns a function that makes a command which writes 200 MB of 100-byte lines.
func flood(b *testing.B) func() *exec.Cmd {
	path := filepath.Join(b.TempDir(), "lines")
	must(b, os.WriteFile(path, bytes.Repeat(append(bytes.Repeat([]byte{'x'}, 99), '\n'), 100_000), 0o600))
	b.SetBytes(200e6)
	b.ReportAllocs()
	return func() *exec.Cmd { return exec.Command("cat", slices.Repeat([]string{path}, 20)...) }
}

// BenchmarkFloor is the baseline for the capture benchmarks. It pipes the same output to cat.
func BenchmarkFloor(b *testing.B) {
	command := flood(b)
	for b.Loop() {
		must(b, exec.Command("sh", append([]string{"-c", `"$@" | cat`, "sh"}, command().Args...)...).Run())
	}
}

func BenchmarkCapture(b *testing.B) { benchmarkCapture(b, nil) }

func BenchmarkCaptureWithEcho(b *testing.B) {
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	must(b, err)
	defer null.Close()
	benchmarkCapture(b, null)
}

func benchmarkCapture(b *testing.B, echo io.Writer) {
	command := flood(b)
	for b.Loop() {
		hub, err := NewHub(echo, Text)
		must(b, err)
		capture, err := hub.Capture("s", nil)
		must(b, err)
		cmd := command()
		cmd.Stdout = capture.File
		must(b, cmd.Start())
		capture.File.Close()
		must(b, cmd.Wait())
		hub.Close()
	}
}

// BenchmarkRespawn measures what a capture adds to each start and exit of a process.
func BenchmarkRespawn(b *testing.B) {
	hub, err := NewHub(nil, Text)
	must(b, err)
	defer hub.Close()
	b.ReportAllocs()
	for b.Loop() {
		capture, err := hub.Capture("s", nil)
		must(b, err)
		must(b, capture.File.Close())
		capture.Tail()
		capture.readNext()
	}
}
