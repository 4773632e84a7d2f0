package phrase

import (
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// goChain matches how Go words a failed connection. Its groups are the peer's
// address, the cause, and the start of a diagnosis.
var goChain = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?:[A-Z][a-z]+ "[^"]*": )?(?:dial|read|write) (?:tcp|udp|unix)[46]?(?: (?:\S+->)?(\S+))?: ` +
		`(?:(?:connect|read|write): )?([a-z/]+(?: [a-z]+)*)(; service "|)`)
})

// Plain rewords the connection errors in a message's first line, and calls the
// service that it is about "it". The lines after that are somebody's output.
func Plain(message, service string) string {
	first, _, _ := strings.Cut(message, "\n")
	rest := message[len(first):]
	if strings.Contains(first, "dial ") || strings.Contains(first, " tcp") {
		first = goChain().ReplaceAllStringFunc(first, func(chain string) string {
			parts := goChain().FindStringSubmatch(chain)
			if address, cause, diagnosis := parts[1], parts[2], parts[3]; address != "" && diagnosis == "" {
				return cause + " at " + address
			}
			return parts[2] + parts[3]
		})
	}
	return strings.ReplaceAll(first, "refused; service "+strconv.Quote(service)+" ", "refused; it ") + rest
}
