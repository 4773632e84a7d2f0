package identstate

import (
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/go-crypt/crypt/algorithm/shacrypt"
)

// Anyone who can connect can have a password hashed, so the cost of one attempt
// and the number that run at once are both bounded.
const (
	maxPassword = 1 << 10
	maxRounds   = 1_000_000
	// maxHashWait keeps a flood from leaving a queue that outlasts it.
	maxHashWait = 5 * time.Second
)

// hashingSlots leaves at least half of the processors to everything else.
func hashingSlots() int { return min(max(runtime.GOMAXPROCS(0)/2, 1), 4) }

// ByPassword returns the basic identity with a name if the password is its
// own, or else nil. It may wait for its turn to hash.
func (m *Manager) ByPassword(name, password string) *Identity {
	if len(password) > maxPassword || m.withPassword(name) == nil {
		return nil
	}
	select {
	case m.hashing <- struct{}{}:
		defer func() { <-m.hashing }()
	case <-time.After(maxHashWait):
		return nil
	}
	// It may have been changed or removed during the wait.
	if id := m.withPassword(name); id != nil && matches(id.declared.Basic.Password, password) {
		return id
	}
	return nil
}

func (m *Manager) withPassword(name string) *Identity {
	if id := m.snapshot.Load().byName[name]; id != nil && id.declared.Basic != nil {
		return id
	}
	return nil
}

func matches(hash, password string) bool {
	if !strings.HasPrefix(hash, "$6$") || validateHash(hash) != nil {
		return false
	}
	digest, err := shacrypt.Decode(hash)
	return err == nil && digest.Match(password)
}

// validateHash refuses only what would be costly. A hash in another form is
// accepted, as it always has been, and matches no password.
func validateHash(hash string) error {
	switch {
	case hash == "":
		return errors.New(`"basic" needs a password, hashed as by "openssl passwd -6"`)
	case len(hash) > maxHash:
		return fmt.Errorf("its password hash is longer than %d bytes", maxHash)
	}
	// The decoder takes a list of options, in which the last one wins.
	for field := range strings.FieldsFuncSeq(hash, func(c rune) bool { return c == '$' || c == ',' }) {
		if digits, ok := strings.CutPrefix(field, "rounds="); ok {
			if rounds, _ := strconv.ParseUint(digits, 10, 64); rounds > maxRounds { // overflow gives the maximum
				return fmt.Errorf("its password hash has more than %d rounds", maxRounds)
			}
		}
	}
	return nil
}
