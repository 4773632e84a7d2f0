package daemon

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/identstate"
)

// maxPairingBody is small, as anyone may send one.
const maxPairingBody = 4 << 10

func (a *api) identities(r *request) error { return r.sync(a.Identities.List()) }

func (a *api) changeIdentities(r *request, body client.IdentitiesRequest) error {
	return r.identitiesChanged(a.Identities.Apply(body))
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
	// The handshake has made sure of exactly one certificate.
	events, err := a.Identities.Pair(a.Plans.Plan().Pairing.Mode, r.TLS.PeerCertificates[0])
	if errors.Is(err, identstate.ErrWindowClosed) {
		return &client.Error{StatusCode: http.StatusUnauthorized, Message: err.Error(), Kind: client.ErrorKindLoginRequired}
	}
	return r.identitiesChanged(events, err)
}

// identitiesChanged audits the outcome of an update, and replies with it.
func (r *request) identitiesChanged(events []identstate.Event, err error) error {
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
