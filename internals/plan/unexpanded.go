package plan

import (
	"reflect"
	"regexp"
	"slices"
	"strings"
)

// This file warns of a ${NAME} that nothing will expand, so that the program would get it as plain text.

// expansion says which kinds of ${...} are expanded in the value of one key.
type expansion struct {
	// ports is true if ${ports.NAME} is filled in, even without "expand-env".
	ports bool
	// replica is true if ${replica} is filled in, for a service with "replicas" and for its checks.
	replica bool
	// onRequest is true if "expand-env" fills in both variables and ports.
	onRequest bool
	// command is true if the key is split into words, one of which may be a shell's script.
	command bool
	// mainPID is true if ${MAINPID} is filled in where it is a whole word.
	mainPID bool
	// content is true for the text of a declared file, which only its own "expand" fills in.
	content bool
	// exempt is true for a key that gets no warning: prose, or a key that expands or refuses variables by
	// rules of its own.
	exempt bool
}

// expansions lists, by section, the keys in which a "${" may be expanded. In any other key it is plain text.
var expansions = map[section]map[string]expansion{
	services: {
		"summary":        {exempt: true},
		"description":    {exempt: true},
		"ports":          {exempt: true},
		"files":          {exempt: true},
		"command":        {ports: true, replica: true, onRequest: true, command: true},
		"preflight":      {ports: true, replica: true, onRequest: true, command: true},
		"reload-command": {ports: true, replica: true, onRequest: true, command: true, mainPID: true},
		"stop-command":   {ports: true, replica: true, onRequest: true, command: true, mainPID: true},
		"environment":    {ports: true, replica: true, onRequest: true},
		"ready.port":     {ports: true},
		"working-dir":    {replica: true, onRequest: true},
		"replicas":       {onRequest: true},
		"cron":           {onRequest: true},
		"every":          {onRequest: true},
		"user":           {onRequest: true},
		"user-id":        {onRequest: true},
		"group":          {onRequest: true},
		"group-id":       {onRequest: true},
		"groups":         {onRequest: true},
		"env-files":      {onRequest: true},
		"env-from":       {onRequest: true},
		"watch":          {onRequest: true},
		"watch-restart":  {onRequest: true},
		"creates":        {onRequest: true},
		"listen":         {onRequest: true},
	},
	checks: {
		"http.url":         {ports: true, replica: true},
		"http.headers":     {ports: true, replica: true},
		"tcp.port":         {ports: true, replica: true},
		"exec.command":     {ports: true, replica: true, command: true, mainPID: true},
		"exec.working-dir": {replica: true},
		"exec.environment": {ports: true, replica: true},
	},
	logTargets: {"labels": {exempt: true}},
	workloads:  {"environment": {ports: true, replica: true}},
}

// warnOfUnexpanded warns of each key of an entry in which a ${NAME} stays as text. It walks the fields of the
// entry's type, so a new key gets the warning until it is added to expansions.
func (r *reporter) warnOfUnexpanded(at place, entry any) {
	service, _ := entry.(*Service)
	r.searchValue(at, reflect.ValueOf(entry), expansion{}, service.expands())
}

// searchValue looks for unexpanded variables in v and everything inside it. how describes the key that holds
// v, and expandEnv is true if the entry is a service with "expand-env".
func (r *reporter) searchValue(at place, v reflect.Value, how expansion, expandEnv bool) {
	if how.exempt || v.IsZero() {
		return
	}
	v = reflect.Indirect(v)
	switch v.Kind() {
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

// keysWithVariables returns the sorted keys of a map whose values hold a "${".
func keysWithVariables(texts reflect.Value) (keys []string) {
	// One value is reused for every entry, as a map may have a million entries.
	value := reflect.New(texts.Type().Elem()).Elem()
	for pairs := texts.MapRange(); pairs.Next(); {
		value.SetIterValue(pairs)
		if hasVariables(value.String()) {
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
	words := []string{text}
	script := -1
	if how.command {
		// The error can be ignored, as the command was validated when its layer was parsed.
		words, _ = splitWords(Text(text))
		script = scriptIndex(words)
	}
	for i, word := range words {
		isMainPID := how.mainPID && word == "${MAINPID}"
		if i == script || isMainPID || !hasVariables(word) {
			continue
		}
		for _, match := range escapeOrVariable.FindAllStringSubmatch(word, -1) {
			isFilledReplica := match[0] == replicaReference && how.replica && r.hasReplicas
			if reason := how.whyKept(match[1], expandEnv); reason != "" && !isFilledReplica {
				r.fault(at, "has ${%s}, which stays as text, as %s", abridge(match[1]), reason)
				return
			}
		}
	}
}

// escapeOrVariable matches "$${", or else a variable or a port reference, whose name it captures.
var escapeOrVariable = regexp.MustCompile(`\$\$\{|\$\{(ports\.[\w.-]+|[A-Za-z_]\w*)(?:}|:?[-=?+])`)

// whyKept returns why ${name} stays as text. It returns "" if the name is expanded, or is empty as for "$${".
func (how expansion) whyKept(name string, expandEnv bool) string {
	isExpandedPort := how.ports && strings.HasPrefix(name, "ports.")
	switch {
	case name == "", isExpandedPort:
		return ""
	case how.mainPID && name == "MAINPID":
		return "it is filled in only where it is a whole word"
	case how.onRequest && expandEnv:
		return ""
	case how.replica && name == "replica":
		return `it takes a service with "replicas"`
	case how.onRequest:
		return `the service lacks "expand-env: true"`
	case how.content:
		return `the entry lacks "expand: true"; if that is meant, write "expand: false"`
	case how.command:
		return "no shell reads a command; write sh -c '...'"
	}
	return "this key does not expand it"
}
