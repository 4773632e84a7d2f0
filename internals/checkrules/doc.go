// Package checkrules decides what a health check's probes mean. It has no clock, I/O or goroutine, so the
// daemon (overlord/checkstate) and the simulator of services run the very same rules.
//
// A service is "bound" to a check if it names the check in "on-check-failure" or "ready".
//
// A Table follows the plan and the services, and says which definition of each check is in force (table.go).
// That is the plan's, unless the check's service runs an older revision, which is then judged by its own checks.
//
// A Check is the state of one check. Its Next method applies an Event, and returns the new state and the
// Effects to carry out (rules.go). A check keeps two counts of failures. The consecutive failures decide whether
// it is up or down, and only a passing probe resets them. The failures against a bound service's current
// process decide when the action "restart" is taken, and each new process begins with none. Every other action
// is taken when the check goes down.
//
// Each copy of a service with "replicas" is bound by itself. If the definition can tell the copies apart, each is also
// probed by itself, and the check is down only when it is down for all (copies.go).
//
// If a definition changes by itself under a service that asks for rollback, it is on trial (trial.go).
package checkrules
