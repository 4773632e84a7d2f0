package plan

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/account"
)

type filesSuite struct{}

var _ = Suite(&filesSuite{})

func webConfig(c *C, keys string) *Config { return mustStack(c, web(keys)).Configs["web"] }

// copying returns the Contents in which the source of "/out" is one file.
func copying(data string) Contents {
	return Contents{Sources: map[string][]CopiedFile{"/out": {{Data: data, Mode: 0o644}}}}
}

func (*filesSuite) TestRules(c *C) {
	config := mustPlanIn(c, expanding(`command: serve, working-dir: /srv, env-from: {B: b, A: "${DIR}/a"}, files: {
		z: {content: "", user: 7, group: "${GROUP}"}, "${DIR}/y": {source: in, expand: true, mode: 0o600}}`),
		"DIR=/etc", "GROUP=www").Configs["web"]
	c.Check(config.Files, DeepEquals, []FileRule{
		{Path: "/etc/y", Source: "/srv/in", Expand: true, Mode: new(fs.FileMode(0o600))},
		{Path: "/srv/z", Owner: account.Spec{UserID: new(7), Group: "www"}},
	})
	c.Check(config.EnvFrom, DeepEquals, []FileVariable{{"A", "/etc/a"}, {"B", "/srv/b"}})
	c.Check(config.HasFiles(), Equals, true)
}

func (*filesSuite) TestAModeIsAlwaysOctal(c *C) {
	for _, mode := range []string{`"640"`, `"0640"`, "640", "0640", "0o640"} {
		files := webConfig(c, "files: {/a: {content: a, mode: "+mode+"}}").With(Contents{}).Files
		c.Check(files[0].Mode, Equals, fs.FileMode(0o640), Commentf("%s", mode))
	}
}

func (*filesSuite) TestRefusals(c *C) {
	const other = "services: {db: {override: merge, command: d, files: {/db/conf: {content: a}}}}"
	for keys, want := range map[string]string{
		"files: {/a: {}}":                               `"files./a" of service "web" needs "content" or "source"`,
		"files: {/a: {content: '', source: /b}}":        `must have only one of "content" and "source"`,
		"files: {/a: {content: a, mode: 4755}}":         `with no setuid, setgid or sticky bit, not "4755"`,
		"files: {/a: {content: a, mode: 648}}":          `must be a number in octal`,
		"files: {/a: {content: a, user: -1}}":           `must be a name, or an id from 0 up`,
		"files: {a: {content: a}}":                      `must be absolute`,
		"files: {/a/..: {content: a}}":                  `cannot be the root directory`,
		"files: {/a: {source: /}}":                      `cannot be the root directory`,
		"files: {/.pebble-staged-1: {content: a}}":      `reserved for the daemon's temporary files`,
		"files: {/a: {content: a}, /a/: {content: b}}":  `is the path "/a", which service "web" declares too`,
		"files: {/a: {source: /s}, /a/b: {content: b}}": `lies inside the path "/a"`,
		"files: {/db/conf: {content: a}}":               `of service "web" is the path "/db/conf", which service "db"`,
		"files: {/db: {source: /s}}":                    `of service "web" contains the path "/db/conf"`,
		"files: {/a: {source: /a}}":                     `"files./a.source" of service "web" is the path "/a"`,
		"files: {/a: {source: /db}}":                    `contains the path "/db/conf"`,
		"files: {/a: {source: /db/conf/x}}":             `lies inside the path "/db/conf"`,
		"env-files: [-/db/conf]":                        `"env-files" of service "web" is the path "/db/conf"`,
		"env-from: {A: /db/conf}":                       `"env-from.A" of service "web" is the path "/db/conf"`,
		"env-from: {A=secret: /a}":                      `has a name that is empty, or holds "="`,
		"env-from: {A: a}":                              `must be absolute`,

		`files: {/a: {expand: true, content: "secret\n${NO}\n${NOR}"}}`: `line 2 of its content uses the variable NO`,
		`files: {/a: {expand: true, content: "${NO}\n\n${secret!}"}}`:   `on line 3 of its content has a "${"`,
		`files: {/a: {expand: true, content: "${ports.no}"}}`:           `${ports.no}, which no service declares`,
		`files: {/a: {expand: true, content: "${ports.a secret}"}}`:     `has a "${" that is not`,
	} {
		_, err := stack(other, web(keys))
		c.Check(err, ErrorMatches, "layer1.yaml:1: .*"+regexp.QuoteMeta(want)+".*", Commentf("%s", keys))
		c.Check(fmt.Sprint(err), Not(Matches), ".*secret.*")
	}
}

