package cli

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
		repeatAfter := flags.duration("repeat-after", "wake nobody if the notice was repeated less than `DURATION` ago")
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
			if err != nil {
				return err
			}
			a.println("Recorded notice " + id)
			return nil
		}
	},
}

var noticesCommand = command{
	name:    "notices",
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
		value(flags, &filter.UserID, "uid", "", "those of the user with this `ID`, not yours (for admins)", parseID[uint32])
		choice(flags, &users, "users", "those of these `USERS` (for admins)", "all")
		flags.exclusive("uid", "users")
		timeout := flags.duration("timeout", "wait up to `DURATION` for a first match")
		format, times := flags.format(), flags.timeStyle()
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
			switch {
			case *format != formatText:
				return printList(a, *format, "notices", notices)
			case len(notices) > 0:
				return a.printNotices(notices, times)
			case *timeout > 0:
				a.remark(fmt.Sprintf("No matching notices after waiting %v.", *timeout))
			default:
				a.remark("No matching notices.")
			}
			return nil
		}
	},
}

func (a *app) printNotices(notices []client.Notice, times *timeStyle) error {
	t := a.newTable("ID", "User", "Type", "Key", "First", "Repeated", "Occurrences")
	t.movable = []string{"Key", "First"}
	for _, n := range notices {
		user, key := "public", n.Key
		if n.UserID != nil {
			user = strconv.FormatUint(uint64(*n.UserID), 10)
		}
		if len(key) > 32 && t.width == 0 {
			key = firstBytes(key, 14) + "..." + lastBytes(key, 15)
		}
		t.row(n.ID, user, string(n.Type), key, times.format(n.FirstOccurred), times.format(n.LastRepeated),
			strconv.Itoa(n.Occurrences))
	}
	return t.flush()
}

var noticeCommand = command{
	name: "notice", usage: "ID | TYPE KEY", minArgs: 1, maxArgs: 2,
	summary: "Show one notice in full",
	example: "pebble notice custom example.com/backup",
	setup: func(a *app, flags *flagSet) action {
		var userID *uint32
		value(flags, &userID, "uid", "", "look among the notices of the user with this `ID` (for admins)", parseID[uint32])
		format := flags.format()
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
			return a.printData(*format, notice)
		}
	},
}

// findNotice prefers a user's notice to a public one.
func (a *app) findNotice(ctx context.Context, noticeType client.NoticeType, key string, userID *uint32) (client.Notice, error) {
	filter := client.NoticeFilter{Types: []client.NoticeType{noticeType}, UserID: userID}
	if !strings.Contains(key, ",") { // the daemon would take a warning's text for a list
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

var okayCommand = command{
	name: "okay", local: true,
	summary: "Acknowledge the notices and warnings that were last listed",
	details: "They are left out of your later listings, until they occur again.",
	example: "pebble warnings && pebble okay --warnings",
	setup: func(a *app, flags *flagSet) action {
		onlyWarnings := flags.Bool("warnings", false, "acknowledge only the warnings")
		return func(context.Context, []string) error {
			switch listed := a.loadCursors(); {
			case listed.WarningsListed.IsZero() && *onlyWarnings:
				return errors.New(`no warnings have been listed: try "pebble warnings"`)
			case listed.WarningsListed.IsZero() && listed.NoticesListed.IsZero():
				return errors.New(`no notices or warnings have been listed: try "pebble notices" or "pebble warnings"`)
			}
			return updateCursors(func(c *cursors) {
				c.WarningsOkayed = c.WarningsListed
				if !*onlyWarnings {
					c.NoticesOkayed = c.NoticesListed
				}
			})
		}
	},
}
