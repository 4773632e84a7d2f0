package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// proxyLoads are the loads of the "proxy" case. Each connection is kept alive, and has one request at a time.
var proxyLoads = []struct {
	name, path  string
	connections int
}{
	{"small", smallPath, 32},
	{"1 MiB", largePath, 4},
}

// route is a loopback port that leads to the server, directly or through a proxy.
type route struct {
	name string
	port int
}

func canMeasureProxy() bool {
	if _, err := exec.LookPath("wrk"); err != nil {
		fmt.Println("wrk is not on the PATH, so the proxy case is skipped.")
		return false
	}
	if os.Getenv("HAPROXY") == "" {
		fmt.Println("HAPROXY is not set, so HAProxy is skipped.")
	}
	if os.Getenv("KAMAL_PROXY") == "" {
		fmt.Println("KAMAL_PROXY is not set, so kamal-proxy is skipped.")
	}
	return true
}

// proxyRates measures requests a second over each route in turn, so that noise affects the routes alike.
// The other proxies run as services of the daemon, which thus stops them when the round ends.
func proxyRates(s *subject) (figures []figure) {
	ports := freePorts(7)
	direct := route{"direct", ports[0]}
	oursTCP, oursHTTP := route{"ours tcp", ports[1]}, route{"ours http", ports[2]}
	haproxyTCP, haproxyHTTP := route{"HAProxy tcp", ports[3]}, route{"HAProxy http", ports[4]}
	kamal, kamalTLSPort := route{"kamal-proxy", ports[5]}, ports[6]

	routes := []route{direct, oursTCP, oursHTTP}
	layer := "services:\n" +
		pagesService("direct", direct.port, "ready: {port: web}") +
		pagesService("tcp", oursTCP.port, "proxy: {web: {mode: tcp}}") +
		pagesService("http", oursHTTP.port, "proxy: {web: {mode: http}}")
	if binary := os.Getenv("HAPROXY"); binary != "" {
		layer += haproxyService(s, binary, haproxyTCP.port, haproxyHTTP.port, direct.port)
		routes = append(routes, haproxyTCP, haproxyHTTP)
	}
	kamalBinary := os.Getenv("KAMAL_PROXY")
	if kamalBinary != "" {
		layer += kamalService(s, kamalBinary, kamal.port, kamalTLSPort)
		routes = append(routes, kamal)
	}
	s.start(layer)
	if kamalBinary != "" {
		deployToKamal(s, kamalBinary, direct.port)
	}

	for _, load := range proxyLoads {
		for _, r := range routes {
			rate := requestRate(s, fmt.Sprintf("http://127.0.0.1:%d%s", r.port, load.path), load.connections)
			figures = append(figures, figure{fmt.Sprintf("%s, %s, req/s", load.name, r.name), rate})
		}
	}
	return figures
}

// freePorts holds every port until it has them all, so that no two are the same.
func freePorts(count int) (ports []int) {
	for range count {
		t := newTarget()
		defer t.Close()
		ports = append(ports, t.port())
	}
	return ports
}

func pagesService(name string, port int, keys string) string {
	const entry = `  %s: {override: replace, startup: enabled, command: "%s %s ${ports.web}",
    ports: {web: "127.0.0.1:%d"}, %s}` + "\n"
	return fmt.Sprintf(entry, name, must(os.Executable()), servePagesFlag, port, keys)
}

// haproxyService writes a config with one port in each mode. It sets maxconn because HAProxy otherwise sizes
// its tables by the limit on descriptors, which may be a billion in a container.
func haproxyService(s *subject, binary string, tcpPort, httpPort, serverPort int) string {
	const config = `global
  maxconn 1000
defaults
  timeout connect 1m
  timeout client 1m
  timeout server 1m
frontend bytes
  mode tcp
  bind 127.0.0.1:%[1]d
  default_backend bytes-server
backend bytes-server
  mode tcp
  server pages 127.0.0.1:%[3]d
frontend requests
  mode http
  bind 127.0.0.1:%[2]d
  default_backend requests-server
backend requests-server
  mode http
  server pages 127.0.0.1:%[3]d
`
	path := s.path("haproxy.cfg")
	check(os.WriteFile(path, fmt.Appendf(nil, config, tcpPort, httpPort, serverPort), 0o644))
	const entry = "  haproxy: {override: replace, startup: enabled, command: %s -db -f %s, ready: {port: %d}}\n"
	return fmt.Sprintf(entry, programPath(binary), path, httpPort)
}

// kamalService discards kamal-proxy's output, which has a line for each request, so that kamal-proxy is not
// charged for the daemon's storing of it. kamal-proxy has no option to listen only on loopback.
func kamalService(s *subject, binary string, port, tlsPort int) string {
	const entry = `  kamal: {override: replace, startup: enabled, environment: {HOME: %[1]q, XDG_RUNTIME_DIR: %[1]q},
    command: "sh -c 'exec %s run --http-port %d --https-port %d >/dev/null'", ready: {port: %[3]d}}` + "\n"
	return fmt.Sprintf(entry, s.dir, programPath(binary), port, tlsPort)
}

// deployToKamal points kamal-proxy at the server. XDG_RUNTIME_DIR keeps its control socket in the scratch
// directory, apart from that of any other kamal-proxy on the machine.
func deployToKamal(s *subject, binary string, serverPort int) {
	for len(must(filepath.Glob(s.path("kamal-proxy*.sock")))) == 0 {
		check(s.ctx.Err())
		time.Sleep(requestPause)
	}
	deploy := exec.CommandContext(s.ctx, binary, "deploy", "pages",
		"--target", fmt.Sprint("127.0.0.1:", serverPort), "--health-check-path", smallPath)
	deploy.Env = []string{"HOME=" + s.dir, "XDG_RUNTIME_DIR=" + s.dir}
	deploy.Stderr = os.Stderr
	check(deploy.Run())
}

func programPath(name string) string { return must(filepath.Abs(must(exec.LookPath(name)))) }

// requestRate runs wrk. It panics if any request failed, as errors can be served faster than pages.
func requestRate(s *subject, url string, connections int) float64 {
	wrk := exec.CommandContext(s.ctx, "wrk",
		"--threads", "1", "--duration", "2s", "--connections", strconv.Itoa(connections), url)
	report := string(must(wrk.Output()))
	_, rate, hasRate := strings.Cut(report, "Requests/sec:")
	if !hasRate || strings.Contains(report, "Non-2xx") || strings.Contains(report, "Socket errors") {
		panic("requests failed:\n" + report)
	}
	return must(strconv.ParseFloat(strings.Fields(rate)[0], 64))
}
