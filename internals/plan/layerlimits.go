package plan

// The limits on layers. The manual states each.
const (
	MaxLayerSize  = 4 << 20
	MaxLayers     = 10000
	MaxEntries    = 10000 // services, checks or workloads
	MaxLogTargets = 100
	MaxNameLength = 512

	maxExpandedSize = 4 * MaxLayerSize // with every alias written out
	maxMergeDepth   = 32               // of "<<" inside "<<"
	maxErrors       = 100
	// Past maxPositions keys in a layer, an error gives the line of what holds its key.
	maxPositions = 150_000
)
