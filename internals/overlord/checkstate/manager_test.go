package checkstate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"testing"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/checkrules"
	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/overlord/state"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/store"
)

func Test(t *testing.T) { TestingT(t) }

type managerSuite struct{ *Manager }

var _ = Suite(&managerSuite{})

func (s *managerSuite) SetUpTest(*C) {
	s.Manager = New(Options{State: state.New(store.Open(""), nil), Log: logger.New(io.Discard, false)})
}

func (s *managerSuite) TearDownTest(*C) { s.Close() }

func (s *managerSuite) TestAnIdleCheckHoldsNoGoroutine(c *C) {
	const checks = 1000
	probes := make(map[string]*plan.CheckConfig)
	for i := range checks {
		name := fmt.Sprint(i)
		probes[name] = &plan.CheckConfig{Name: name, Enabled: true, Period: time.Hour, Threshold: 1}
	}
	before := runtime.NumGoroutine()
	s.Update(&plan.Plan{CheckConfigs: probes}, nil)
	// A few goroutines may come and go, so this allows fewer than one for every ten checks.
	c.Check((runtime.NumGoroutine()-before)/(checks/10), Equals, 0)
}

func (s *managerSuite) TestAHungProbeHoldsNothingUp(c *C) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	c.Assert(err, IsNil)
	defer listener.Close()
	s.Update(&plan.Plan{
		CheckConfigs: map[string]*plan.CheckConfig{"up": {
			Name: "up", Enabled: true, Period: time.Millisecond, Timeout: time.Hour, Threshold: 1,
			Kind: plan.HTTPProbe, HTTP: &plan.HTTPCheck{URL: "https://" + listener.Addr().String()},
		}},
		Bindings: map[string][]plan.Binding{"up": {{Service: "web", Action: plan.Restart}}},
	}, nil)
	// The test never answers on this connection, so the probe hangs in its TLS handshake.
	conn, err := listener.Accept()
	c.Assert(err, IsNil)
	defer conn.Close()
	s.Update(nil, []checkrules.Service{{Name: "web", Generation: 1, Alive: true}})
	c.Check(s.DownFor("web"), HasLen, 0)

	s.Update(new(plan.Plan), nil)
	c.Assert(conn.SetDeadline(time.Now().Add(time.Minute)), IsNil)
	_, err = io.ReadAll(conn)
	c.Check(err, IsNil, Commentf("the handshake must end with its check"))
	process := &plan.Revision{Config: &plan.Config{Name: "web"}}
	c.Check(s.Passes(context.Background(), process, 0, "up"), ErrorMatches, "cannot find checks in plan: up")
}

func (*managerSuite) TestADiagnosisHasAnExactAndAConciseWording(c *C) {
	const exact = "dial tcp 127.0.0.1:3333: connect: connection refused"
	err := &diagnosedError{errors.New(exact), []finding{{"web", "listens on 4443, not 3333"}}}
	c.Check(err.diagnosis(""), Equals, `service "web" listens on 4443, not 3333`)
	c.Check(err.Error(), Equals, exact+"; "+err.diagnosis(""))
	c.Check(phrase.Concise(err, "web"), Equals, "connection refused; it listens on 4443, not 3333")
}
