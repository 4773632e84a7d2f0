package tests

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	server "github.com/pebble/pebble/internals/daemon"
)

// accessSuite tries every route as every kind of caller, on every transport.
type accessSuite struct{ fixture }

var _ = suite(&accessSuite{})

// right is what a caller may do, or what a route needs. Each right includes the rights before it.
type right int

const (
	openRight right = iota
	metricsRight
	readRight
	adminRight
	// pairingRight belongs to no identity. Every HTTPS client has it while a pairing window is open.
	pairingRight
)

// neededRights states the right that each route needs, independently of the daemon's own table of routes.
var neededRights = map[string]right{
	"GET /v1/health":      openRight,
	"GET /v1/system-info": openRight,
	"GET /v1/metrics":     metricsRight,

	"GET /v1/changes":           readRight,
	"GET /v1/changes/{id}":      readRight,
	"GET /v1/changes/{id}/wait": readRight,
	"GET /v1/checks":            readRight,
	"GET /v1/history":           readRight,
	"GET /v1/identities":        readRight,
	"GET /v1/logs":              readRight,
	"GET /v1/notices":           readRight,
	"GET /v1/notices/{id}":      readRight,
	"GET /v1/processes":         readRight,
	"GET /v1/ports":             readRight,
	"GET /v1/services":          readRight,
	"GET /v1/services/{name}":   readRight,
	"GET /v1/status":            readRight,
	"POST /v1/notices":          readRight,

	"GET /v1/debug/profile":               adminRight,
	"GET /v1/debug/stacks":                adminRight,
	"GET /v1/files":                       adminRight,
	"GET /v1/layers":                      adminRight,
	"GET /v1/plan":                        adminRight,
	"GET /v1/tasks/{id}/websocket/{name}": adminRight,
	"POST /v1/changes/{id}":               adminRight,
	"POST /v1/checks":                     adminRight,
	"POST /v1/checks/refresh":             adminRight,
	"POST /v1/exec":                       adminRight,
	"POST /v1/files":                      adminRight,
	"POST /v1/identities":                 adminRight,
	"POST /v1/layers":                     adminRight,
	"POST /v1/pairing/open":               adminRight,
	"POST /v1/preview":                    adminRight,
	"POST /v1/services":                   adminRight,
	"POST /v1/services/{name}":            adminRight,
	"POST /v1/signals":                    adminRight,

	"POST /v1/pairing": pairingRight,
}

// harmfulBodies would each change something if the daemon accepted them. Only
// callers who should be refused send them.
var harmfulBodies = map[string]string{
	"POST /v1/checks":     `{"action":"stop","checks":["up"]}`,
	"POST /v1/exec":       `{"command":["true"]}`,
	"POST /v1/files":      `{"action":"make-dirs","dirs":[{"path":"$WORK/made"}]}`,
	"POST /v1/identities": `{"action":"add","identities":{"new":{"access":"admin","local":{"user-id":9}}}}`,
	"POST /v1/layers":     `{"action":"add","label":"new","format":"yaml","layer":"{}"}`,
	"POST /v1/notices":    `{"action":"add","type":"custom","key":"example.com/new"}`,
	"POST /v1/pairing":    `{"action":"pair"}`,
	"POST /v1/services":   `{"action":"stop","services":["web"]}`,
	"POST /v1/signals":    `{"signal":"SIGTERM","services":["web"]}`,
}

// quickSesameHash is a hash of the password "sesame". It has the fewest rounds that are allowed, because the test logs
// in hundreds of times.
const quickSesameHash = "$6$rounds=1000$salt$" +
	"GK3yib7Lb94CdPqNt0xP5RxgvpEWVn9CfnufX04biOKhvXzbBUvzy01KX.g/08wFRTJ2aRZ.lH3NQTM08sbo9."

// walk tries every route as one visitor. It fails the test unless the visitor is refused on exactly those routes whose
// right it is not admitted to.
func walk(d *daemon, who string, v visitor, admitted func(need right) bool) {
	for _, route := range server.Routes() {
		method, path, _ := strings.Cut(route, " ")
		path = strings.NewReplacer("{id}", "999999", "{name}", "stdio").Replace(path)
		comment := Commentf("%s: %s", who, route)
		if admitted(neededRights[route]) {
			// The request has no body, so it changes nothing even though it is admitted.
			reply, _ := v.request(d.c, method, path, "")
			d.c.Check(reply.StatusCode != http.StatusUnauthorized && reply.StatusCode < 500, Equals, true, comment)
			continue
		}
		reply, body := v.request(d.c, method, path, d.expand(harmfulBodies[route]))
		d.c.Check(reply.StatusCode, Equals, http.StatusUnauthorized, comment)
		d.c.Check(string(body), Contains, `"result":{"message":"access denied","kind":"login-required"}`, comment)
	}
}

