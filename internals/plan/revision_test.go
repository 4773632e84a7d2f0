package plan

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	. "gopkg.in/check.v1"
)

type effectiveSuite struct{}

var _ = Suite(&effectiveSuite{})

// effectiveOf returns a service's effective config without reading the disk. It pretends that the contents of
// each file are the file's own path.
func effectiveOf(p *Plan, service string) *Revision {
	config := p.Configs[service]
	files := Contents{Env: map[string]string{}}
	for _, path := range config.Watch {
		files.Watched = MergePairs([]Pairs{files.Watched, PairsOf(map[string]string{path: path})})
	}
	for _, file := range config.EnvFiles {
		files.Env["FROM_FILE"] = file.Path
	}
	for _, variable := range config.EnvFrom {
		files.Env[variable.Name] = variable.Path
	}
	return config.With(files)
}

// These hashes must never change: a new hash would restart every service on an upgrade.
// The encodings are spelt out, so that the hashes can be checked with sha256sum.
func (*effectiveSuite) TestPinnedHashes(c *C) {
	for _, t := range []struct{ layer, encoding, hash string }{{
		web(""),
		"16:pebble-config-v17:command7:5:serve",
		"a6ef5a74f03f1b9e35eb8c83e86f22201190cf42fb0f23b8d4f9888eb6d91cd3",
	}, {
		web("environment: {A: b}, user: app, group-id: 7, working-dir: /srv, on-check-failure: {up: restart}") +
			"checks: {up: {override: merge, http: {url: 'https://Example.com/health'}}}",
		"16:pebble-config-v18:check.up15:example.com:4437:command7:5:serve" +
			"13:environment.A1:b4:user12:3:app0:0:1:711:working-dir4:/srv",
		"52f9b4ac0c0aa49d8c68220a7c2c94659c8a482fa88397091d7aa592800d8cad",
	}, {
		web("ports: {dns: '127.0.0.1:53/udp'}, watch: [/etc/web]"),
		"16:pebble-config-v17:command7:5:serve9:ports.dns16:127.0.0.1:53/udp14:watch./etc/web8:/etc/web",
		"0afa24e359a9f60da2ec869dc9ec7aff07410a41e92577239b7c0cc1328d0426",
	}} {
		c.Check(effectiveOf(mustStack(c, t.layer), "web").Hash, Equals, t.hash)
		c.Check(fmt.Sprintf("%x", sha256.Sum256([]byte(t.encoding))), Equals, t.hash)
	}
}

// baseForKeyTests is the layer on top of which serviceKeys and checkKeys are tried, one key at a time.
const baseForKeyTests = `
workloads:
  w: {override: merge, environment: {SHARED: x}}
services:
  web: {override: merge, command: serve, on-check-failure: {tcp: restart, http: restart, exec: restart}}
  job: {override: merge, command: run, type: oneshot}
checks:
  tcp: {override: merge, tcp: {port: 80}}
  http: {override: merge, http: {url: "http://localhost/a"}}
  exec: {override: merge, exec: {command: test}}
  other: {override: merge, tcp: {port: 81}}
`

// live marks a key that is not hashed, so that a change to it applies with no restart.
const live = ""

// serviceKeys has a row for every key of a service: a value, and the name of the hashed input that the value
// changes, or live. A new key fails TestEveryServiceKeyIsHashedOrLive until it has a row.
var serviceKeys = map[string]struct{ value, changes string }{
	"command":            {"other", "command"},
	"environment":        {"{A: b}", "environment.A"},
	"env-files":          {"[/env]", "environment.FROM_FILE"},
	"env-from":           {"{KEY: /key}", "environment.KEY"},
	"files":              {"{/etc/web.conf: {content: a}}", "files./etc/web.conf"},
	"workload":           {"w", "environment.SHARED"},
	"user":               {"app", "user"},
	"user-id":            {"0", "user"},
	"group":              {"app", "user"},
	"group-id":           {"0", "user"},
	"working-dir":        {"/srv", "working-dir"},
	"ports":              {"{http: 80}", "ports.http"},
	"watch":              {"[/etc/web]", "watch./etc/web"},
	"on-check-failure":   {"{other: restart, tcp: restart-once}", "check.other"},
	"listen-nonblocking": {"true", "listen-nonblocking"},
	"listen":             {"[/run/web.sock]", "listen"},
	"proxy":              {"{http: {mode: http, to: 81}}, ports: {http: 8080}", "ports.http, proxy"},
	"watchdog":           {"30s", "watchdog"},
	"replicas":           {"3", live},
	"memory-limit":       {"1GiB", live},
	"max-lifetime":       {"1h", live},
	"success-codes":      {"[0, 143]", live},
	"drain-timeout":      {"1m", live},
	"watch-restart":      {"[/etc/web]", "watch./etc/web"},
	"update":             {"{order: start-first, on-failure: rollback, monitor: 5s}", live},
	"reload-command":     {"test", live},
	"preflight-timeout":  {"5s", live},
	"groups":             {"[adm, 7]", "groups"},
	"account-groups":     {"true", "groups"},
	"limits":             {"{nofile: 64}", "limits.nofile"},
	"umask":              {"000", "umask"},
	"stop-mode":          {"tree", "stop-mode"},
	// The key itself is not hashed, but the values that it expands are.
	"expand-env":     {"true", live},
	"enabled-if":     {"WEB", live},
	"every":          {"1h, type: oneshot", live},
	"cron":           {"'@daily', type: oneshot", live},
	"job-timeout":    {"1h, type: oneshot", live},
	"restart-limit":  {"{count: 1}", live},
	"stop-command":   {"test", live},
	"health":         {"ready", live},
	"summary":        {"text", live},
	"description":    {"text", live},
	"startup":        {"enabled", live},
	"override":       {"", live},
	"after":          {"[job]", live},
	"before":         {"[job]", live},
	"requires":       {"[job]", live},
	"on-success":     {"ignore", live},
	"on-failure":     {"ignore", live},
	"backoff-delay":  {"1s", live},
	"backoff-factor": {"3", live},
	"backoff-limit":  {"1s", live},
	"kill-delay":     {"1s", live},
	"stop-signal":    {"SIGQUIT", live},
	"reload-signal":  {"SIGHUP", live},
	"preflight":      {"test", live},
	"auto-replan":    {"true", live},
	"type":           {"oneshot", live},
	"creates":        {"/data, type: oneshot", live},
	"ready":          {"{check: other}", live},
	"notify":         {"[exit]", live},
	"log-buffer":     {"8MiB", live},
}

