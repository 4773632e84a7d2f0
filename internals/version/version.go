// Package version says which build of Pebble this is.
package version

import (
	"runtime/debug"
	"strings"
)

// upstream is the release of canonical/pebble that this program is compatible with. It comes first in the
// version because the libraries of Juju's charms, which are clients of this daemon, decide from it which
// features they may use.
const upstream = "v1.32.1"

// release is this project's own release. Builds set it with
//
//	-ldflags "-X github.com/pebble/pebble/internals/version.release=1.0.0"
var release string

// String returns the version, such as "v1.32.1+1.0.0".
func String() string {
	own := release
	if own == "" {
		if info, ok := debug.ReadBuildInfo(); ok {
			own = releaseOf(info)
		}
	}
	return upstream + "+" + buildMetadata(own)
}

// releaseOf returns the module's version if the toolchain recorded one, else
// the commit, else nothing.
func releaseOf(info *debug.BuildInfo) string {
	v := info.Main.Version
	if v != "" && v != "(devel)" {
		return strings.TrimPrefix(v, "v")
	}
	var revision, dirty string
	for _, setting := range info.Settings {
		switch {
		case setting.Key == "vcs.revision":
			revision = setting.Value[:min(len(setting.Value), 12)]
		case setting.Key == "vcs.modified" && setting.Value == "true":
			dirty = ".dirty"
		}
	}
	if revision == "" {
		return ""
	}
	return revision + dirty
}

// buildMetadata makes s fit after the "+" of a semantic version, which allows
// only dot-separated words of letters, digits and hyphens.
func buildMetadata(s string) string {
	words := strings.FieldsFunc(s, func(r rune) bool {
		isDigit := '0' <= r && r <= '9'
		isLower := 'a' <= r && r <= 'z'
		isUpper := 'A' <= r && r <= 'Z'
		return !isDigit && !isLower && !isUpper && r != '-'
	})
	if len(words) == 0 {
		return "dev"
	}
	return strings.Join(words, ".")
}
