package daemon

import (
	"runtime"
	"runtime/debug"
)

// gcPercent trades a little CPU for a smaller heap. A daemon with 1,000 services and their checks
// settles at 20 MiB with this setting, and at 26 MiB with Go's default. It is set in code and not
// through GOGC, which services would inherit.
const gcPercent = 20

// tightenCollector sets gcPercent after the first garbage collection. Setting it at once would bring that collection
// forward, and a daemon with one service would pay 0.6 MiB for the collector's tables.
func tightenCollector() {
	// The array is garbage from the start, so its cleanup runs after the first collection.
	runtime.AddCleanup(new([64]byte), func(percent int) { debug.SetGCPercent(percent) }, gcPercent)
}
