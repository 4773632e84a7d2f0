package plan

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// warnOfShellSyntax warns of a command that was written for a shell. The daemon runs commands without a
// shell, so "mkdir -p x && run" makes a directory named "&&", and succeeds.
func (r *reporter) warnOfShellSyntax(at place, text Text) {
	command := string(text)
	if !strings.ContainsAny(command, operatorCharacters+`=\#`) {
		return
	}
	words, err := splitWords(text)
	if err != nil {
		return
	}
	script := scriptIndex(words)
	masked, hasComment := maskedWords(command)
	scriptHasComment := script >= 0 && strings.Contains(" "+words[script], " # ")
	// In a folded block, YAML joins a comment's line to the lines around it, so the command has only one.
	isOneLine := !strings.Contains(strings.TrimSpace(command), "\n")
	hasAnyComment := hasComment || scriptHasComment
	if isOneLine && hasAnyComment {
		r.fault(at, `has a "#" that makes a comment of all that follows it; under ">" the lines are joined, so write `+
			`"|" for a command with comments, or quote the "#" if it is meant for the program`)
		return
	}
	for i, word := range masked {
		if i < len(words) && continuesLine(word, words[i]) {
			r.fault(at, `has a backslash at the end of a line, which puts that line's end into an argument, as no `+
				`shell reads a command; leave the backslash out, as a command may have several lines`)
			return
		}
		if i == 0 && assignmentStart.MatchString(word) {
			r.fault(at, `begins with %q, which is taken for the program's name, as no shell reads a command; `+
				`set the variable under "environment", or write %s`, abridge(assignmentStart.FindString(word)),
				shellForm(command))
			return
		}
		if operator := operatorIn(word); operator != "" && i != script {
			r.fault(at, "has %q, which the program gets as an argument, as no shell reads a command; "+
				"write %s, or quote it if that is meant", operator, shellForm(command))
			return
		}
	}
}

// continuesLine reports whether a word has a backslash that was meant to join two lines. In a folded block, YAML has
// turned the end of the line into a space.
func continuesLine(masked, word string) bool {
	isFolded := masked[0] == '\\' && strings.HasPrefix(word, " ") && word != " "
	return isFolded || strings.Contains(masked, "\\\n")
}

// shellForm returns "sh -c 'COMMAND'", as advice for a warning. It shows "..." in place of a command that is
// long, or that could hold a secret such as the value of a variable, a URL or a header.
func shellForm(command string) string {
	if command != abridge(command) || !madeOf(command, letters+digits+operatorCharacters+" _-./") {
		command = "..."
	}
	return "sh -c '" + command + "'"
}

const operatorCharacters = "&|;<>"

var (
	assignmentStart = regexp.MustCompile(`^[A-Za-z_]\w*=`)
	shellOperator   = regexp.MustCompile(`^\d?[<>]&[\d-]|&&|\|\||&?>>?|<<?|[&|;]`)
	bracedVariable  = regexp.MustCompile(`\$\{[^}]*}`)
	// nginxSockets matches the variable that tells nginx of its inherited sockets. Its semicolons are not
	// operators.
	nginxSockets = regexp.MustCompile(`^NGINX=(\d+;)+$`)
)

// operatorIn returns the first operator in a word that was probably meant for a shell, or "". The word must
// come from maskedWords, so that quoted operators do not count.
func operatorIn(word string) string {
	if !strings.ContainsAny(word, operatorCharacters) || nginxSockets.MatchString(word) {
		return ""
	}
	word = bracedVariable.ReplaceAllLiteralString(word, string(mask))
	valueStart := strings.IndexAny(word, "=:")
	for _, span := range shellOperator.FindAllStringIndex(word, -1) {
		operator := word[span[0]:span[1]]
		// In values such as "?a=1&b=2", "--match=a|b" and "Host=a;Port=1;", the character is meant for the program.
		// But a lone operator at the very end, as in "--port=80;", is meant for a shell.
		inValue := valueStart >= 0 && valueStart < span[0] && len(operator) == 1
		endsCommand := span[1] == len(word) && operator != ">" && strings.Count(word, operator) == 1
		if !inValue || endsCommand {
			return operator
		}
	}
	return ""
}

