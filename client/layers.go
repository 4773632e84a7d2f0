package client

import (
	"context"
	"errors"
	"net/http"
)

// LayerInfo describes one layer. The plan, which is the daemon's whole configuration, is its layers merged in order.
type LayerInfo struct {
	Order  int         `json:"order"`
	Label  string      `json:"label"`
	Source LayerSource `json:"source"`
}

// LayerSource says where a layer came from.
type LayerSource string

// The values of [LayerSource].
const (
	LayerFromFile LayerSource = "file"
	LayerFromAPI  LayerSource = "api"
)

// Layer is a layer to add to the plan, and where it goes.
type Layer struct {
	Label string `json:"label,omitempty"`
	// YAML is the layer's text.
	YAML string `json:"layer,omitempty"`
	// File is the name that error messages give as the source of the text.
	File string `json:"file,omitempty"`
	// Combine merges the layer into the one with that label, if there is one.
	Combine bool `json:"combine,omitempty"`
	// Inner allows a layer with a label like "dir/name" to be inserted among the layers of dir, even if other layers
	// come after those.
	Inner bool `json:"inner,omitempty"`
}

// LayersRequest is the body of POST /v1/layers. A removal uses only the
// layer's Label, and a reread or a revert does not use the layer.
type LayersRequest struct {
	Action LayerAction `json:"action"`
	// Format must be [FormatYAML] for an add.
	Format string `json:"format,omitempty"`
	Layer
}

// LayersResult is the outcome of a [LayersRequest] that has taken effect.
type LayersResult struct {
	// Unsaved, if not empty, says why a daemon that runs with --persist-layers could not save a removal, a reread
	// or a revert. The daemon keeps trying, and the change is lost if the daemon ends before it succeeds.
	Unsaved string
}

// FormatYAML is the only format of layers and plans.
const FormatYAML = "yaml"

// LayerAction is what a [LayersRequest] asks for.
type LayerAction string

// The actions on layers.
const (
	LayerActionAdd    LayerAction = "add"
	LayerActionRemove LayerAction = "remove"
	LayerActionReread LayerAction = "reread"
	LayerActionRevert LayerAction = "revert"
)

// PreviewRequest is the body of POST /v1/preview. A replan is the request that makes the running services match the
// plan. The zero value asks about a replan of the plan as it stands.
type PreviewRequest struct {
	// Layer, if set, makes the preview assume that this layer has been added.
	Layer
	// Reread makes the preview assume that the layers directory has been read again.
	Reread bool `json:"reread,omitempty"`
	// Revert makes the preview assume that the last change to the plan has been undone.
	Revert bool `json:"revert,omitempty"`
}

// Preview is what a replan would do.
type Preview struct {
	// Services holds only the services that the replan would act on.
	Services []PreviewStep `json:"services"`
}

// PreviewStep is what a replan would do to one service.
type PreviewStep struct {
	Name   string        `json:"name"`
	Action PreviewAction `json:"action"`
	// Changed names the parts of the service's config that differ, such as "command". In JSON it is never null.
	Changed []string `json:"changed"`
	// Reason explains the step to a person.
	Reason string `json:"reason,omitempty"`
	// Order is the order that a restart would use. It is empty if the service uses the default, which is [StopFirst].
	Order UpdateOrder `json:"order,omitempty"`
	// Replicas has the copies that the step is for, if the service has "replicas". Such a service has one step for
	// each action.
	Replicas []int `json:"replicas,omitempty"`
}

// UpdateOrder says when a restart stops the old process.
type UpdateOrder string

// The values of [UpdateOrder].
const (
	// StopFirst stops the old process before anything new is started.
	StopFirst UpdateOrder = "stop-first"
	// JobsFirst stops the old process once everything that the new process waits for is ready or done.
	JobsFirst UpdateOrder = "jobs-first"
	// StartFirst stops the old process once the new process is ready.
	StartFirst UpdateOrder = "start-first"
)

// PreviewAction is the verb of a [PreviewStep].
type PreviewAction string

// The values of [PreviewAction].
const (
	PreviewStart   PreviewAction = "start"
	PreviewRestart PreviewAction = "restart"
	PreviewReload  PreviewAction = "reload"
	PreviewStop    PreviewAction = "stop"
)

// Plan returns the combined plan, as YAML.
func (c *Client) Plan(ctx context.Context) (string, error) {
	return get[string](ctx, c, "/v1/plan", query{}.with("format", FormatYAML))
}

// AddLayer adds a layer to the plan. No service starts or stops until
// [Client.Replan].
func (c *Client) AddLayer(ctx context.Context, layer Layer) error {
	return c.postNoResult(ctx, "/v1/layers", LayersRequest{Action: LayerActionAdd, Format: FormatYAML, Layer: layer})
}

// Layers lists the layers, in the order that they are merged.
func (c *Client) Layers(ctx context.Context) ([]LayerInfo, error) {
	layers, err := get[[]LayerInfo](ctx, c, "/v1/layers", nil)
	return layers, needs("listing layers", err)
}

// RemoveLayer drops a layer, if the plan is valid without that layer.
func (c *Client) RemoveLayer(ctx context.Context, label string) error {
	_, err := c.EditLayers(ctx, LayersRequest{Action: LayerActionRemove, Layer: Layer{Label: label}})
	return err
}

// RereadLayers reloads the layers directory, and keeps the layers that came
// through the API.
func (c *Client) RereadLayers(ctx context.Context) error {
	_, err := c.EditLayers(ctx, LayersRequest{Action: LayerActionReread})
	return err
}

// RevertLayers puts the layers back as they were before the last request that
// changed the plan. It can go back ten steps.
func (c *Client) RevertLayers(ctx context.Context) error {
	_, err := c.EditLayers(ctx, LayersRequest{Action: LayerActionRevert})
	return err
}

// layerFeatures names the actions that upstream Pebble lacks.
var layerFeatures = map[LayerAction]string{
	LayerActionRemove: "removing layers",
	LayerActionReread: "rereading layers",
	LayerActionRevert: "reverting layers",
}

// EditLayers sends any request about layers. Unlike [Client.RemoveLayer], [Client.RereadLayers] and
// [Client.RevertLayers], it also reports a change that has taken effect but is not saved yet.
func (c *Client) EditLayers(ctx context.Context, req LayersRequest) (LayersResult, error) {
	reply, err := c.postForEnvelope(ctx, "/v1/layers", req, new(any))
	// Upstream refuses an action that it lacks with 400, as for any other bad request. It cannot list the layers
	// either, which tells the two cases apart.
	if feature := layerFeatures[req.Action]; feature != "" && hasStatus(err, http.StatusBadRequest) {
		if _, err := c.Layers(ctx); errors.Is(err, errors.ErrUnsupported) {
			return LayersResult{}, &UnsupportedError{feature}
		}
	}
	return LayersResult{Unsaved: reply.Unsaved}, err
}

// Preview returns what a replan would do, and changes nothing.
func (c *Client) Preview(ctx context.Context, req PreviewRequest) (Preview, error) {
	preview, err := post[Preview](ctx, c, "/v1/preview", req)
	return preview, needs("previews", err)
}
