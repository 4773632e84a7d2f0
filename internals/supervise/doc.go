// Package supervise decides when services start and stop. A Core is one value with no clock, I/O or goroutine.
// Its Step method takes the time and an Input, and returns the Effects that its owner must carry out.
//
// # Terms
//
// A config is a service as the plan has it. A revision is a config together with what its files held when they
// were read. It has all that is needed to run the service and to judge it: the command and environment, the way to
// tell that it is ready, its checks, and the files that it declares. Each process points to its revision.
//
// A service has up to three revisions (revisions.go). The wanted revision is the plan's. The last good revision is
// the newest that is known to work. The rejected revision is one that has failed. The fallback is whichever runs
// while the wanted revision cannot: the last good one under "rollback", and otherwise the one that ran last.
//
// A request is a client's command, such as a start or a replan. It only records what is asked for:
//
//   - The goal says whether the service should be up or down (goals.go).
//   - An update asks a service that runs to take up the wanted revision, by a restart or a reload (update.go).
//     Its stage says how far it has come.
//   - A cohort is the set of services that one request wants up. A start waits for those of its cohort that come
//     before it.
//
// A fact is something that has happened to a process, such as an exit. It changes that process's phase (process.go),
// and may lead to an outcome, a retry or a rejection, but never to a new goal. The serving process is the oldest one
// that is live, which means spawning, starting or ready. Under "start-first" a second live process is its replacement.
// A process that has been told to stop is ending.
//
// The route of a service with "proxy" is the process that gets its traffic, which is the serving one while that is
// ready (traffic.go). A process that has had traffic drains before it is signalled: it is left to finish its work.
//
// An outcome is how a service came to rest with its goal still up, such as a job that is done. It bars a start
// until a request, a check or a schedule clears it. A retry is the backoff before an automatic restart (retry.go).
//
// A trial is the time in which a failure of a new revision brings back the last good one (rollback.go).
//
// The services are in one order, from "requires", "after" and "before" (order.go). A predecessor comes earlier in
// it, and a successor later. A gate is a value that says what a start or a stop waits for (gates.go). The same
// value holds the action back and explains the status, so the two cannot disagree. A gate is held if what it waits
// for has failed. A service's outlook is the summary of it from which its successors' gates are derived.
//
// A service with "replicas" runs as several copies (copies.go). Each is a service value of its own, to which all of the
// above applies, and the other copies are its siblings. They share the revisions, the files and the sockets. In a roll,
// their updates take turns (roll.go). A renewal replaces a process that is worn out, and keeps its revision (wear.go).
//
// A task is a step of the change by which a client follows its request. Tasks only observe (tasks.go). All text
// is made in the files named words*.go, and nothing reads it back.
//
// # One update, from start to end
//
// Suppose that a layer changes the environment of "web", which has "start-first" and "rollback".
//
//  1. PlanChanged gives the service a new wanted revision. The service is now stale, but nothing else happens.
//  2. A replan has the files read. Then decide finds that the hash differs, and askUpdate gives web an update.
//  3. The update is at stageChecking, so advanceUpdate emits a Preflight. That writes the new declared files, opens
//     any new socket, and runs the preflight command. A failure ends the update, and keepFiles has the old files
//     put back.
//  4. If the replan also runs a job that web requires, the update is at stageParked until the job is done.
//  5. At stageOverlapping, the files are read once more, and spawn emits a Spawn. The update is over, and the new
//     process is the replacement. Its trial has begun.
//  6. Probed says that the replacement is ready. Once it has lived a second, handOver stops the old process.
//     Any route moves, and the old process drains. The View is now about the new process, so the checks switch to
//     the new revision's definitions.
//  7. If the new process lasts for "update.monitor", endTrialTime makes its revision the last good one.
//  8. If it exits or trips a check before then, failNewProcess rejects the revision, unless excuseFor finds that
//     the fault lay elsewhere. Then nextRevision picks the fallback for this start, and for each later one.
//
// After each input, settle derives the gates again for the services that the input touched, and then for their
// neighbours. Only when no gate changes does a service act, one action at a time.
//
// # Invariants
//
// The simulator in this package's tests holds the core to these:
//
//   - The last request wins. Checks, schedules and auto-replan act only on a service whose goal is up.
//   - A start waits only for predecessors, and a stop only for successors. Nothing waits for a process that serves
//     on until something else has started. So there is no deadlock.
//   - A gate is judged in the step that spawns or signals, on files that were read for that step.
//   - A service, or a copy of one, has one live process, or two while a start-first update replaces one.
//   - The daemon changes one copy of a service at a time, unless all must stop together.
//   - Traffic goes only to a process that is ready, and has not been signalled.
//   - A process loads its own revision's files, and no others are written until it is ready.
//   - A check never ends a process that passes the check of its own revision.
//   - Every deadline follows from recorded times and the current plan.
//   - Once faults cease, what runs is what the goals say, with no further request. A service under "rollback" runs
//     a revision that works, if its wanted or its last good revision does.
package supervise
