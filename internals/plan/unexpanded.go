package plan

import (
	"reflect"
	"regexp"
	"slices"
	"strings"
)

// expansion says what is filled in within a key.
type expansion struct {
	// ports is true if ${ports.NAME} is filled in, even without "expand-env".
	ports bool
	// onRequest is true if "expand-env" fills in both variables and ports.
	onRequest bool
	// command is true if the key is split into words, one of which may be a shell's script.
	command bool
	// mainPID is true if ${MAINPID} is filled in where it is a whole word.
	mainPID bool
	// exempt is true for prose, and for keys that have variables of their own or refuse them.
	exempt bool
}

// expansions has the keys in which a "${" may be more than text.
var expansions = map[section]map[string]expansion{
	services: {
		"summary":        {exempt: true},
		"description":    {exempt: true},
		"ports":          {exempt: true},
		"command":        {ports: true, onRequest: true, command: true},
		"preflight":      {ports: true, onRequest: true, command: true},
		"reload-command": {ports: true, onRequest: true, command: true, mainPID: true},
		"stop-command":   {ports: true, onRequest: true, command: true, mainPID: true},
		"environment":    {ports: true, onRequest: true},
		"ready.port":     {ports: true},
		"working-dir":    {onRequest: true},
		"cron":           {onRequest: true},
		"every":          {onRequest: true},
		"user":           {onRequest: true},
		"user-id":        {onRequest: true},
		"group":          {onRequest: true},
		"group-id":       {onRequest: true},
		"groups":         {onRequest: true},
		"env-files":      {onRequest: true},
		"watch":          {onRequest: true},
		"watch-restart":  {onRequest: true},
		"creates":        {onRequest: true},
		"listen":         {onRequest: true},
	},
	checks: {
		"http.url":         {ports: true},
		"http.headers":     {ports: true},
		"tcp.port":         {ports: true},
		"exec.command":     {ports: true, command: true},
		"exec.environment": {ports: true},
	},
	logTargets: {"labels": {exempt: true}},
	workloads:  {"environment": {ports: true}},
}

// warnOfUnexpanded warns of each key of an entry in which a ${NAME} stays as text. It follows
// the fields of the entry's type, so a new key is covered until it is added to expansions.
func (r *reporter) warnOfUnexpanded(at place, entry any) {
	service, _ := entry.(*Service)
	r.searchValue(at, reflect.ValueOf(entry), expansion{}, service.expands())
}

// searchValue looks through v, which is at a key that is filled in as how says.
func (r *reporter) searchValue(at place, v reflect.Value, how expansion, expandEnv bool) {
	if how.exempt || v.IsZero() {
		return
	}
	switch v = reflect.Indirect(v); v.Kind() {
	case reflect.String:
		r.searchText(at, v.String(), how, expandEnv)
	case reflect.Slice:
		for i := range v.Len() {
			r.searchValue(at, v.Index(i), how, expandEnv)
		}
	case reflect.Map:
		// The keys are sorted so that the same ones are reported each time, if there are too many.
		for _, key := range keysWithVariables(v) {
			r.searchValue(at.child(key), v.MapIndex(reflect.ValueOf(key)), how, expandEnv)
		}
	case reflect.Struct:
		known := keysOf(v.Type())
		for _, name := range known.names {
			here := at.child(name)
			r.searchValue(here, v.FieldByIndex(known.fields[name]), expansions[at.section][here.key], expandEnv)
		}
	default:
	}
}

func keysWithVariables(texts reflect.Value) (keys []string) {
	value := reflect.New(texts.Type().Elem()).Elem() // reused, as a map may have a million
	for pairs := texts.MapRange(); pairs.Next(); {
		if value.SetIterValue(pairs); hasVariables(value.String()) {
			keys = append(keys, pairs.Key().String())
		}
	}
	slices.Sort(keys)
	return keys
}

// searchText warns of the first variable in text that stays as it is. The warning gives
// only the variable's name, as the rest may be a secret.
func (r *reporter) searchText(at place, text string, how expansion, expandEnv bool) {
	if !hasVariables(text) || r.errs.full() {
		return
	}
	words, script := []string{text}, -1
	if how.command {
		words, _ = splitWords(text) // found to split when its layer was parsed
		script = scriptIndex(words)
	}
	for i, word := range words {
		isMainPID := how.mainPID && word == "${MAINPID}"
		if i == script || isMainPID || !hasVariables(word) {
			continue
		}
		for _, match := range escapeOrVariable.FindAllStringSubmatch(word, -1) {
			if reason := how.whyKept(match[1], expandEnv); reason != "" {
				r.fault(at, "has ${%s}, which stays as text, as %s", abridge(match[1]), reason)
				return
			}
		}
	}
}

// escapeOrVariable matches "$${", or else a variable or a port reference, whose name it captures.
var escapeOrVariable = regexp.MustCompile(`\$\$\{|\$\{(ports\.[\w.-]+|[A-Za-z_]\w*)(?:}|:?[-=?+])`)

// whyKept returns why a name is not filled in. It returns "" if the name is filled in, or is empty.
func (how expansion) whyKept(name string, expandEnv bool) string {
	switch {
	case name == "", how.ports && strings.HasPrefix(name, "ports."):
		return ""
	case how.mainPID && name == "MAINPID":
		return "it is filled in only where it is a whole word"
	case how.onRequest && expandEnv:
		return ""
	case how.onRequest:
		return `the service lacks "expand-env: true"`
	case how.command:
		return "no shell reads a command; write sh -c '...'"
	}
	return "this key does not expand it"
}
