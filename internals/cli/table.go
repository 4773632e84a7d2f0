package cli

import (
	"cmp"
	"strconv"
	"strings"
	"text/tabwriter"
)

// table lines up rows of cells.
type table struct{ writer *tabwriter.Writer }

// newTable starts a table, with a header row if there are columns.
func (a *app) newTable(columns ...string) table {
	const minWidth, gap = 5, 2
	t := table{tabwriter.NewWriter(a.out, minWidth, 0, gap, ' ', 0)}
	if len(columns) > 0 {
		t.row(columns...)
	}
	return t
}

// row adds a row. Empty cells show as "-", and no cell can forge another.
func (t table) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = cmp.Or(escape(cell), "-")
	}
	_, _ = t.writer.Write([]byte(strings.Join(cells, "\t") + "\n")) // flush reports errors
}

func (t table) flush() error { return t.writer.Flush() }

// optional is the cell for a number that a daemon may not send.
func optional(n *int) string {
	if n == nil {
		return ""
	}
	return strconv.Itoa(*n)
}
