package cli

// This file has the commands about notices, which are events that the daemon records for clients. A warning
// is one type of notice. Each user has cursors, which are saved times that say up to where the user has
// listed notices, and up to where the user has acknowledged them with "pebble okay".

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/pebble/pebble/client"
)

var notifyCommand = command{
	name: "notify", usage: "KEY [NAME=VALUE...]", minArgs: 1, maxArgs: many,
	summary: "Record a custom notice",
	details: `KEY looks like "example.com/path". Under Juju, each notice runs a charm's hook.`,
	example: "pebble notify example.com/backup path=/backups/today.sql",
	setup: func(a *app, flags *flagSet) action {
		repeatAfter := flags.duration("repeat-after",
			"wake nobody if the notice was repeated less than `DURATION` ago")
		return func(ctx context.Context, args []string) error {
			data := map[string]string{}
			for _, pair := range args[1:] {
				name, value, ok := strings.Cut(pair, "=")
				if !ok {
					return fmt.Errorf("cannot use %q as data: it must be NAME=VALUE", pair)
				}
				data[name] = value
			}
			id, err := a.client.Notify(ctx, args[0], data, *repeatAfter)
			if err == nil {
				a.println("Recorded notice " + id)
			}
			return err
		}
	},
}

var noticesCommand = command{
	name: "notices", output: withFormatAndTimes,
	summary: "List the notices that have not been acknowledged",
	details: `These are the public notices and your own. "pebble okay" acknowledges them.`,
	example: "pebble notices --type custom --timeout 30s",
	setup: func(a *app, flags *flagSet) action {
		var filter client.NoticeFilter
		var users string
		flags.Func("type", "only notices of this `TYPE`; may be repeated", func(text string) error {
			filter.Types = append(filter.Types, client.NoticeType(text))
			return nil
		})
		flags.StringArrayVar(&filter.Keys, "key", nil, "only notices with this `KEY`; may be repeated")
		valueFlag(flags, &filter.UserID, "uid", "",
			"those of the user with this `ID`, not yours (for admins)", parseID[uint32])
		choiceFlag(flags, &users, "users", "those of these `USERS` (for admins)", "all")
		flags.exclusive("uid", "users")
		timeout := flags.duration("timeout", "wait up to `DURATION` for a first match")
		return func(ctx context.Context, _ []string) error {
			filter.AllUsers = users != ""
			filter.Wait = *timeout
			filter.After = a.loadCursors().NoticesOkayed
			notices, err := a.client.Notices(ctx, filter)
			if err != nil {
				return err
			}
			if len(notices) > 0 {
				defer a.markListed(func(c *cursors) { c.NoticesListed = notices[len(notices)-1].LastRepeated })
			}
			none := "No matching notices."
			if *timeout > 0 {
				none = fmt.Sprintf("No matching notices after waiting %v.", *timeout)
			}
			return printList(a, "notices", notices, none, func() { a.printNotices(notices) })
		}
	},
}

func (a *app) printNotices(notices []client.Notice) {
	t := a.newTable("ID", "User", "Type", "Key", "First", "Repeated", "Occurrences")
	t.movable = []string{"Key", "First"}
	for _, n := range notices {
		user := "public"
		key := n.Key
		if n.UserID != nil {
			user = strconv.FormatUint(uint64(*n.UserID), 10)
		}
		// A long key is cut only in a piped listing, whose table has the width 0. On a terminal, a key that
		// does not fit is shown whole on a line under its row.
		if len(key) > 32 && t.width == 0 {
			key = firstBytes(key, 14) + "..." + lastBytes(key, 15)
		}
		t.row(n.ID, user, string(n.Type), key, a.when(n.FirstOccurred), a.when(n.LastRepeated),
			strconv.Itoa(n.Occurrences))
	}
	t.print()
}

