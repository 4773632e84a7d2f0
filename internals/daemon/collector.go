package daemon

import (
	"runtime"
	"runtime/debug"
)

// gcPercent trades a little CPU for a smaller heap: 1,000 services with checks
// settle at 20 MiB, and at 26 MiB without it. It is set here and not through GOGC,
// which the services would inherit.
const gcPercent = 20

// tightenCollector sets gcPercent after the first collection. Set at once, it
// would bring that collection forward, and a daemon with one service would pay
// 0.6 MiB for the collector's tables.
func tightenCollector() {
	runtime.AddCleanup(new([64]byte), func(percent int) { debug.SetGCPercent(percent) }, gcPercent)
}
