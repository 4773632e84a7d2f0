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
//
// A server's environment says how it behaves. V is its version, and also stands for a password that can be revoked.
// API is the version of the probe that it passes, and CHECK is the version that its own revision's check probes for.

// deployMonitor is the servers' "update.monitor", which is how long a new revision stays on trial once it is ready.
const deployMonitor = 4 * time.Second

var deployServers = []string{"a", "c"}

// deployState is what the world keeps for the histories of deploys.
type deployState struct {
	isDeploy bool
	// versions counts the releases, so that each gets a value of V that no other has had.
	versions int
	// revoked has the values of the variable V that have stopped working, as an old password does.
	revoked map[string]bool
	// outageUntil is when a fault that makes every server exit is over.
	outageUntil time.Time
	// probesEachCopy means that the servers' checks use ${replica}.
	probesEachCopy bool
}

// parseService returns the entry that a layer with the given YAML keys would have.
func parseService(keys string) *plan.Service {
	layer, err := plan.Parse("deploy", "deploy", []byte("services: {s: {override: replace, "+keys+"}}"))
	if err != nil {
		panic(err)
	}
	return layer.Services["s"]
}

// portNumbered has the ports 1 to 9, by number. They are parsed from YAML, because only a port in that form can be
// saved for the next daemon.
var portNumbered = func() (ports [10]*plan.Port) {
	for n := 1; n < len(ports); n++ {
		ports[n] = parseService(fmt.Sprintf("ports: {p: %d}", n)).Ports["p"]
	}
	return ports
}()

// deployServer returns the entry of a server that works, with a random way of being updated.
func (w *world) deployServer(name string, port int) *plan.Service {
	s := &plan.Service{
		Override:       plan.Replace,
		Command:        plan.Text("serve " + name),
		Startup:        plan.Enabled,
		Environment:    map[string]string{"V": name + "0", "API": "1", "CHECK": "1"},
		KillDelay:      new(time.Second),
		BackoffDelay:   new(300 * time.Millisecond),
		BackoffLimit:   new(4 * time.Second),
		AutoReplan:     new(oneIn(w.random, 4)),
		Preflight:      pick[plan.Text](w.random, "", "check"),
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
		s.ReloadCommand = pick[plan.Text](w.random, "", "", "reload")
	}
	if oneIn(w.random, 2) {
		addProxy(s, plan.ProxyHTTP)
		s.Update.MaxErrors = "10%"
		s.DrainTimeout = new(2 * time.Second)
	}
	return s
}

// bootDeploy starts the three services, and waits until each server has a last good revision.
func (w *world) bootDeploy() { w.bootDeployWith(func(*plan.Service) {}) }

// bootDeployWith is bootDeploy, with a function that may add keys to each server.
func (w *world) bootDeployWith(addKeys func(*plan.Service)) {
	w.isDeploy = true
	w.revoked = make(map[string]bool)
	app := w.deployServer("c", 5)
	app.Requires = []string{"a", "b"}
	app.Environment["BACKEND"] = "${ports.a.p}"
	job := &plan.Service{
		Override:     plan.Replace,
		Command:      "migrate",
		Type:         plan.Oneshot,
		KillDelay:    new(time.Second),
		OnFailure:    pick(w.random, plan.Ignore, plan.Restart),
		BackoffLimit: new(4 * time.Second),
	}
	w.checkEntries = map[string]*plan.Check{"a": w.deployProbe("1"), "c": w.deployProbe("1")}
	database := w.deployServer("a", 1)
	addKeys(database)
	addKeys(app)
	w.edit(func(entries map[string]*plan.Service) {
		entries["a"], entries["b"], entries["c"] = database, job, app
	})
	w.step(Cleared{})
	w.request(client.ServiceActionAutostart)
	w.pass(10 * time.Second)
}

