package checkstate

import (
	"context"
	"fmt"
	"io"
	"net"
	"runtime"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/overlord/state"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/store"
	"github.com/pebble/pebble/internals/supervise"
)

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
	s.PlanChanged(&plan.Plan{CheckConfigs: probes})
	// A few goroutines may come and go, so this allows fewer than one for every ten checks.
	c.Check((runtime.NumGoroutine()-before)/(checks/10), Equals, 0)
}

func (s *managerSuite) TestAHungProbeHoldsNothingUp(c *C) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	c.Assert(err, IsNil)
	defer listener.Close()
	s.PlanChanged(&plan.Plan{
		CheckConfigs: map[string]*plan.CheckConfig{"up": {
			Name: "up", Enabled: true, Period: time.Millisecond, Timeout: time.Hour, Threshold: 1,
			Kind: plan.HTTPProbe, HTTP: &plan.HTTPCheck{URL: "https://" + listener.Addr().String()},
		}},
		Bindings: map[string][]plan.Binding{"up": {restarts("web")}},
	})
	// The test never answers on this connection, so the probe hangs in its TLS handshake.
	conn, err := listener.Accept()
	c.Assert(err, IsNil)
	defer conn.Close()
	s.ServiceChanged(supervise.View{Name: "web", Generation: 1, Alive: true})
	c.Check(s.DownFor("web"), HasLen, 0)

	s.PlanChanged(new(plan.Plan))
	c.Assert(conn.SetDeadline(time.Now().Add(time.Minute)), IsNil)
	_, err = io.ReadAll(conn)
	c.Check(err, IsNil, Commentf("the handshake must end with its check"))
	c.Check(s.Passes(context.Background(), "up"), ErrorMatches, "cannot find checks in plan: up")
}
