package supervise

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/checkrules"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// This file has the histories of deploys. In the other histories every fault ceases in the end. Here a revision
// may have a defect that lasts for ever, so only a rollback can keep the service up.
//
// The services are a database "a", a migration job "b", and an application "c" that requires both. The
// application dies when the database does. Both servers ask for rollback.

const deployMonitor = 4 * time.Second

var deployServers = []string{"a", "c"}

// deployState is what the world keeps for the histories of deploys.
type deployState struct {
	isDeploy bool
	versions int
	// revoked has the values of the variable V that have stopped working, as an old password does.
	revoked map[string]bool
	// outageUntil is when a fault that makes every server exit is over.
	outageUntil time.Time
}

func parseService(keys string) *plan.Service {
	layer, err := plan.Parse("deploy", "deploy", []byte("services: {s: {override: replace, "+keys+"}}"))
	if err != nil {
		panic(err)
	}
	return layer.Services["s"]
}

// portNumbered returns a port as a layer would have it, so that it can be saved.
var portNumbered = func() (ports [10]*plan.Port) {
	for n := 1; n < len(ports); n++ {
		ports[n] = parseService(fmt.Sprintf("ports: {p: %d}", n)).Ports["p"]
	}
	return ports
}()

func (w *world) deployServer(name string, port int) *plan.Service {
	s := &plan.Service{
		Override:       plan.Replace,
		Command:        "serve " + name,
		Startup:        plan.Enabled,
		Environment:    map[string]string{"V": name + "0", "API": "1", "CHECK": "1"},
		KillDelay:      new(time.Second),
		BackoffDelay:   new(300 * time.Millisecond),
		BackoffLimit:   new(4 * time.Second),
		AutoReplan:     new(oneIn(w.random, 4)),
		Preflight:      pick(w.random, "", "check"),
		Ready:          &plan.Ready{Notify: true, Timeout: new(2 * time.Second)},
		OnCheckFailure: map[string]plan.Action{name: plan.Restart},
		Ports:          map[string]*plan.Port{"p": portNumbered[port]},
		Listen:         []string{"p"},
		Update: &plan.Update{
			Order:     pick(w.random, plan.StopFirst, plan.JobsFirst, plan.StartFirst, plan.StartFirst),
			OnFailure: plan.Rollback,
			Monitor:   new(deployMonitor),
		},
	}
	if oneIn(w.random, 2) {
		s.Files = map[string]*plan.FileEntry{"/etc/" + name: {Source: "/" + name}}
		s.ReloadSignal = pick[plan.Signal](w.random, "", "SIGHUP")
		s.ReloadCommand = pick(w.random, "", "", "reload")
	}
	return s
}

func (w *world) bootDeploy() {
	w.isDeploy = true
	w.revoked = make(map[string]bool)
	app := w.deployServer("c", 5)
	app.Requires = []string{"a", "b"}
	app.Environment["BACKEND"] = "${ports.a.p}"
	job := &plan.Service{
		Override: plan.Replace, Command: "migrate", Type: plan.Oneshot, KillDelay: new(time.Second),
		OnFailure: pick(w.random, plan.Ignore, plan.Restart), BackoffLimit: new(4 * time.Second),
	}
	w.checkEntries = map[string]*plan.Check{"a": probeOf("1"), "c": probeOf("1")}
	database := w.deployServer("a", 1)
	w.edit(func(entries map[string]*plan.Service) {
		entries["a"], entries["b"], entries["c"] = database, job, app
	})
	w.step(Cleared{})
	w.request(client.ServiceActionAutostart)
	w.pass(10 * time.Second)
}