var noticeCommand = command{
	name: "notice", usage: "ID | TYPE KEY", minArgs: 1, maxArgs: 2, output: withFormat,
	summary: "Show one notice in full",
	example: "pebble notice custom example.com/backup",
	setup: func(a *app, flags *flagSet) action {
		var userID *uint32
		valueFlag(flags, &userID, "uid", "",
			"look among the notices of the user with this `ID` (for admins)", parseID[uint32])
		return func(ctx context.Context, args []string) error {
			var notice client.Notice
			var err error
			switch {
			case len(args) == 2:
				notice, err = a.findNotice(ctx, client.NoticeType(args[0]), args[1], userID)
			case userID != nil:
				err = errors.New("cannot use --uid with a notice's ID")
			default:
				notice, err = a.client.Notice(ctx, args[0])
			}
			if err != nil {
				return err
			}
			return a.printData(notice)
		}
	},
}

// findNotice returns the notice with a type and a key. If both a user's notice and a public notice match,
// it returns the user's.
func (a *app) findNotice(
	ctx context.Context, noticeType client.NoticeType, key string, userID *uint32,
) (client.Notice, error) {
	filter := client.NoticeFilter{Types: []client.NoticeType{noticeType}, UserID: userID}
	// The daemon splits a key filter at commas. A warning's key is its text, which may have commas, so such
	// a key is matched only below.
	if !strings.Contains(key, ",") {
		filter.Keys = []string{key}
	}
	notices, err := a.client.Notices(ctx, filter)
	if err != nil {
		return client.Notice{}, err
	}
	var found client.Notice
	for _, notice := range notices {
		if notice.Type == noticeType && notice.Key == key && found.UserID == nil {
			found = notice
		}
	}
	if found.ID == "" {
		return found, fmt.Errorf("cannot find %s notice with key %q", noticeType, key)
	}
	return found, nil
}

var warningsCommand = command{
	name: "warnings", output: withFormatAndTimes,
	summary: "List the failures that no request was waiting for",
	details: `Examples are a restart that cannot run, or a log target that is down.
"pebble okay" acknowledges them.`,
	example: "pebble warnings --all",
	setup: func(a *app, flags *flagSet) action {
		all := flags.Bool("all", false, "include those that have been acknowledged")
		verbose := flags.Bool("verbose", false, "show each warning's times in full")
		choiceFlag(flags, new(string), "unicode", "has no effect", "auto", "never", "always")
		flags.Lookup("unicode").Hidden = true
		return func(ctx context.Context, _ []string) error {
			filter := client.NoticeFilter{Types: []client.NoticeType{client.NoticeWarning}}
			if !*all {
				filter.After = a.loadCursors().WarningsOkayed
			}
			warnings, err := a.client.Notices(ctx, filter)
			if err != nil {
				return err
			}
			if len(warnings) > 0 && !*all {
				defer a.markListed(func(c *cursors) { c.WarningsListed = warnings[len(warnings)-1].LastRepeated })
			}
			none := "No warnings."
			if !filter.After.IsZero() {
				none = "No further warnings."
			}
			return printList(a, "warnings", warnings, none, func() { a.printWarnings(warnings, *verbose) })
		}
	},
}

func (a *app) printWarnings(warnings []client.Notice, verbose bool) {
	const indent = "  "
	field := func(name, value string) { a.printf("%-17s  %s\n", name+":", value) }
	for i, w := range warnings {
		if i > 0 {
			a.println("---")
		}
		if verbose {
			field("first-occurrence", a.when(w.FirstOccurred))
			field("last-occurrence", a.when(w.LastOccurred))
			field("last-repeated", a.when(w.LastRepeated))
			field("repeats-after", w.RepeatAfter.String())
			field("expires-after", w.ExpireAfter.String())
		} else {
			a.println("last-occurrence:  " + a.when(w.LastOccurred))
		}
		a.println("warning: |")
		// Both functions break lines at spaces. On a terminal, fit also breaks a word that is longer than a
		// line.
		breakUp := wrap
		if a.screenWidth() > 0 {
			breakUp = fit
		}
		for _, line := range breakUp(escapeLines(w.Key), lineWidth(a.stdout)-len(indent)) {
			a.println(indent + line)
		}
	}
}
