package client

import (
	"context"
	"errors"
	"net/http"
)

// LayerInfo describes one layer of the plan.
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
	// File is a name for error messages to call the text by.
	File string `json:"file,omitempty"`
	// Combine merges the layer into the one with that label, if there is one.
	Combine bool `json:"combine,omitempty"`
	// Inner lets a "dir/name" label go before layers that follow dir.
	Inner bool `json:"inner,omitempty"`
}

// LayersRequest is the body of POST /v1/layers. A removal uses only the
// layer's Label, and a reread or a revert none of it.
type LayersRequest struct {
	Action LayerAction `json:"action"`
	// Format must be [FormatYAML] for an add.
	Format string `json:"format,omitempty"`
	Layer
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

// PreviewRequest is the body of POST /v1/preview. Its zero value asks about a
// replan of the plan as it stands.
type PreviewRequest struct {
	// Layer, if set, is taken as added first.
	Layer
	// Reread takes the layers directory as reloaded first.
	Reread bool `json:"reread,omitempty"`
	// Revert takes the last change to the plan as undone first.
	Revert bool `json:"revert,omitempty"`
}

// Preview is what a replan would do.
type Preview struct {
	// Services holds only those that would be touched.
	Services []PreviewStep `json:"services"`
}

// PreviewStep is what a replan would do to one service.
type PreviewStep struct {
	Name   string        `json:"name"`
	Action PreviewAction `json:"action"`
	// Changed names the inputs that differ. It is a list even when empty.
	Changed []string `json:"changed"`
	// Reason explains the step to a person.
	Reason string `json:"reason,omitempty"`
	// Order is the one that a restart would use. It is empty unless the service
	// asks for another than the default, which is [StopFirst].
	Order UpdateOrder `json:"order,omitempty"`
}

// UpdateOrder says when a restart stops the old process.
type UpdateOrder string

// The values of [UpdateOrder].
const (
	StopFirst  UpdateOrder = "stop-first"
	JobsFirst  UpdateOrder = "jobs-first"  // once all that the new one waits for is ready or done
	StartFirst UpdateOrder = "start-first" // once the new one is ready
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
	return c.perform(ctx, "/v1/layers", LayersRequest{Action: LayerActionAdd, Format: FormatYAML, Layer: layer})
}

// Layers lists the layers, in the order that they are merged.
func (c *Client) Layers(ctx context.Context) ([]LayerInfo, error) {
	layers, err := get[[]LayerInfo](ctx, c, "/v1/layers", nil)
	return layers, needs("listing layers", err)
}

// RemoveLayer drops a layer, if the plan is valid without it.
func (c *Client) RemoveLayer(ctx context.Context, label string) error {
	return c.editLayers(ctx, "removing layers", LayersRequest{Action: LayerActionRemove, Layer: Layer{Label: label}})
}

// RereadLayers reloads the layers directory, and keeps the layers that came
// through the API.
func (c *Client) RereadLayers(ctx context.Context) error {
	return c.editLayers(ctx, "rereading layers", LayersRequest{Action: LayerActionReread})
}

// RevertLayers puts the layers back as they were before the last request that
// changed the plan. It can go back ten steps.
func (c *Client) RevertLayers(ctx context.Context) error {
	return c.editLayers(ctx, "reverting layers", LayersRequest{Action: LayerActionRevert})
}

// editLayers sends an action that upstream lacks. Its refusal looks like any
// other bad request, so whether it can list layers settles which this was.
func (c *Client) editLayers(ctx context.Context, feature string, req LayersRequest) error {
	err := c.perform(ctx, "/v1/layers", req)
	if hasStatus(err, http.StatusBadRequest) {
		if _, probe := c.Layers(ctx); errors.Is(probe, errors.ErrUnsupported) {
			return &UnsupportedError{feature}
		}
	}
	return err
}

// Preview returns what a replan would do, and changes nothing.
func (c *Client) Preview(ctx context.Context, req PreviewRequest) (Preview, error) {
	preview, err := post[Preview](ctx, c, "/v1/preview", req)
	return preview, needs("previews", err)
}
