package plan

import (
	"fmt"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"
)

// BufferSize is a "log-buffer" as written, such as 8MiB.
type BufferSize string

func (b *BufferSize) fromYAML(node *yaml.Node) error {
	if *b = BufferSize(node.Value); *b != "" && b.bytes() == 0 {
		return fmt.Errorf("must be a size from 4KiB to 64MiB, such as 512KiB or 8MiB, not %q", abridge(node.Value))
	}
	return nil
}

// bytes returns 0 for a size that is empty, invalid or out of range.
func (b BufferSize) bytes() int {
	digits := strings.TrimRight(string(b), " kKMiB")
	unit := map[string]uint64{"": 1, "B": 1, "kB": 1e3, "KB": 1e3, "MB": 1e6, "KiB": 1 << 10, "MiB": 1 << 20}[strings.TrimSpace(string(b[len(digits):]))]
	n, err := strconv.ParseUint(digits, 10, 32)
	if n *= unit; err != nil || n < 4<<10 || n > 64<<20 {
		return 0
	}
	return int(n)
}