// checkKeys is like serviceKeys, for the keys of a check. Each row names the check that it changes, and says
// what that does to the hash of the service that the check restarts.
var checkKeys = map[string]struct{ check, value, changes string }{
	"tcp.port":      {"tcp", "tcp: {port: 8}", "check.tcp"},
	"tcp.host":      {"tcp", "tcp: {host: db}", "check.tcp"},
	"http.url":      {"http", "http: {url: 'http://localhost:8/a'}", "check.http"},
	"http.headers":  {"http", "http: {url: 'http://localhost:80/b', headers: {A: b}}", live},
	"http.ca-file":  {"http", "http: {ca-file: /ca.pem}", live},
	"http.insecure": {"http", "http: {insecure: true}", live},
	"exec":          {"exec", "exec: {command: other, working-dir: /, environment: {A: b}}", live},
	"override":      {"tcp", "tcp: {host: localhost}", live},
	"level":         {"tcp", "level: alive", live},
	"startup":       {"tcp", "startup: disabled", live},
	"period":        {"tcp", "period: 1m", live},
	"timeout":       {"tcp", "timeout: 1s", live},
	"threshold":     {"tcp", "threshold: 9", live},
	"start-period":  {"tcp", "start-period: 1m", live},
}

// changesBy returns the hashed inputs of the service "web" that change when a layer is put on top of the
// base.
func changesBy(c *C, layer string) string {
	before := effectiveOf(mustStack(c, baseForKeyTests), "web")
	after := effectiveOf(mustStack(c, baseForKeyTests, layer), "web")
	changed := after.ChangedFrom(before)
	c.Check(after.Hash == before.Hash, Equals, len(changed) == 0)
	return changed.String()
}

// namesOf returns the YAML keys of a struct type.
func namesOf[T any]() []string { return slices.Clone(keysOf(reflect.TypeFor[T]()).names) }

func (*effectiveSuite) TestEveryServiceKeyIsHashedOrLive(c *C) {
	c.Check(slices.Sorted(maps.Keys(serviceKeys)), DeepEquals, slices.Sorted(slices.Values(namesOf[Service]())))
	c.Check(namesOf[Workload](), DeepEquals,
		[]string{"override", "environment", "user-id", "user", "group-id", "group"})
	for key, t := range serviceKeys {
		field := ", " + key + ": " + t.value
		if key == "override" {
			field = ""
		}
		c.Check(changesBy(c, "services: {web: {override: merge"+field+"}}"), Equals, t.changes, Commentf("%s", key))
	}
}

func (*effectiveSuite) TestEveryCheckKeyIsHashedOrLive(c *C) {
	keys := slices.DeleteFunc(namesOf[Check](), func(key string) bool { return key == "tcp" || key == "http" })
	for kind, names := range map[string][]string{"tcp.": namesOf[TCPCheck](), "http.": namesOf[HTTPCheck]()} {
		for _, name := range names {
			keys = append(keys, kind+name)
		}
	}
	c.Check(slices.Sorted(maps.Keys(checkKeys)), DeepEquals, slices.Sorted(slices.Values(keys)))
	for key, t := range checkKeys {
		c.Check(changesBy(c, fmt.Sprintf("checks: {%s: {override: merge, %s}}", t.check, t.value)), Equals, t.changes,
			Commentf("%s", key))
	}
	c.Check(changesBy(c, "checks: {other: {override: merge, tcp: {port: 9}}}"), Equals, live,
		Commentf("this check restarts no service"))
}

func (*effectiveSuite) TestCommandIsComparedAsArgv(c *C) {
	hash := func(command string) string {
		return effectiveOf(mustStack(c, "services:\n web:\n  override: merge\n  command: "+command), "web").Hash
	}
	c.Check(hash(`serve   "a" [ 'b' ]`), Equals, hash(`serve a b`))
	c.Check(hash(`serve 'a b'`), Not(Equals), hash(`serve a b`))
	c.Check(hash(`serve ''`), Not(Equals), hash(`serve`))
}

func (*effectiveSuite) TestEnvironmentPrecedence(c *C) {
	p := mustStack(c, "workloads: {w: {override: merge, environment: {A: workload, B: workload, C: workload}}}\n"+
		web("workload: w, env-files: [/env], environment: {C: service}"))
	e := p.Configs["web"].With(Contents{Env: map[string]string{"B": "file", "C": "file"}})
	c.Check(e.Environment, DeepEquals, map[string]string{"A": "workload", "B": "file", "C": "service"})
}

func (*effectiveSuite) TestLongListsOfChangesAreCut(c *C) {
	c.Check(Changes(strings.Split("abcdefghij", "")).String(), Equals, "a, b, c, d, e, f, g, h and 2 more")
}
