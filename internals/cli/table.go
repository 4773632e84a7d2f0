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
	// underIndent is the indent of the text that goes under a row.
	underIndent = 2
	// minLastColumn is the narrowest that the last column is made before other columns give up room.
	minLastColumn = 24
)

// table lines up rows of cells. Piped, each row is one line, however long. On a terminal the table is
// wrapped to fit the width, and no text is cut.
type table struct {
	app *app
	// width is the width that the table must fit, or 0 if it is piped.
	width   int
	columns []string
	rows    []tableRow
	// movable names the columns that may be moved under their rows, one after another, until the rest fit.
	// A last column named "Reason" needs no listing here: it moves under just those rows in which it does
	// not fit.
	movable []string
}

// tableRow is a row's cells, and the texts that a terminal shows under the row.
type tableRow struct{ cells, under []string }

// newTable starts a table, with a header row if there are columns.
func (a *app) newTable(columns ...string) *table {
	t := &table{app: a, width: a.screenWidth(), columns: columns}
	if len(columns) > 0 {
		t.add(slices.Clone(columns)...)
	}
	return t
}

// row adds a row. It escapes each cell, so that no cell can forge another, and shows an empty cell as "-".
// The cells of a column that holds states get the colours of those states.
func (t *table) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = cmp.Or(escape(cell), "-")
		if i < len(t.columns) && slices.Contains([]string{"Current", "Status", "State", "Event"}, t.columns[i]) {
			cells[i] = t.app.paint(cell, cells[i])
		}
	}
	t.add(cells...)
}

// add adds a row whose cells are already escaped. The last cell may have several lines.
func (t *table) add(cells ...string) { t.rows = append(t.rows, tableRow{cells: cells}) }

// under puts texts, which are already escaped, beneath the last row. Only a terminal shows them.
func (t *table) under(texts ...string) {
	last := &t.rows[len(t.rows)-1]
	last.under = append(last.under, slices.DeleteFunc(texts, func(text string) bool { return text == "" })...)
}

// print writes the table. Like app.printf, it leaves write errors for Main to report.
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
		last := len(widths) - 1
		if slices.Contains(t.columns, "Reason") && displayWidth(row.cells[last]) > widths[last] {
			row = tableRow{row.cells[:last], slices.Insert(row.under, 0, row.cells[last])}
		}
		t.printCells(row.cells, widths)
		for _, text := range row.under {
			t.app.printWrapped("", text, underIndent, t.width)
		}
	}
}

// naturalWidths returns the width that each column needs if no cell is wrapped.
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

// excess returns by how much columns of the given widths exceed the table's width. It is 0 or less if they
// fit.
func (t *table) excess(widths []int) int {
	total := -columnGap
	for _, width := range widths {
		total += width + columnGap
	}
	return total - t.width
}

// moveUnder removes a column, and puts each of its cells under its row, labelled with the column's name.
func (t *table) moveUnder(column string) {
	at := slices.Index(t.columns, column)
	t.columns = slices.Delete(t.columns, at, at+1)
	for i := range t.rows {
		row := &t.rows[i]
		text := row.cells[at]
		if i > 0 && text != "-" {
			row.under = append(row.under, strings.ToLower(column)+": "+text)
		}
		row.cells = slices.Delete(row.cells, at, at+1)
	}
}

// fittedWidths returns column widths that fit the table's width. It first narrows columns that hold a very
// long name, then the last column, and then whichever column is widest.
func (t *table) fittedWidths() []int {
	widths := t.naturalWidths()
	last := len(widths) - 1
	for i, width := range widths {
		excess := t.excess(widths)
		switch {
		case excess <= 0:
		case i == last:
			widths[i] = max(width-excess, min(width, minLastColumn))
		case width > t.width/3:
			// A name that is longer than a third of the table gets a line of its own (see printCells), so the
			// column need only be as wide as its other cells.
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

// printCells prints one row. A cell that is too long for its column is kept whole, and the rest of the row
// continues on the next line. The last column is wrapped instead.
func (t *table) printCells(cells []string, widths []int) {
	line := ""
	start := 0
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

// printWrapped prints text, wrapped between the columns indent and width. lead is printed in the indent of
// the first line.
func (a *app) printWrapped(lead, text string, indent, width int) {
	for _, line := range fit(text, width-indent) {
		a.println(strings.TrimRight(pad(lead, indent)+line, " "))
		lead = ""
	}
}

// optional formats a number that upstream Pebble or an older daemon may not send. It returns "" for
// nil.
func optional(n *int) string {
	if n == nil {
		return ""
	}
	return strconv.Itoa(*n)
}