// deployMove does one random thing to a history of deploys, and lets some time pass.
func (w *world) deployMove(random *rand.Rand) {
	name := pick(random, deployServers...)
	s := w.service(name)
	w.moves++
	w.lastMove = w.now
	switch roll := random.IntN(100); {
	case roll < 32:
		w.release(random, name)
		if oneIn(random, 4) {
			w.releaseMigration(random)
		}
		if oneIn(random, 8) {
			w.release(random, pick(random, deployServers...))
		}
		w.request(client.ServiceActionReplan)
	case roll < 46:
		w.write(name, pick(random, "one", "two", "three", sickContents, sickContents, badContents, brokenContents))
		w.request(client.ServiceActionReplan)
	case roll < 53:
		w.changeCheckAlone(s, pick(random, "typo", w.plan.Services[name].Environment["API"]))
	case roll < 57:
		w.releaseMigration(random)
		w.request(client.ServiceActionReplan)
	case roll < 63:
		w.request(client.ServiceActionReplan)
	case roll < 66:
		w.request(client.ServiceActionRestart, name)
	case roll < 69:
		if open := slices.Sorted(maps.Keys(w.changes)); len(open) > 0 {
			w.abort(pick(random, open...))
		}
	case roll < 76:
		if p := s.live(); p != nil {
			w.exit(p, process.Exit{Code: 1})
		}
	case roll < 82:
		w.tracef("> outage")
		w.outageUntil = w.now.Add(pick(random, time.Second, 5*time.Second))
	case roll < 86:
		// The old password is withdrawn some time after the new one was handed out.
		if good := w.core.services[name].lastGood; good != nil && good.Env["V"] != w.plan.Configs[name].Env["V"] {
			w.tracef("> revoke %s", good.Env["V"])
			w.revoked[good.Env["V"]] = true
		}
	case roll < 90:
		w.tracef("> shortage")
		w.shortageUntil = w.now.Add(pick(random, time.Second, 3*time.Second))
	case roll < 93:
		w.tracef("> full disk")
		w.diskFullUntil = w.now.Add(2 * time.Second)
	case roll < 95:
		w.editFile(s)
	default:
		w.restartDaemon()
	}
	w.pass(pick(random, 0, 30*time.Millisecond, 700*time.Millisecond, 2*time.Second, 2*time.Second, 8*time.Second))
}

// release gives a server a new revision, which may have a defect, another port, or another check.
func (w *world) release(random *rand.Rand, name string) {
	w.versions++
	env := maps.Clone(w.plan.Services[name].Environment)
	env["V"] = fmt.Sprint(name, w.versions)
	env["MANNER"] = pick(random, "", "", "", "stubborn")
	env["DEFECT"] = pick(random, "", "", "", "", "", "crashes", "hangs", "missing", "sick", "fades", "refused")
	if oneIn(random, 3) {
		env["API"] = fmt.Sprint(w.versions + 1)
		w.checkEntries[name] = probeOf(pick(random, env["API"], env["API"], env["API"], "typo"))
	}
	env["CHECK"] = w.checkEntries[name].Exec.Command[len("probe "):]
	w.editService(name, func(s *plan.Service) {
		s.Environment = env
		if name == "a" && oneIn(random, 3) {
			s.Ports = map[string]*plan.Port{"p": portNumbered[1+random.IntN(3)]}
		}
	})
}

func (w *world) releaseMigration(random *rand.Rand) {
	w.versions++
	w.editService("b", func(s *plan.Service) {
		s.Environment = map[string]string{"V": fmt.Sprint("b", w.versions), "DEFECT": pick(random, "", "crashes")}
	})
}

// changeCheckAlone redefines a server's check. Only a process that was passing the old one stays immune.
func (w *world) changeCheckAlone(s *fakeService, version string) {
	w.tracef("> check %s probes for %s", s.name, version)
	wasPassing := w.checks[s.name].LastError() == nil && w.checks[s.name].HasPassed()
	for _, p := range s.processes {
		isSteady := len(s.processes) == 1 && p.ready && w.now.Sub(p.loadedAt) > 2*deployMonitor
		p.isImmune = p.isImmune && wasPassing && isSteady
	}
	s.checkWasChanged = true
	w.checkEntries[s.name] = probeOf(version)
	w.edit(func(map[string]*plan.Service) {})
}

// restartDaemon kills the daemon with all its processes, and starts another from what the first had saved.
func (w *world) restartDaemon() {
	w.tracef("> the daemon restarts")
	w.seen["the daemon restarts"] = true
	w.core = New(w.random.Uint64())
	w.events = nil
	w.cancelled = nil
	w.unseenWrites = 0
	clear(w.sockets)
	clear(w.changes)
	clear(w.tasks)
	clear(w.checks)
	w.table = checkrules.NewTable(maps.Clone(w.savedTrials))
	for _, s := range w.services {
		*s = fakeService{
			name: s.name, contents: s.contents, onDisk: s.onDisk, saved: s.saved, checkWasChanged: s.checkWasChanged,
		}
	}
	entries := w.plan.Services
	w.plan = new(plan.Plan)
	w.edit(func(fresh map[string]*plan.Service) { maps.Copy(fresh, entries) })
	for _, name := range serviceNames {
		saved := w.service(name).saved
		if saved.LastGood == nil {
			continue
		}
		text, err := saved.LastGood.Unresolved()
		if err != nil {
			violated("the last good revision of %s cannot be saved: %v", name, err)
		}
		config, err := w.plan.Restore(name, text)
		if err != nil {
			violated("the last good revision of %s cannot be restored: %v", name, err)
		}
		w.step(Restored{config.WithSources(saved.LastGood.Sources()), saved.Rejection})
	}
	w.step(Cleared{})
	w.request(client.ServiceActionAutostart)
}