func (*filesSuite) TestAPathReplacesItsEntryAndNullRemovesIt(c *C) {
	lower := web("files: {/a: {source: /s, mode: 600}, /b: {content: b}}, env-from: {A: /x, B: /y, C: /z}")
	upper := "services: {web: {override: merge, files: {/a: {content: ''}, /b: null}, env-from: {A: null, B: ''}}}"
	text, err := mustParse(c, "a", "services: {web: {override: merge}}").Combine(mustParse(c, "a", upper)).YAML()
	c.Assert(err, IsNil)
	for _, p := range []*Plan{mustStack(c, lower, upper), mustStack(c, lower, string(text))} {
		c.Check(p.Configs["web"].Files, DeepEquals, []FileRule{{Path: "/a"}})
		c.Check(p.Configs["web"].EnvFrom, DeepEquals, []FileVariable{{"C", "/z"}})
		c.Check(printed(c, p), Not(Matches), "(?s).*(/b|null).*")
	}
}

func (*filesSuite) TestContentSurvivesPrinting(c *C) {
	contents := []string{`""`, `"\n\ta\n"`, `"  a\nb \n\n"`, `"null"`, `"1.50"`, `"a\r\n\0"`, "!!binary /wAK"}
	for _, content := range contents {
		p := mustStack(c, web("files: {/a: {mode: 0600, content: "+content+"}}"))
		layer, err := p.Layers[0].YAML()
		c.Assert(err, IsNil)
		for _, text := range []string{string(layer), printed(c, p)} {
			c.Check(mustStack(c, text).Configs["web"].Files, DeepEquals, p.Configs["web"].Files, Commentf("%s", text))
		}
	}
}

func (*filesSuite) TestACopyIsNoWiderThanItsSource(c *C) {
	r := webConfig(c, "files: {/out: {source: /in}, /out.x: {content: x}}").With(Contents{
		Sources: map[string][]CopiedFile{"/out": {{"sub/key", "k", 0o400}, {"run", "${A}", 0o777}}},
	})
	c.Assert(r.Err, IsNil)
	c.Check(r.Files, DeepEquals, []File{
		{Path: "/out.x", Entry: "/out.x", Data: "x", Mode: 0o644},
		{Path: "/out/run", Entry: "/out", Data: "${A}", Mode: 0o644},
		{Path: "/out/sub/key", Entry: "/out", Data: "k", Mode: 0o400},
	})
}

func (*filesSuite) TestTheDigestIsPinned(c *C) {
	r := webConfig(c, "files: {/a: {content: hi, user: app}}").With(Contents{})
	digest := sha256.Sum256([]byte("0:3:64411:3:app0:0:0:1:2hi"))
	encoding := fmt.Sprintf("16:pebble-config-v17:command7:5:serve8:files./a64:%x", digest)
	c.Check(r.Hash, Equals, fmt.Sprintf("%x", sha256.Sum256([]byte(encoding))))
}

const portsOfOthers = `
services:
  api: {override: merge, command: a, ports: {http: 81, admin: 82, both: 83}}
  db: {override: merge, command: d, ports: {both: 84}}
  web: {override: merge, command: w, ports: {http: 80}, working-dir: /srv, environment: {OWN: own}, env-from: {KEY: /k},
`

func (*filesSuite) TestContentAndSourcesExpandAlike(c *C) {
	const text = "${ports.http} ${ports.api.http} ${NO:-${ports.admin}} $${ports.no} ${OWN} ${KEY} ${D} ${PWD} $host"
	for _, entry := range []string{"source: /in", "content: '" + text + "'"} {
		p := mustPlanIn(c, portsOfOthers+"    files: {/out: {expand: true, "+entry+"}}}", "D=daemon")
		contents := copying(text)
		contents.Env = map[string]string{"KEY": "${D}", "OWN": "loses"}
		r := p.Configs["web"].With(contents)
		c.Assert(r.Err, IsNil)
		c.Check(r.Files[0].Data, Equals, "80 81 82 ${ports.no} own ${D} daemon /srv $host")
	}
}

func (*filesSuite) TestAFaultInASourceNamesItsLine(c *C) {
	config := mustPlanIn(c, portsOfOthers+"    files: {/out: {expand: true, source: /in}}}").Configs["web"]
	c.Check(config.With(copying("secret\n${NO}")).Err, ErrorMatches,
		`"files./out" on line 2 of "/in" uses the variable NO, which is not set`)
	c.Check(config.With(copying("${ports.both}")).Err, ErrorMatches, `.* which several services declare; .*`)
	c.Check(config.With(Contents{}).Err, ErrorMatches, `"files./out" lacks the contents of its source "/in"`)
}

func (*filesSuite) TestLimitsApplyAfterExpansion(c *C) {
	config := webConfig(c, "env-from: {A: /a}, files: {/out: {expand: true, source: /in}}")
	errorWith := func(count int, data string) error {
		files := make([]CopiedFile, count)
		for i := range files {
			files[i] = CopiedFile{Name: fmt.Sprint(i), Data: data}
		}
		env := map[string]string{"A": strings.Repeat("a", MaxFileSize)}
		return config.With(Contents{Env: env, Sources: map[string][]CopiedFile{"/out": files}}).Err
	}
	c.Check(errorWith(4, "${A}"), IsNil)
	c.Check(errorWith(1, "${A}."), ErrorMatches, `.*"/in/0" once expanded is larger than the limit of 4 MiB .*`)
	c.Check(errorWith(5, "${A}"), ErrorMatches, ".* past the limit of 16 MiB")
	c.Check(errorWith(MaxFiles, ""), IsNil)
	c.Check(errorWith(MaxFiles+1, ""), ErrorMatches, ".* past the limit of 1000 declared files")
}