// mask stands for a character that is quoted or escaped.
const mask = '\''

// maskedWords splits a command as splitWords does, but puts a mask in the place of each quote, and of every
// character that a quote or a backslash protects. Outside quotes, a backslash stays, and so does a newline after it.
// It exists because shlex does not tell which characters were quoted. It also reports whether it left out a comment.
func maskedWords(command string) (words []string, hasComment bool) {
	var word []rune
	var quote rune
	var escaped, inComment bool
	for _, c := range command + "\n" {
		switch {
		case inComment:
			inComment = c != '\n'
			continue
		case escaped:
			escaped = false
			if c != '\n' || quote != 0 {
				c = mask
			}
		case c == '\\' && quote != '\'':
			escaped = true
			if quote != 0 {
				c = mask
			}
		case quote != 0:
			if c == quote {
				quote = 0
			}
			c = mask
		case c == '"' || c == '\'':
			quote = c
			c = mask
		case c == '#' && len(word) == 0:
			inComment = true
			hasComment = true
			continue
		case strings.ContainsRune(" \t\r\n", c):
			if len(word) > 0 {
				words = append(words, string(word))
				word = word[:0]
			}
			continue
		}
		word = append(word, c)
	}
	return words, hasComment
}

var (
	shells = []string{"sh", "ash", "bash", "rbash", "dash", "ksh", "mksh", "zsh", "csh", "tcsh", "fish"}
	// shellRunners pass the argument of their own "-c" to a shell.
	shellRunners = []string{"su", "runuser", "flock", "sg"}
)

// scriptIndex returns the index of the word that a shell will read as its script, or -1.
// The shell may come after a wrapper, such as env, gosu or timeout.
func scriptIndex(words []string) int {
	// Looking for the shell only among the first words keeps the search linear in the length of the command.
	const longestWrapper = 100
	for i, word := range words[:min(len(words), longestWrapper)] {
		script := -1
		program := filepath.Base(word)
		if slices.Contains(shells, program) {
			script = shellScriptIndex(words[i+1:])
		} else if slices.Contains(shellRunners, program) {
			if option := slices.IndexFunc(words[i+1:], isScriptOption); option >= 0 {
				script = option + 1
			}
		}
		if script >= 0 {
			return i + 1 + script
		}
	}
	return -1
}

// shellScriptIndex returns the index of the script among a shell's own arguments, or -1. The script is the
// first argument that is not an option, provided that "-c" came before it.
func shellScriptIndex(args []string) int {
	takesScript := false
	for i := 0; i < len(args); i++ {
		arg := args[i]
		switch {
		case arg == "--rcfile" || arg == "--init-file":
			i++
		case arg == "[":
			// In a service's command, "[" and "]" enclose the default arguments, which "pebble run --args" can
			// replace. The brackets are removed, so the shell never sees this word.
		case strings.HasPrefix(arg, "-") || strings.HasPrefix(arg, "+"):
			takesScript = takesScript || isScriptOption(arg)
			if !strings.HasPrefix(arg, "--") && strings.ContainsAny(arg, "oO") {
				// Skip the name of the option that follows, as in "-euo pipefail".
				i++
			}
		case takesScript:
			return i
		default:
			return -1
		}
	}
	return -1
}

// isScriptOption reports whether arg is "-c", alone or among other letters, or its long form.
func isScriptOption(arg string) bool {
	flags, isOption := strings.CutPrefix(arg, "-")
	hasFlag := isOption && madeOf(flags, letters) && strings.Contains(flags, "c")
	return hasFlag || arg == "--command"
}
