package cli

// This file has the commands about identities, which are the callers that the daemon recognises.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
)

const identityFileHelp = `The file is YAML. Each identity has an access level, and at least one way to be
recognised:

  identities:
    NAME:
      access: admin                 # or read, metrics, untrusted
      local: {user-id: 1000}        # a peer of the socket
      basic: {password: HASH}       # from "openssl passwd -6"
      cert: {pem: CERTIFICATE}      # a client of --https`

var identitiesCommand = command{
	name: "identities", output: withFormat,
	summary: "List the callers that the daemon knows",
	example: "pebble identities",
	run: func(ctx context.Context, a *app, _ []string) error {
		identities, err := a.client.Identities(ctx)
		switch {
		case err != nil:
			return err
		case a.format != formatText:
			// The identities are copied into a new map so that having none is printed as {}, and not as
			// null.
			data := map[string]*client.Identity{}
			maps.Copy(data, identities)
			return a.printData(map[string]any{"identities": data})
		case len(identities) == 0:
			a.printStderr("No identities.")
			return nil
		}
		t := a.newTable("Name", "Access", "Types")
		for _, name := range slices.Sorted(maps.Keys(identities)) {
			t.row(name, string(identities[name].Access), identityTypes(identities[name]))
		}
		t.print()
		return nil
	},
}

// identityTypes lists the ways in which an identity is recognised. It leaves certificates out, as
// upstream Pebble's table does.
func identityTypes(identity *client.Identity) string {
	var types []string
	if identity.Basic != nil {
		types = append(types, "basic")
	}
	if identity.Local != nil {
		types = append(types, "local")
	}
	return cmp.Or(strings.Join(types, ","), "unknown")
}

var identityCommand = command{
	name: "identity", usage: "NAME", minArgs: 1, maxArgs: 1, output: withFormat,
	summary: "Show one identity, without its secrets",
	example: "pebble identity alice",
	run: func(ctx context.Context, a *app, args []string) error {
		identities, err := a.client.Identities(ctx)
		if err != nil {
			return err
		}
		identity, ok := identities[args[0]]
		if !ok {
			return fmt.Errorf("cannot find identity %q", args[0])
		}
		return a.printData(identity)
	},
}

var addIdentitiesCommand = command{
	name:    "add-identities",
	summary: "Add identities, none of which may exist yet",
	details: identityFileHelp,
	example: "pebble add-identities --from identities.yaml",
	setup: func(a *app, flags *flagSet) action {
		from := flags.from()
		return func(ctx context.Context, _ []string) error {
			return a.editIdentities(ctx, *from, client.IdentityActionAdd, "Added", "new ")
		}
	},
}

var updateIdentitiesCommand = command{
	name:    "update-identities",
	summary: "Update identities, all of which must exist",
	details: identityFileHelp,
	example: "pebble update-identities --replace --from identities.yaml",
	setup: func(a *app, flags *flagSet) action {
		from := flags.from()
		replace := flags.Bool("replace", false, "also add those that are new, and remove those that are null")
		return func(ctx context.Context, _ []string) error {
			if *replace {
				return a.editIdentities(ctx, *from, client.IdentityActionReplace, "Replaced", "")
			}
			return a.editIdentities(ctx, *from, client.IdentityActionUpdate, "Updated", "")
		}
	},
}

var removeIdentitiesCommand = command{
	name:    "remove-identities",
	summary: "Remove identities, all of which must exist",
	details: `The file is YAML, and gives null for each:

  identities:
    NAME: null`,
	example: "pebble remove-identities --from leavers.yaml",
	setup: func(a *app, flags *flagSet) action {
		from := flags.from()
		return func(ctx context.Context, _ []string) error {
			return a.editIdentities(ctx, *from, client.IdentityActionRemove, "Removed", "")
		}
	},
}

// from declares the required --from flag.
func (f *flagSet) from() *string {
	from := f.String("from", "", "read the identities from `FILE` (required)")
	f.require(func() error {
		if *from == "" {
			return errors.New("missing flag --from")
		}
		return nil
	})
	return from
}

// editIdentities applies an action to the identities in a file. verb and adjective word the result, as in
// "Added 2 new identities."
func (a *app) editIdentities(
	ctx context.Context, path string, action client.IdentityAction, verb, adjective string,
) error {
	identities, err := readIdentities(path, action)
	if err != nil {
		return err
	}
	if err := a.client.EditIdentities(ctx, action, identities); err != nil {
		return err
	}
	a.printf("%s %s.\n", verb, phrase.Count(len(identities), adjective+"identity", adjective+"identities"))
	return nil
}