// deployProbe is probeOf for a history of deploys. In most histories of copies, it can tell the copies apart.
func (w *world) deployProbe(version string) *plan.Check {
	check := probeOf(version)
	if w.probesEachCopy {
		check.Exec.Environment = plan.Variables{"COPY": "${replica}"}
	}
	return check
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
		w.abortAnyChange(random)
	case roll < 76:
		if p := s.live(); p != nil {
			w.exit(p, process.Exit{Code: 1})
		}
	case roll < 82:
		w.tracef("> outage")
		w.outageUntil = w.now.Add(pick(random, time.Second, 5*time.Second))
	case roll < 86:
		w.revokeLastGood(name)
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
	if w.plan.Services[name].Proxy != nil && oneIn(random, 6) {
		env["DEFECT"] = "errs"
	}
	if oneIn(random, 3) {
		env["API"] = fmt.Sprint(w.versions + 1)
		w.checkEntries[name] = w.deployProbe(pick(random, env["API"], env["API"], env["API"], "typo"))
	}
	env["CHECK"] = string(w.checkEntries[name].Exec.Command[len("probe "):])
	w.editService(name, func(s *plan.Service) {
		s.Environment = env
		if name == "a" && oneIn(random, 3) {
			s.Ports = map[string]*plan.Port{"p": portNumbered[1+random.IntN(3)]}
		}
	})
}

// revokeLastGood makes a server's last good revision stop working, if the plan has a newer one. That happens in
// real life when an old password is withdrawn some time after the new one was handed out.
func (w *world) revokeLastGood(name string) {
	good := w.core.services[name].lastGood
	if good != nil && good.Env["V"] != w.plan.Configs[name].Env["V"] {
		w.tracef("> revoke %s", good.Env["V"])
		w.revoked[good.Env["V"]] = true
	}
}

// releaseMigration gives the job a new revision, which has an even chance of always failing.
func (w *world) releaseMigration(random *rand.Rand) {
	w.versions++
	w.editService("b", func(s *plan.Service) {
		s.Environment = map[string]string{"V": fmt.Sprint("b", w.versions), "DEFECT": pick(random, "", "crashes")}
	})
}

// changeCheckAlone redefines a server's check with no new revision. The old definition comes back only if it was
// passing, so only a process that was steadily passing it stays immune.
func (w *world) changeCheckAlone(s *fakeService, version string) {
	w.tracef("> check %s probes for %s", s.name, version)
	wasPassing := w.checks[s.name].LastError() == nil && w.checks[s.name].HasPassed()
	for _, p := range s.processes {
		isSteady := len(s.processes) == 1 && p.ready && w.now.Sub(p.loadedAt) > 2*deployMonitor
		p.isImmune = p.isImmune && wasPassing && isSteady
	}
	s.checkWasChanged = true
	w.checkEntries[s.name] = w.deployProbe(version)
	// An edit that changes no service still makes a plan with the new check.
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
	var lastGood []*plan.Config
	for _, name := range serviceNames {
		if saved := w.service(name).saved.LastGood; saved != nil {
			lastGood = append(lastGood, w.restoreConfig(saved))
		}
	}
	w.table = checkrules.NewTable(maps.Clone(w.savedTrials), lastGood, w.checkState)
	for _, s := range w.services {
		// Only what is on the disk outlives the daemon.
		*s = fakeService{
			name:            s.name,
			contents:        s.contents,
			onDisk:          s.onDisk,
			saved:           s.saved,
			checkWasChanged: s.checkWasChanged,
			copyRecords:     copyRecords{brokenCopies: s.brokenCopies},
		}
	}
	entries := w.plan.Services
	w.plan = new(plan.Plan)
	w.edit(func(fresh map[string]*plan.Service) { maps.Copy(fresh, entries) })
	for _, config := range lastGood {
		saved := w.service(config.Name).saved
		w.step(Restored{config, saved.Rejection, saved.Errors})
	}
	w.step(Cleared{})
	w.request(client.ServiceActionAutostart)
}

// restoreConfig returns a last good revision as a new daemon finds it. The user is promised that any such revision
// survives a restart of the daemon, so the revision goes through the form in which it is stored.
func (w *world) restoreConfig(lastGood *plan.Revision) *plan.Config {
	text, err := lastGood.Unresolved()
	if err != nil {
		violated("the last good revision of %s cannot be saved: %v", lastGood.Name, err)
	}
	config, err := w.plan.Restore(lastGood.Name, text)
	if err != nil {
		violated("the last good revision of %s cannot be restored: %v", lastGood.Name, err)
	}
	return config.WithSources(lastGood.Sources())
}

