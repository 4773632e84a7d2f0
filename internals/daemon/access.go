// This file decides who sent a request, and whether that caller may use the route.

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

// passwordWait is how long a request waits for its password to be checked. Without a limit, a flood of passwords would
// leave a queue that outlasts the flood.
const passwordWait = 5 * time.Second

// access says who may use a route. The zero value admits nobody.
type access int

const (
	_ access = iota
	// anyone needs no credentials, and the caller is not even identified.
	anyone
	// scraper, reader and admin need at least the access level "metrics", "read" and "admin" respectively.
	scraper
	reader
	admin
	// pairingClient is any client over HTTPS, while the pairing window is open.
	pairingClient
)

// caller is the sender of a request. The zero value is an unknown caller with no rights.
type caller struct {
	level identstate.Access
	// name is the name of the caller's declared identity, or empty if it has none.
	name string
	// uid is nil if the caller's user is not known.
	uid *uint32
}

// String names the caller in an audit event.
func (c caller) String() string {
	switch {
	case c.name != "":
		return c.name
	case c.uid != nil:
		return strconv.FormatUint(uint64(*c.uid), 10)
	}
	return "<unknown>"
}

// authorize identifies the caller, unless the route is open to anyone. It returns an error if the caller may not use
// the route.
func (a *api) authorize(r *request, need access) error {
	if need == anyone {
		return nil
	}
	r.caller = a.identify(r)
	if !a.admits(r, need) {
		if r.caller != (caller{}) {
			event := "authz_fail:" + r.caller.String() + "," + r.URL.Path
			a.log.Audit(logger.Critical, event, "Request refused for want of access")
		}
		return loginRequired("access denied")
	}
	switch {
	case r.caller.level == identstate.Admin:
		r.conn.markAdmin()
		if r.ProtoMajor > 1 {
			// newRequest counted this request against the caps before its caller was known.
			a.limits.exempt(r)
		}
	case r.caller.name != "":
		r.conn.markAuthenticated()
	}
	return nil
}

func loginRequired(message string) *client.Error {
	return &client.Error{StatusCode: http.StatusUnauthorized, Message: message, Kind: client.ErrorKindLoginRequired}
}

func (a *api) admits(r *request, need access) bool {
	level := r.caller.level
	if r.conn.transport == plainHTTP {
		// Anyone on the network can read a password that is sent over plain HTTP. So only identities that can do no
		// more than read the metrics are admitted here.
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

// identify finds the caller. Over HTTPS only the client's certificate counts. Otherwise a correct password decides, and
// failing that, the uid of the peer on the unix socket. A local user with no declared identity may read.
func (a *api) identify(r *request) caller {
	if r.conn.transport == secureHTTP {
		if r.TLS != nil && len(r.TLS.PeerCertificates) == 1 {
			if identity := a.Identities.ByCertificate(r.TLS.PeerCertificates[0]); identity != nil {
				return caller{level: identity.Access, name: identity.Name}
			}
		}
		return caller{}
	}
	name, password, _ := r.BasicAuth()
	if name != "" || password != "" {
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

// byPassword returns nil if the password is wrong, or if it could not be checked within passwordWait.
func (a *api) byPassword(r *request, name, password string) *identstate.Identity {
	ctx, cancel := context.WithTimeout(r.conn.open, passwordWait)
	defer cancel()
	if a.limits.hashing.acquire(ctx) != nil {
		return nil
	}
	defer a.limits.hashing.release()
	return a.Identities.ByPassword(name, password)
}

// isPrivileged reports whether uid is root or the daemon's own user, who are admins by default.
func isPrivileged(uid uint32) bool { return uid == 0 || int(uid) == os.Getuid() }
