// This file keeps the true sender of a notice through a takeover. Each custom notice is repeated in the outer daemon
// (outer.go), where Juju's agent may be waiting for it. The outer daemon takes this daemon's user for the sender, and
// a charm that trusts only root's notices would then trust everyone's. So the copy of another user's notice names its
// sender in its data, and a hook that fetches the copy here gets the original.

package daemon

import (
	"context"
	"encoding/json"
	"fmt"
	"os"

	"github.com/pebble/pebble/internals/overlord/state"
)

const (
	// senderKey is the key, in the data of a copy, whose value has the format senderFormat.
	senderKey = "takeover-sender"
	// senderFormat has the sender's uid, and the id of the original notice.
	senderFormat = "uid %d, notice %s"
)

// DataForOuter returns the data with which a notice is to be repeated in the outer daemon.
func DataForOuter(n state.Notice) (data map[string]string) {
	// This daemon encoded the data, so decoding fails only if there is none.
	_ = json.Unmarshal(n.Data, &data)
	if n.UserID == nil || int(*n.UserID) == os.Geteuid() {
		return data
	}
	sender := fmt.Sprintf(senderFormat, *n.UserID, n.ID)
	sizeWithSender := len(n.Data) + len(senderKey) + len(sender) + len(`,"":""`)
	if data == nil || sizeWithSender > maxNoticeData {
		// The outer daemon would refuse more data. A hook still gets it all, from the original.
		data = make(map[string]string)
	}
	data[senderKey] = sender
	return data
}

// notice returns one of the outer daemon's notices. For a copy it returns the original in ours, under the copy's id.
func (o *outer) notice(ctx context.Context, id string, ours *state.State) (state.Notice, error) {
	ctx, cancel := context.WithTimeout(ctx, outerTimeout)
	defer cancel()
	n, err := o.client.Notice(ctx, id)
	if err != nil {
		return state.Notice{}, outerError(err)
	}
	var sender uint32
	var originalID string
	_, err = fmt.Sscanf(n.LastData[senderKey], senderFormat, &sender, &originalID)
	// Another user who writes to the outer daemon directly must not be able to name a sender.
	isCopy := err == nil && n.UserID != nil && int(*n.UserID) == os.Geteuid()
	if !isCopy {
		return state.Pack(n), nil
	}
	original, exists := ours.Notice(originalID)
	if exists && original.Key == n.Key && original.UserID != nil && *original.UserID == sender {
		original.ID = id
		return original, nil
	}
	n.UserID = &sender
	delete(n.LastData, senderKey)
	return state.Pack(n), nil
}