// keepUp ends a server's process when something that it needs is gone, and otherwise looks again soon.
func (w *world) keepUp(p *fakeProcess) {
	if !p.leader || p.signalled {
		return
	}
	lacksDatabase := p.service.name == "c" && w.service("a").live() == nil
	if lacksDatabase || w.now.Before(w.outageUntil) || w.revoked[p.config.Env["V"]] {
		w.exit(p, process.Exit{Code: 1})
		return
	}
	w.after(450*time.Millisecond, func() { w.keepUp(p) })
}

// works reports whether a revision, which may be nil, would serve and pass its own check.
func (w *world) works(revision *plan.Revision) bool {
	if revision == nil || w.revoked[revision.Env["V"]] || revision.Env["DEFECT"] != "" {
		return false
	}
	hasBadFile := len(revision.Files) > 0 &&
		slices.Contains([]string{sickContents, badContents}, revision.Files[0].Data)
	return !hasBadFile && revision.Checks[0].Entry.Exec.Command == "probe "+revision.Env["API"]
}

// finishDeploy ends the faults that are not a revision's own, sends no request, and asks what a user would.
func (w *world) finishDeploy() {
	w.tracef("> calm")
	w.moves++
	w.faulty = false
	w.outageUntil = time.Time{}
	w.lastMove = w.now
	// The wait ends early once both servers have kept their processes for longer than any backoff or trial.
	steady := make(map[string]*fakeProcess)
	for range 8 {
		for _, name := range deployServers {
			steady[name] = w.service(name).live()
		}
		w.pass(12 * time.Second)
		hasChanged := func(name string) bool {
			return steady[name] == nil || steady[name] != w.service(name).live() || !steady[name].ready
		}
		if !slices.ContainsFunc(deployServers, hasChanged) {
			break
		}
	}

	migrates := w.plan.Configs["b"].Env["DEFECT"] == "" && w.hasFinished(w.service("b"))
	for _, name := range deployServers {
		s, p := w.core.services[name], w.service(name).live()
		wantedWorks := w.works(w.read(s.config).Revision) && (name == "a" || migrates)
		wasTurnedBack := s.rejected != nil && s.rejected.aborted
		mustServe := s.goal.up && (w.works(s.lastGood) || (wantedWorks && !wasTurnedBack))
		serves := p != nil && p == steady[name] && p.ready && !w.isSick(p)
		if mustServe && !serves {
			violated("at rest, %s does not serve, though its wanted or last good revision works", name)
		}
		if !serves {
			// Nothing can be asked of the application without its database.
			return
		}
		w.seen["a lasting defect is survived"] = w.seen["a lasting defect is survived"] || !wantedWorks
	}
	w.checkFilesAtRest()
	w.checkBackendAtRest()
}

// checkBackendAtRest holds that an application which runs the plan calls the port of a database that was rolled back.
func (w *world) checkBackendAtRest() {
	database, app := w.core.services["a"], w.core.services["c"]
	if database.currentRejection() == nil || app.rejected != nil || app.update != nil || app.unreadable != nil {
		return
	}
	port := database.serving().revision.Ports["p"].Numbers()
	if !database.serving().revision.SamePorts(database.config) && !w.service("c").wasAborted {
		w.seen["a rolled-back port is followed"] = true
		if backend := app.serving().revision.Environment["BACKEND"]; backend != port {
			violated("at rest, c calls port %s, but a was rolled back to port %s", backend, port)
		}
	}
}

// noteSaved keeps what the core saves, and holds it to the rule for what counts as good.
func (w *world) noteSaved(e SaveRevisions) {
	s := w.service(e.Service)
	before := s.saved.LastGood
	s.saved = e
	if !w.isDeploy || before == nil || before.Env["V"] == e.LastGood.Env["V"] && before.SameFiles(e.LastGood) {
		return
	}
	hasLasted := func(p *fakeProcess) bool {
		loadedAt, hasLoaded := p.firstLoads[e.LastGood.Hash]
		return hasLoaded && p.ready && w.now.Sub(loadedAt) >= deployMonitor
	}
	if !slices.ContainsFunc(s.processes, hasLasted) {
		violated("a revision of %s counts as good, though it has not lasted through a trial", s.name)
	}
}
