package identstate

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
)

// The first client to pair while the pairing window is open becomes an admin, so the window is
// short.
const (
	defaultWindow = 30 * time.Second
	maxWindow     = 10 * time.Minute
)

// ErrWindowClosed is Pair's error when no pairing is expected.
var ErrWindowClosed = errors.New("cannot pair: no pairing window is open")

// OpenPairing opens the pairing window, in place of any window that is open, and returns the time
// at which it will close. A zero duration means the default.
func (m *Manager) OpenPairing(mode plan.PairingMode, duration time.Duration) (until time.Time, err error) {
	if duration < 0 || duration > maxWindow {
		return until, fmt.Errorf("cannot open a pairing window for %s: it must be between 0s and %s",
			duration, maxWindow)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.checkMode(mode); err != nil {
		return until, fmt.Errorf("cannot open a pairing window: %w", err)
	}
	until = time.Now().Add(cmp.Or(duration, defaultWindow))
	m.window.Store(&until)
	return until, nil
}

// PairingOpen reports whether a pairing window is open.
func (m *Manager) PairingOpen() bool { return isOpen(m.window.Load()) }

func isOpen(until *time.Time) bool { return until != nil && time.Now().Before(*until) }

// Pair creates an admin identity for a client certificate, unless an identity already has that
// certificate. It closes the pairing window whatever the outcome.
func (m *Manager) Pair(mode plan.PairingMode, certificate *x509.Certificate) ([]Event, error) {
	if !isOpen(m.window.Swap(nil)) {
		return nil, ErrWindowClosed
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	// The plan's pairing mode may have changed since the window opened.
	if m.checkMode(mode) != nil {
		return nil, ErrWindowClosed
	}
	if err := checkUsable(certificate); err != nil {
		return nil, fmt.Errorf("cannot pair: %w", err)
	}

	current := m.snapshot.Load()
	req := client.IdentitiesRequest{Action: client.IdentityActionAdd}
	if current.byCertificate[string(certificate.Raw)] == nil {
		text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})
		req.Identities = map[string]*client.Identity{
			current.freeName(): {Access: client.AccessAdmin, Cert: &client.CertIdentity{PEM: string(text)}},
		}
	}
	u, err := prepare(current, req)
	if err != nil {
		return nil, err
	}
	events, err := m.commit(u, pairedRecord)
	m.paired = m.paired || err == nil
	return events, err
}

// checkMode returns an error if the plan's pairing mode allows no pairing now. The caller holds mu.
func (m *Manager) checkMode(mode plan.PairingMode) error {
	switch {
	case mode == plan.PairingSingle && m.paired:
		return fmt.Errorf("the plan's pairing mode is %q, and a client has already paired", mode)
	case mode != plan.PairingSingle && mode != plan.PairingMultiple:
		return fmt.Errorf("pairing is disabled; set the plan's pairing mode to %q or %q",
			plan.PairingSingle, plan.PairingMultiple)
	}
	return nil
}

// freeName returns the first of "user-1", "user-2" and so on that no identity has.
func (s *snapshot) freeName() string {
	for n := 1; ; n++ {
		if name := "user-" + strconv.Itoa(n); s.byName[name] == nil {
			return name
		}
	}
}
