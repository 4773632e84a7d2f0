package servstate

import (
	"gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/proxy"
	"github.com/pebble/pebble/internals/supervise"
)

type trafficSuite struct{}

var _ = check.Suite(&trafficSuite{})

func (*trafficSuite) TestErrorsUntilAFailedReloadIsUndoneAreNotTheOldConfigs(c *check.C) {
	t := &traffic{manager: new(Manager), services: make(map[string]*proxiedService)}
	process := &child{meter: new(proxy.Meter)}
	good, bad := proxy.Recent{Replies: 100, Errors: 1}, proxy.Recent{Replies: 100, Errors: 100}
	serve := func(route supervise.Route, replies proxy.Recent) {
		route.Service = "web"
		t.setRoute(route, process)
		process.meter.SetRecent(replies)
	}
	serve(supervise.Route{Hash: "good"}, good)
	serve(supervise.Route{Hash: "bad", ErrorCount: 1}, bad)
	// The old files cannot be written for a while, so the bad config goes on answering.
	serve(supervise.Route{Hash: "good", OwesReload: true}, bad)
	t.setRoute(supervise.Route{Service: "web", Hash: "good"}, process)
	t.setRoute(supervise.Route{Service: "web", Hash: "next", ErrorCount: 2}, process)
	c.Check(t.services["web"].settled, check.Equals, good)
}
