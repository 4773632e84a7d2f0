package plan

import (
	"slices"
	"strings"
)

// Stack returns layers with one more in its place, without judging the result.
// It serves to rebuild a stack that is only valid whole.
func Stack(layers []*Layer, layer *Layer) []*Layer {
	layers, _ = insert(layers, layer)
	return layers
}

// insert returns a copy of layers that has layer at index i. One that already
// has its label is combined with it.
func insert(layers []*Layer, layer *Layer) (stacked []*Layer, i int) {
	if i = indexOf(layers, layer.Label); i >= 0 {
		return slices.Concat(layers[:i], []*Layer{layers[i].Combine(layer)}, layers[i+1:]), i
	}
	placed := *layer
	i, placed.Order = placeFor(layers, layer.Label)
	return slices.Concat(layers[:i], []*Layer{&placed}, layers[i:]), i
}

// OrderStep is the distance between the orders of top-level layers; those of a
// sub-directory fall in between.
const OrderStep = 1000

// placeFor puts a new label after the last one from its directory, or else on top.
func placeFor(layers []*Layer, label string) (index, order int) {
	dir, _, inDir := strings.Cut(label, "/")
	for i, layer := range slices.Backward(layers) {
		if rest, ok := strings.CutPrefix(layer.Label, dir); ok && (rest == "" || rest[0] == '/') {
			return i + 1, layer.Order + 1
		}
	}
	if len(layers) == 0 {
		return 0, OrderStep
	}
	order = (layers[len(layers)-1].Order/OrderStep + 1) * OrderStep
	if inDir {
		order++
	}
	return len(layers), order
}

func indexOf(layers []*Layer, label string) int {
	return slices.IndexFunc(layers, func(layer *Layer) bool { return layer.Label == label })
}