func (*filesSuite) TestSavedSourcesGiveTheSameRevision(c *C) {
	config := webConfig(c, "environment: {A: a}, files: {/out: {expand: true, source: /in}, /empty: {source: /e}}")
	contents := copying("\xff\x00${A}")
	contents.Sources["/empty"] = nil
	first := config.With(contents)
	text, err := json.Marshal(first.Sources())
	c.Assert(err, IsNil)
	var saved map[string][]CopiedFile
	c.Assert(json.Unmarshal(text, &saved), IsNil)
	c.Check(saved, DeepEquals, contents.Sources)

	fixed := config.WithSources(saved)
	again := fixed.With(copying("newer"))
	c.Check(again.Err, IsNil)
	c.Check(again.Hash, Equals, first.Hash)
	c.Check(fixed.RulesToRead(), HasLen, 0)
	c.Check(config.RulesToRead(), HasLen, 2)
	c.Check(fixed.SameFileKeys(config), Equals, true)
	c.Check(fixed.SameProcess(config), Equals, true)
	c.Check(first.WithWatched(config.With(copying("newer"))).Files, DeepEquals, first.Files)
}

func (*filesSuite) TestSameFileKeys(c *C) {
	const keys = "watch: [/w], files: {/a: {content: a, mode: 600, user: 1}}"
	config := webConfig(c, keys)
	c.Check(config.SameFileKeys(webConfig(c, keys+", umask: 027")), Equals, true)
	for _, other := range []string{
		keys + ", env-files: [/e]", keys + ", env-from: {A: /e}",
		strings.Replace(keys, "watch", "watch-restart", 1), strings.Replace(keys, "600", "640", 1),
	} {
		c.Check(config.SameFileKeys(webConfig(c, other)), Equals, false, Commentf("%s", other))
	}
}

func (*filesSuite) TestOwnWritesAreNotWatched(c *C) {
	config := webConfig(c, "watch: [/etc], files: {/etc/web/conf: {content: a}}")
	changesBy := func(path string) Changes {
		watched := PairsOf(map[string]string{path: "digest"})
		return config.With(Contents{Watched: watched}).ChangedFrom(config.With(Contents{}))
	}
	for _, path := range []string{"/etc/web/conf", "/etc/web/conf/a", "/etc/web", "/etc/" + TemporaryPrefix + "1"} {
		c.Check(changesBy(path), HasLen, 0)
	}
	c.Check(changesBy("/etc/web/conf2"), DeepEquals, Changes{"watch./etc/web/conf2"})
}

func (*filesSuite) TestWhichChangesCanBeReloaded(c *C) {
	config := webConfig(c, "reload-signal: HUP, watch-restart: [/etc/*.key, /tls/*.pem]")
	c.Check(config.CanReload(Changes{"files./etc/a.conf", "watch./b"}), Equals, true)
	for _, input := range []string{"files./etc/a.key", "files./tls", "environment.A"} {
		c.Check(config.CanReload(Changes{input}), Equals, false, Commentf("%s", input))
	}
}

func (*filesSuite) TestWarnsOfVariablesThatStayAsText(c *C) {
	p := mustStack(c, web(`env-from: {A: "/${E}"}, files: {"/${P}": {source: "/s${S}"},
		/b: {content: "secret ${C}"}, /c: {content: "${SCRIPT}", expand: false}}`))
	names := regexp.MustCompile(`has \$\{(\w+)}`).FindAllString(p.Warnings().Error(), -1)
	c.Check(names, DeepEquals, []string{"has ${E}", "has ${P}", "has ${S}", "has ${C}"})
	c.Check(p.Warnings().Error(), Not(Matches), "(?s).*secret.*")
}

func (*filesSuite) TestEnvFromMaySupplyTheVariablesOfACommand(c *C) {
	config := mustPlanIn(c, expanding(`command: "serve ${KEY}", env-from: {KEY: /key}`)).Configs["web"]
	c.Check(config.With(Contents{Env: map[string]string{"KEY": "k"}}).Argv, DeepEquals, []string{"serve", "k"})
}

func (*filesSuite) TestTheValueOfAFileVariable(c *C) {
	variable := FileVariable{Name: "A"}
	longest := strings.Repeat("a", MaxVariableSize-len("A=\x00"))
	for contents, want := range map[string]string{"": "", "a\n": "a", "a \n\n": "a \n", longest + "\n": longest} {
		value, err := variable.Value(contents)
		c.Check(err, IsNil)
		c.Check(value == want, Equals, true)
	}
	_, err := variable.Value(longest + "a")
	c.Check(err, Equals, ErrVariableTooLarge)
	_, err = variable.Value("a\x00b")
	c.Check(err, ErrorMatches, "has a NUL byte.*")
}
