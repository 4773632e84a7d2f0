package client

import (
	"context"
	"time"
)

// CheckInfo is the state of one health check. An upstream daemon sends only
// the fields up to PrevChangeID.
type CheckInfo struct {
	Name    string      `json:"name"`
	Level   CheckLevel  `json:"level,omitempty"`
	Startup Startup     `json:"startup"`
	Status  CheckStatus `json:"status"`
	// Successes is nil only if the daemon is too old to count them.
	Successes *int `json:"successes,omitempty"`
	// Failures counts the failures towards the check's next action, which is taken when they reach Threshold.
	Failures  int `json:"failures,omitempty"`
	Threshold int `json:"threshold"`
	// ChangeID names the change that records the running check. It is empty exactly when the check is inactive.
	ChangeID string `json:"change-id,omitempty"`
	// PrevChangeID is the change that ended at the last outage or recovery.
	PrevChangeID string `json:"prev-change-id,omitempty"`

	// ConsecutiveFailures counts the failures since the last pass. Unlike Failures, it is not reset when a service
	// restarts.
	ConsecutiveFailures *int `json:"consecutive-failures,omitempty"`
	// Restarts counts the restarts that this check caused.
	Restarts    *int      `json:"restarts,omitempty"`
	LastError   string    `json:"last-error,omitempty"`
	LastChecked time.Time `json:"last-checked,omitzero"`
	// ErrorSummary is LastError in concise words, such as "connection refused at 127.0.0.1:80".
	ErrorSummary string `json:"error-summary,omitempty"`
	// Diagnosis is the end of LastError that says where the services do listen, after a refused connection.
	Diagnosis string `json:"diagnosis,omitempty"`
	// Starting is true during a start period or a grace time, when failures are not counted yet.
	Starting bool `json:"starting"`
	// Next tells a person what is coming, such as "restart web after 2 more".
	Next string `json:"next,omitempty"`
	// Outlook says what the counts mean, such as "2 of 4 failures, then web restarts".
	Outlook string `json:"outlook,omitempty"`
	// Services lists the services that name the check in "on-check-failure" or "ready".
	Services []string `json:"services,omitempty"`
}

// CheckLevel says whether a check counts towards liveness or readiness in /v1/health. A check need not have a level.
type CheckLevel string

// The values of [CheckLevel].
const (
	LevelAlive CheckLevel = "alive"
	LevelReady CheckLevel = "ready"
)

// CheckStatus says whether a check is up, down or not running.
type CheckStatus string

// The values of [CheckStatus].
const (
	CheckUp       CheckStatus = "up"
	CheckDown     CheckStatus = "down"
	CheckInactive CheckStatus = "inactive"
)

// Health is the result of GET /v1/health.
type Health struct {
	Healthy bool `json:"healthy"`
}

// ChecksRequest is the body of POST /v1/checks.
type ChecksRequest struct {
	Action CheckAction `json:"action"`
	Checks []string    `json:"checks"`
}

// CheckAction is what a [ChecksRequest] asks for.
type CheckAction string

// The actions on checks.
const (
	CheckActionStart CheckAction = "start"
	CheckActionStop  CheckAction = "stop"
)

// ChecksResult answers a [ChecksRequest].
type ChecksResult struct {
	// Changed names the checks that were not yet in the state asked for.
	Changed []string `json:"changed"`
}

// RefreshRequest is the body of POST /v1/checks/refresh.
type RefreshRequest struct {
	Name string `json:"name"`
}

// RefreshResult answers a [RefreshRequest].
type RefreshResult struct {
	Info CheckInfo `json:"info"`
	// Error is why the probe failed. It is empty after a pass.
	Error string `json:"error,omitempty"`
}

// CheckFilter picks checks. Its zero value picks them all.
type CheckFilter struct {
	Level CheckLevel
	Names []string
}

func (f CheckFilter) query() query {
	return query{}.with("level", string(f.Level)).with("names", f.Names...)
}

// Checks lists checks, sorted by name.
func (c *Client) Checks(ctx context.Context, filter CheckFilter) ([]CheckInfo, error) {
	return get[[]CheckInfo](ctx, c, "/v1/checks", filter.query())
}

// Healthy reports whether none of the selected checks is down. Here [LevelReady]
// selects the checks of [LevelAlive] too.
func (c *Client) Healthy(ctx context.Context, filter CheckFilter) (bool, error) {
	health, err := get[Health](ctx, c, "/v1/health", filter.query())
	return health.Healthy, err
}

// StartChecks starts checks, and returns those that were not yet running.
func (c *Client) StartChecks(ctx context.Context, names ...string) (changed []string, err error) {
	result, err := post[ChecksResult](ctx, c, "/v1/checks", ChecksRequest{CheckActionStart, names})
	return result.Changed, err
}

// StopChecks stops checks, and returns those that were running.
func (c *Client) StopChecks(ctx context.Context, names ...string) (changed []string, err error) {
	result, err := post[ChecksResult](ctx, c, "/v1/checks", ChecksRequest{CheckActionStop, names})
	return result.Changed, err
}

// RefreshCheck runs a check's probe now. A probe that fails is reported in the result, and not as an error.
func (c *Client) RefreshCheck(ctx context.Context, name string) (RefreshResult, error) {
	return post[RefreshResult](ctx, c, "/v1/checks/refresh", RefreshRequest{name})
}
