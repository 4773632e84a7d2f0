package plan

import (
	"encoding/json"
	"io/fs"
	"maps"
	"slices"
)

// This file holds what was read from the sources of declared files. A revision keeps those contents, so that it
// can be saved and put back after its sources have changed.

// CopiedFile is one regular file that was read from a "source".
type CopiedFile struct {
	// Name is the file's path below the source, in UTF-8. It is "" if the source is that file itself.
	Name string
	// Data is not expanded. It may be secret, so it must never be logged.
	Data string
	// Mode has the file's permission bits.
	Mode fs.FileMode
}

// savedCopiedFile is the JSON form of a CopiedFile. Its data is bytes, as a JSON string can hold only UTF-8.
type savedCopiedFile struct {
	Name string      `json:"name,omitempty"`
	Data []byte      `json:"data"`
	Mode fs.FileMode `json:"mode"`
}

// MarshalJSON encodes the file so that its data comes back byte for byte.
func (f CopiedFile) MarshalJSON() ([]byte, error) {
	return json.Marshal(savedCopiedFile{f.Name, []byte(f.Data), f.Mode})
}

// UnmarshalJSON decodes what MarshalJSON gave.
func (f *CopiedFile) UnmarshalJSON(text []byte) error {
	var saved savedCopiedFile
	err := json.Unmarshal(text, &saved)
	*f = CopiedFile{saved.Name, string(saved.Data), saved.Mode}
	return err
}

// Sources returns what was read from the sources of r's files, by declared path. Nobody may modify the map.
func (r *Revision) Sources() map[string][]CopiedFile { return r.sources }

// WithSources returns a copy of c whose sources are fixed to the saved contents, which Revision.Sources gave.
// Its sources are never read, and With ignores Contents.Sources. If c has no source, WithSources returns c itself.
func (c *Config) WithSources(saved map[string][]CopiedFile) *Config {
	if !slices.ContainsFunc(c.Files, func(rule FileRule) bool { return rule.Source != "" }) {
		return c
	}
	fixed := *c
	fixed.fixedSources = make(map[string][]CopiedFile, len(saved))
	maps.Copy(fixed.fixedSources, saved)
	return &fixed
}

// RulesToRead returns the rules whose sources must be read into Contents.Sources.
func (c *Config) RulesToRead() (rules []FileRule) {
	if c.fixedSources != nil {
		return nil
	}
	for _, rule := range c.Files {
		if rule.Source != "" {
			rules = append(rules, rule)
		}
	}
	return rules
}
