package cli

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

const (
	columnGap = 2
	// underIndent sets off what goes under a row.
	underIndent = 2
	// minLastColumn is the narrowest that a last column is wrapped to.
	minLastColumn = 24
)

// table lines up rows of cells. Piped, a row is one line, however long. On a
// terminal the table fits the width, and nothing is cut.
type table struct {
	app     *app
	width   int // 0 when piped
	columns []string
	rows    []tableRow
	// movable names the columns that go under their rows, in turn, until the rest
	// fit. A Reason, which is last, goes under just the rows where it does not fit.
	movable []string
}

type tableRow struct{ cells, under []string }

// newTable starts a table, with a header row if there are columns.
func (a *app) newTable(columns ...string) *table {
	t := &table{app: a, width: a.screenWidth(), columns: columns}
	if len(columns) > 0 {
		t.add(slices.Clone(columns)...)
	}
	return t
}

// row adds a row. Empty cells show as "-", and no cell can forge another.
func (t *table) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = cmp.Or(escape(cell), "-")
		if i < len(t.columns) && slices.Contains([]string{"Current", "Status", "State", "Event"}, t.columns[i]) {
			cells[i] = t.app.paint(cell, cells[i])
		}
	}
	t.add(cells...)
}

// add takes cells that are safe already. The last may have several lines.
func (t *table) add(cells ...string) { t.rows = append(t.rows, tableRow{cells: cells}) }

// under puts texts that are safe already beneath the last row, on a terminal.
func (t *table) under(texts ...string) {
	last := &t.rows[len(t.rows)-1]
	last.under = append(last.under, slices.DeleteFunc(texts, func(text string) bool { return text == "" })...)
}

// print leaves errors for Main to report, as printf does.
func (t *table) print() {
	if t.width == 0 {
		writer := tabwriter.NewWriter(t.app.out, 5, 0, columnGap, ' ', 0)
		for _, row := range t.rows {
			_, _ = writer.Write([]byte(strings.Join(row.cells, "\t") + "\n"))
		}
		_ = writer.Flush()
		return
	}
	for _, column := range t.movable {
		if t.excess(t.naturalWidths()) > 0 {
			t.moveUnder(column)
		}
	}
	widths := t.fittedWidths()
	for _, row := range t.rows {
		if last := len(widths) - 1; slices.Contains(t.columns, "Reason") && displayWidth(row.cells[last]) > widths[last] {
			row = tableRow{row.cells[:last], slices.Insert(row.under, 0, row.cells[last])}
		}
		t.printCells(row.cells, widths)
		for _, text := range row.under {
			t.app.printWrapped("", text, underIndent, t.width)
		}
	}
}

func (t *table) naturalWidths() (widths []int) {
	for _, row := range t.rows {
		for i, cell := range row.cells {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			for line := range strings.SplitSeq(cell, "\n") {
				widths[i] = max(widths[i], displayWidth(line))
			}
		}
	}
	return widths
}

func (t *table) excess(widths []int) int {
	total := -columnGap
	for _, width := range widths {
		total += width + columnGap
	}
	return total - t.width
}

func (t *table) moveUnder(column string) {
	at := slices.Index(t.columns, column)
	t.columns = slices.Delete(t.columns, at, at+1)
	for i := range t.rows {
		row := &t.rows[i]
		if text := row.cells[at]; i > 0 && text != "-" {
			row.under = append(row.under, strings.ToLower(column)+": "+text)
		}
		row.cells = slices.Delete(row.cells, at, at+1)
	}
}

// fittedWidths takes room from long names, then from the last column, and then from whichever is widest.
func (t *table) fittedWidths() []int {
	widths := t.naturalWidths()
	last := len(widths) - 1
	for i, width := range widths {
		switch excess := t.excess(widths); {
		case excess <= 0:
		case i == last:
			widths[i] = max(width-excess, min(width, minLastColumn))
		case width > t.width/3: // the others need not make room for a name that cannot have it
			widths[i] = 0
			for _, row := range t.rows {
				if i < len(row.cells) && displayWidth(row.cells[i]) <= t.width/3 {
					widths[i] = max(widths[i], displayWidth(row.cells[i]))
				}
			}
		}
	}
	for last >= 0 && t.excess(widths) > 0 && slices.Max(widths) > 1 {
		widths[slices.Index(widths, slices.Max(widths))]--
	}
	return widths
}

// printCells keeps a name whole: the row goes on beneath one that is too long for its column.
func (t *table) printCells(cells []string, widths []int) {
	line, start := "", 0
	for i, cell := range cells {
		if displayWidth(line) > max(0, start-columnGap) {
			t.app.printWrapped("", line, 0, t.width)
			line = ""
		}
		if i == len(widths)-1 {
			t.app.printWrapped(line, cell, start, t.width)
			return
		}
		if cell != "" {
			line = pad(line, start) + cell
		}
		start += widths[i] + columnGap
	}
	t.app.printWrapped("", line, 0, t.width)
}

// printWrapped prints text between an indent and the width, with lead before its first line.
func (a *app) printWrapped(lead, text string, indent, width int) {
	for _, line := range fit(text, width-indent) {
		a.println(strings.TrimRight(pad(lead, indent)+line, " "))
		lead = ""
	}
}

// optional is the cell for a number that a daemon may not send.
func optional(n *int) string {
	if n == nil {
		return ""
	}
	return strconv.Itoa(*n)
}
