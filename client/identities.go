package client

import (
	"context"
	"time"
)

// Identity is a caller that the daemon knows, and what it may do. It has at
// least one of Local, Basic and Cert. Secrets come back as [Redacted].
type Identity struct {
	Access Access         `json:"access"`
	Local  *LocalIdentity `json:"local,omitempty"`
	Basic  *BasicIdentity `json:"basic,omitempty"`
	Cert   *CertIdentity  `json:"cert,omitempty"`
}

// Redacted stands for a secret in an identity that the daemon returns.
const Redacted = "*****"

// Access is a level of rights.
type Access string

// The levels, from least to most.
const (
	AccessUntrusted Access = "untrusted"
	AccessMetrics   Access = "metrics"
	AccessRead      Access = "read"
	AccessAdmin     Access = "admin"
)

// LocalIdentity matches a peer of the unix socket.
type LocalIdentity struct {
	// UserID is required. It is a pointer so that a missing id is not taken for root's id of 0.
	UserID *uint32 `json:"user-id"`
}

// BasicIdentity matches HTTP basic auth, with the identity's name as the user.
type BasicIdentity struct {
	// Password is a sha512-crypt hash, as from "openssl passwd -6".
	Password string `json:"password"`
}

// CertIdentity matches a TLS client certificate.
type CertIdentity struct {
	PEM string `json:"pem"`
}

// IdentitiesRequest is the body of POST /v1/identities. It applies wholly or
// not at all.
type IdentitiesRequest struct {
	Action     IdentityAction       `json:"action"`
	Identities map[string]*Identity `json:"identities"`
}

// IdentityAction is what an [IdentitiesRequest] asks for.
type IdentityAction string

// The actions on identities.
const (
	// IdentityActionAdd adds identities, none of which may exist yet.
	IdentityActionAdd IdentityAction = "add"
	// IdentityActionUpdate updates identities, all of which must exist.
	IdentityActionUpdate IdentityAction = "update"
	// IdentityActionReplace adds or updates each identity, and removes those whose value is nil.
	IdentityActionReplace IdentityAction = "replace"
	// IdentityActionRemove removes identities, all of which must exist. Their values in the request must be nil.
	IdentityActionRemove IdentityAction = "remove"
)

// PairingRequest is the body of POST /v1/pairing.
type PairingRequest struct {
	Action PairingAction `json:"action"`
}

// PairingAction is what a [PairingRequest] asks for.
type PairingAction string

// PairingActionPair is the only action of a [PairingRequest].
const PairingActionPair PairingAction = "pair"

// OpenPairingRequest is the body of POST /v1/pairing/open.
type OpenPairingRequest struct {
	Duration Duration `json:"duration,omitempty"`
}

// PairingWindow answers an [OpenPairingRequest].
type PairingWindow struct {
	Until time.Time `json:"until"`
	// Fingerprint is the daemon's. The client that pairs should put it in [Config.Fingerprint].
	Fingerprint string `json:"fingerprint"`
}

// Identities returns the identities, by name.
func (c *Client) Identities(ctx context.Context) (map[string]*Identity, error) {
	return get[map[string]*Identity](ctx, c, "/v1/identities", nil)
}

// EditIdentities adds, updates, replaces or removes identities: all of them,
// or none.
func (c *Client) EditIdentities(ctx context.Context, action IdentityAction, identities map[string]*Identity) error {
	return c.postNoResult(ctx, "/v1/identities", IdentitiesRequest{action, identities})
}

// OpenPairing lets one client call [Client.Pair] within the given time.
func (c *Client) OpenPairing(ctx context.Context, duration time.Duration) (PairingWindow, error) {
	window, err := post[PairingWindow](ctx, c, "/v1/pairing/open", OpenPairingRequest{Duration(duration)})
	return window, needs("opening a pairing window", err)
}

// Pair makes this client's certificate an admin identity. It needs HTTPS, and
// an open pairing window.
func (c *Client) Pair(ctx context.Context) error {
	return c.postNoResult(ctx, "/v1/pairing", PairingRequest{PairingActionPair})
}
