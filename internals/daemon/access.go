package daemon

import (
	"context"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/overlord/identstate"
)

// passwordWait keeps a flood of passwords from leaving a queue that outlasts it.
const passwordWait = 5 * time.Second

// access is who may use a route. Its zero value admits nobody.
type access int

const (
	_ access = iota
	anyone
	scraper
	reader
	admin
	// pairingClient is any client over HTTPS, while the pairing window is open.
	pairingClient
)

// caller is who sent a request.
type caller struct {
	level identstate.Access
	name  string  // of its identity, if it has one
	uid   *uint32 // if known
}

// String is the WHO of an audit event.
func (c caller) String() string {
	switch {
	case c.name != "":
		return c.name
	case c.uid != nil:
		return strconv.FormatUint(uint64(*c.uid), 10)
	}
	return "<unknown>"
}

// authorize identifies the caller, unless the route is open, and refuses one
// who may not use it.
func (a *api) authorize(r *request, need access) error {
	if need == anyone {
		return nil
	}
	r.caller = a.identify(r)
	if a.admits(r, need) {
		if r.caller.level == identstate.Admin {
			r.conn.markAdmin()
			if r.ProtoMajor > 1 {
				// newRequest counted this request before its caller was known.
				a.limits.exempt(r)
			}
		} else if r.caller.name != "" {
			r.conn.markAuthenticated()
		}
		return nil
	}
	if r.caller != (caller{}) {
		a.log.Audit(logger.Critical, "authz_fail:"+r.caller.String()+","+r.URL.Path, "Request refused for want of access")
	}
	return &client.Error{StatusCode: http.StatusUnauthorized, Message: "access denied", Kind: client.ErrorKindLoginRequired}
}

func (a *api) admits(r *request, need access) bool {
	level := r.caller.level
	if r.conn.transport == plainHTTP {
		// A password that travels in the clear must not be worth more than metrics.
		return need == scraper && level == identstate.Metrics
	}
	switch need {
	case scraper:
		return level >= identstate.Metrics
	case reader:
		return level >= identstate.Read
	case admin:
		return level == identstate.Admin
	case pairingClient:
		return r.conn.transport == secureHTTP && a.Identities.PairingOpen()
	default:
		return false
	}
}

// identify goes by a certificate, else by a password, else by the peer's uid.
func (a *api) identify(r *request) caller {
	if r.conn.transport == secureHTTP {
		if r.TLS != nil && len(r.TLS.PeerCertificates) == 1 {
			if identity := a.Identities.ByCertificate(r.TLS.PeerCertificates[0]); identity != nil {
				return caller{level: identity.Access, name: identity.Name}
			}
		}
		return caller{}
	}
	if name, password, _ := r.BasicAuth(); name != "" || password != "" {
		if identity := a.byPassword(r, name, password); identity != nil {
			return caller{identity.Access, identity.Name, identity.UID}
		}
	}
	uid := r.conn.uid
	if uid == nil {
		return caller{}
	}
	if identity := a.Identities.ByUID(*uid); identity != nil {
		return caller{identity.Access, identity.Name, uid}
	}
	if isPrivileged(*uid) {
		return caller{level: identstate.Admin, uid: uid}
	}
	return caller{level: identstate.Read, uid: uid}
}

func (a *api) byPassword(r *request, name, password string) *identstate.Identity {
	ctx, cancel := context.WithTimeout(r.conn.open, passwordWait)
	defer cancel()
	if a.limits.hashing.acquire(ctx) != nil {
		return nil
	}
	defer a.limits.hashing.release()
	return a.Identities.ByPassword(name, password)
}

func isPrivileged(uid uint32) bool { return uid == 0 || int(uid) == os.Getuid() }