func (*accessSuite) TestEveryRouteHasAnExpectedRight(c *C) {
	c.Check(slices.Sorted(slices.Values(server.Routes())), DeepEquals, slices.Sorted(maps.Keys(neededRights)))
}

func (s *accessSuite) TestEveryRouteAsEveryCallerOnEveryTransport(c *C) {
	plainAddress := fmt.Sprint("127.0.0.1:", freePort(c))
	secureAddress := fmt.Sprint("127.0.0.1:", freePort(c))
	d := s.run(c, switchable+"\npairing: {mode: multiple}", "--http", plainAddress, "--https", secureAddress)
	type caller struct {
		visitor
		has right
	}
	plain := s.visit("http://"+plainAddress, &http.Transport{})
	own := s.onSocket(d, os.Getuid())
	stranger, _ := s.overTLS(c, secureAddress, time.Hour, false)
	expired, expiredPEM := s.overTLS(c, secureAddress, -time.Hour, false)
	identities := map[string]*client.Identity{
		"expired": {Access: client.AccessAdmin, Cert: &client.CertIdentity{PEM: expiredPEM}},
	}
	callers := map[string]caller{
		"socket, the daemon's uid":    {own, adminRight},
		"HTTP, nobody":                {plain, openRight},
		"HTTP, a wrong password":      {plain.as("metrics", "wrong"), openRight},
		"HTTPS, a stranger":           {stranger, openRight},
		"HTTPS, an admin's password":  {stranger.as("admin", "sesame"), openRight},
		"HTTPS, an admin out of date": {expired, openRight},
	}
	for has, access := range map[right]client.Access{
		openRight:    client.AccessUntrusted,
		metricsRight: client.AccessMetrics,
		readRight:    client.AccessRead,
		adminRight:   client.AccessAdmin,
	} {
		name := string(access)
		uid := 54000 + int(has)
		for _, http2 := range []bool{false, true} {
			v, text := s.overTLS(c, secureAddress, time.Hour, http2)
			certificate := &client.CertIdentity{PEM: text}
			identities[fmt.Sprint(name, "-", http2)] = &client.Identity{Access: access, Cert: certificate}
			callers[fmt.Sprintf("HTTPS (h2 %t), %s", http2, name)] = caller{v, has}
		}
		identities[name] = &client.Identity{
			Access: access,
			Basic:  &client.BasicIdentity{Password: quickSesameHash},
			Local:  &client.LocalIdentity{UserID: new(uint32(uid))},
		}
		callers["socket, the password of "+name] = caller{own.as(name, "sesame"), has}
		// Plain HTTP admits only an identity whose access is exactly "metrics".
		overHTTP := openRight
		if has == metricsRight {
			overHTTP = metricsRight
		}
		callers["HTTP, the password of "+name] = caller{plain.as(name, "sesame"), overHTTP}
		if os.Getuid() == 0 {
			callers["socket, the uid of "+name] = caller{s.onSocket(d, uid), has}
			mistaken := s.onSocket(d, uid).as("admin", "wrong")
			callers["socket, a wrong password from the uid of "+name] = caller{mistaken, has}
			callers["socket, an unknown uid"] = caller{s.onSocket(d, 54321), readRight}
		}
	}
	c.Assert(d.EditIdentities(d.ctx, client.IdentityActionAdd, identities), IsNil)

	// everything returns all the state that one of the harmfulBodies could change.
	everything := func() (text string) {
		for _, target := range []string{
			"services", "checks", "layers", "identities", "changes?select=all", "notices?users=all",
			"files?action=list&pattern=made&path=" + d.work,
		} {
			_, body := own.request(c, http.MethodGet, "/v1/"+target, "")
			text += string(body)
		}
		return text
	}
	before := everything()
	for who, caller := range callers {
		walk(d, who, caller.visitor, func(need right) bool { return need <= caller.has })
	}
	must(d.OpenPairing(d.ctx, 10*time.Minute))(c)
	for who, caller := range callers {
		walk(d, who+", while pairing", caller.visitor, func(need right) bool {
			if need == pairingRight {
				return strings.HasPrefix(who, "HTTPS")
			}
			return need <= caller.has
		})
	}
	c.Check(everything(), Equals, before)
}
