// This file has the routes for the plan, which is the daemon's whole configuration, and for the layers
// that it is merged from.

package daemon

import (
	"cmp"
	"errors"
	"net/http"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/planstate"
	"github.com/pebble/pebble/internals/plan"
)

// maxLayerBody leaves room for JSON's escapes in a layer of the largest size.
const maxLayerBody = 2 * plan.MaxLayerSize

func (a *api) plan(r *request) error {
	if format := r.query.Get("format"); format != client.FormatYAML {
		return badRequest("format must be yaml, not %q", format)
	}
	text, err := a.Plans.Plan().YAML()
	if err != nil {
		return err
	}
	return r.sync(string(text))
}

func (a *api) layers(r *request) error {
	infos := []client.LayerInfo{}
	for _, layer := range a.Plans.Plan().Layers {
		source := client.LayerSource(layer.Source)
		infos = append(infos, client.LayerInfo{Order: layer.Order, Label: layer.Label, Source: source})
	}
	return r.sync(infos)
}

func (a *api) changeLayers(r *request, body client.LayersRequest) (err error) {
	var update planstate.Update
	switch body.Action {
	case client.LayerActionAdd:
		if body.Format != client.FormatYAML {
			return badRequest("format must be yaml, not %q", body.Format)
		}
		update, err = updateToAdd(body.Layer)
		if err != nil {
			return err
		}
	case client.LayerActionRemove:
		update.Remove = body.Label
		if body.Label == "" {
			return badRequest("cannot remove a layer: the label must not be empty")
		}
	case client.LayerActionReread:
		update.Reread = true
	case client.LayerActionRevert:
		update.Revert = true
	default:
		return badRequest("invalid action %q", body.Action)
	}
	r.audit("authz_admin", string(body.Action)+"_layer", "Changing the layers")
	unsaved, err := a.Plans.Apply(update)
	if errors.As(err, new(planstate.SaveError)) {
		return err
	} else if err != nil {
		return refuse(err)
	}
	// Released clients expect the result to be a boolean, so the cause goes beside it in the envelope.
	envelope := r.envelope(client.ReplySync, http.StatusOK, true)
	if unsaved != nil {
		envelope.Unsaved = unsaved.Error()
	}
	return r.reply(envelope)
}

// updateToAdd parses a layer from a request, and returns the update that adds it to the plan.
func updateToAdd(layer client.Layer) (planstate.Update, error) {
	parsed, err := planstate.Parse(layer.Label, cmp.Or(layer.File, layer.Label), []byte(layer.YAML))
	if err != nil {
		return planstate.Update{}, badRequest("cannot parse layer YAML: %v", err)
	}
	parsed.Source = plan.SourceAPI
	return planstate.Update{Add: parsed, Placement: plan.Placement{Combine: layer.Combine, Inner: layer.Inner}}, nil
}

// preview replies with what a replan would do to each service, if the update in the request were applied first. It
// changes nothing.
func (a *api) preview(r *request, body client.PreviewRequest) (err error) {
	var update planstate.Update
	if body.YAML != "" || body.Label != "" {
		body.Label = cmp.Or(body.Label, "(preview)")
		update, err = updateToAdd(body.Layer)
		if err != nil {
			return err
		}
	}
	update.Reread = body.Reread
	update.Revert = body.Revert
	p, err := a.Plans.Try(update)
	if err != nil {
		return refuse(err)
	}
	steps, err := a.Services.Preview(p)
	if err != nil {
		return refuse(err)
	}
	return r.sync(client.Preview{Services: steps})
}