// keepUp makes a server's process exit if something that it needs is gone. It repeats for as long as the process is
// live.
func (w *world) keepUp(p *fakeProcess) {
	if !p.isLive() {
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
	contents := contentsOf(revision)
	if contents == "file:"+sickContents || contents == "file:"+badContents {
		return false
	}
	return string(revision.Checks[0].Entry.Exec.Command) == "probe "+revision.Env["API"]
}

// finishDeploy is the calm of a history of deploys. It ends every fault but the revisions' own defects, sends no
// request, and checks what the daemon has made of the services by itself.
func (w *world) finishDeploy() {
	w.tracef("> calm")
	w.moves++
	w.faulty = false
	w.outageUntil = time.Time{}
	w.lastMove = w.now
	steady := w.waitForSteadyServers()
	if w.checkServersServe(steady) {
		w.checkFilesAtRest()
		w.checkBackendAtRest()
	}
}

// waitForSteadyServers lets time pass in rounds that are longer than any backoff or trial. It stops early once both
// servers have kept a ready process for a whole round. It returns the processes with which the last round began.
func (w *world) waitForSteadyServers() map[string]*fakeProcess {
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
	return steady
}

// checkServersServe promises that a server under "rollback" ends up serving, if either its wanted or its last good
// revision works. It reports whether both servers serve.
func (w *world) checkServersServe(steady map[string]*fakeProcess) bool {
	hasMigrated := w.plan.Configs["b"].Env["DEFECT"] == "" && w.hasFinished(w.service("b"))
	for _, name := range deployServers {
		s, p := w.core.services[name], w.service(name).live()
		lacksMigration := name != "a" && !hasMigrated
		wantedWorks := w.works(w.read(s.config).Revision) && !lacksMigration
		// The daemon must not go back to a revision that a person has aborted, even if that revision works.
		wasTurnedBack := s.rejected != nil && s.rejected.aborted
		canUseWanted := wantedWorks && !wasTurnedBack
		canServe := canUseWanted || w.works(s.lastGood)
		serves := p != nil && p == steady[name] && p.ready && !w.isSick(p) && !w.errs(p)
		if s.goal.up && canServe && !serves {
			violated("at rest, %s does not serve, though its wanted or last good revision works", name)
		}
		if !serves || w.checks[name].Status() == client.CheckDown {
			// The database is judged first, and the application cannot be expected to serve without it.
			return false
		}
		if !wantedWorks {
			w.seen["a lasting defect is survived"] = true
		}
	}
	return true
}

// checkBackendAtRest promises that the application calls the port on which the database runs, if either of them has
// had to keep an old revision. A change that nobody has replanned, or that a person has aborted, is not covered.
func (w *world) checkBackendAtRest() {
	database, app := w.core.services["a"], w.core.services["c"]
	running := database.serving().revision
	keepsOldPort := database.currentRejection() != nil && !running.SamePorts(database.config)
	switch {
	case app.serving().revision.Environment["DEFECT"] == "refused",
		contentsOf(app.serving().revision) == "file:"+badContents:
		// A first start has no preflight. A revision that fails its own cannot be renewed, and the status says so.
		return
	case app.rejected != nil || app.unreadable != nil || app.stage == stageHeld:
		if app.serving().startedBy.kind == portMoved {
			w.seen["an old revision follows a port"] = true
		}
	case keepsOldPort && app.update == nil && !w.service("c").wasAborted:
		w.seen["a rolled-back port is followed"] = true
	default:
		return
	}
	port := running.Ports["p"].Numbers()
	if backend := app.serving().revision.Environment["BACKEND"]; backend != port {
		violated("at rest, c calls port %s, but a runs on port %s", backend, port)
	}
}

// noteSaved keeps what the core saves for the next daemon.
func (w *world) noteSaved(e SaveRevisions) {
	s := w.service(e.Service)
	before := s.saved.LastGood
	s.saved = e
	// A service's first revision has no trial.
	if !w.isDeploy || before == nil || e.LastGood == nil {
		return
	}
	isSameRelease := before.Env["V"] == e.LastGood.Env["V"] && before.SameFiles(e.LastGood)
	if !isSameRelease {
		w.checkTrialWasPassed(s, e.LastGood)
	}
}

// checkTrialWasPassed promises that a new revision becomes the one to roll back to only after a process has run it
// for the whole of "update.monitor".
func (w *world) checkTrialWasPassed(s *fakeService, good *plan.Revision) {
	hasLasted := func(p *fakeProcess) bool {
		loadedAt, hasLoaded := p.firstLoads[good.Hash]
		return hasLoaded && p.ready && w.now.Sub(loadedAt) >= deployMonitor
	}
	if good.Env["DEFECT"] == "errs" {
		violated("a revision of %s counts as good, though it fails every request", s.name)
	}
	if !slices.ContainsFunc(s.processes, hasLasted) {
		violated("a revision of %s counts as good, though it has not lasted through a trial", s.name)
	}
}
