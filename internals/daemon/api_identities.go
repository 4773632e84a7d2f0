// This file has the routes for identities and for pairing. In pairing, an admin opens a short window, during which one
// HTTPS client may have its certificate added as an admin identity.

package daemon

import (
	"errors"
	"fmt"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/identstate"
)

// maxPairingBody is small, because a caller needs no identity to send a pairing request.
const maxPairingBody = 4 << 10

func (a *api) identities(r *request) error { return r.sync(a.Identities.List()) }

func (a *api) changeIdentities(r *request, body client.IdentitiesRequest) error {
	return r.finishIdentityUpdate(a.Identities.Apply(body))
}

func (a *api) openPairing(r *request, body client.OpenPairingRequest) error {
	if a.tls == nil {
		return badRequest("cannot open a pairing window: the daemon runs without --https")
	}
	until, err := a.Identities.OpenPairing(a.Plans.Plan().Pairing.Mode, time.Duration(body.Duration))
	if err != nil {
		return refuse(err)
	}
	r.audit("authz_admin", "open_pairing", "Opening a pairing window until "+until.Format(time.RFC3339))
	return r.sync(client.PairingWindow{Until: until, Fingerprint: a.tls.Fingerprint()})
}

func (a *api) pair(r *request, body client.PairingRequest) error {
	if body.Action != client.PairingActionPair {
		return badRequest("invalid action %q", body.Action)
	}
	// The TLS handshake has already refused any client that did not send exactly one certificate.
	events, err := a.Identities.Pair(a.Plans.Plan().Pairing.Mode, r.TLS.PeerCertificates[0])
	if errors.Is(err, identstate.ErrWindowClosed) {
		return loginRequired(err.Error())
	}
	return r.finishIdentityUpdate(events, err)
}

// finishIdentityUpdate logs an audit event for each identity that an update changed, and replies. A failure to save is
// the daemon's fault, and any other error is the request's.
func (r *request) finishIdentityUpdate(events []identstate.Event, err error) error {
	if errors.Is(err, identstate.ErrNotSaved) {
		return err
	} else if err != nil {
		return refuse(err)
	}
	for _, event := range events {
		r.audit(string(event.Kind), event.Detail(), fmt.Sprintf("Changing identity %q", event.Name))
	}
	return r.sync(nil)
}
