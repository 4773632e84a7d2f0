package tests

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	. "gopkg.in/check.v1"
	"gopkg.in/yaml.v3"

	"github.com/pebble/pebble/internals/plan"
)

// schemaSuite tests that docs/layer.schema.json and the layer parser agree.
type schemaSuite struct{ schema *jsonschema.Schema }

var _ = suite(&schemaSuite{})

func (s *schemaSuite) SetUpSuite(c *C) {
	s.schema = must(jsonschema.NewCompiler().Compile("../docs/layer.schema.json"))(c)
}

func (s *schemaSuite) validate(c *C, layer string) error {
	var value any
	c.Assert(yaml.Unmarshal([]byte(layer), &value), IsNil)
	return s.schema.Validate(value)
}

// keyVisitor is given a layer in which %s stands for one key's value, and the schema of that value.
type keyVisitor func(layer string, schema *jsonschema.Schema)

// eachKey walks a type of the layer format and its schema together, and checks that both have the same
// keys. It calls visit for every key that has no keys below it.
func eachKey(c *C, t reflect.Type, schema *jsonschema.Schema, layer string, visit keyVisitor) {
	for schema.Ref != nil || len(schema.AllOf) == 1 {
		if schema.Ref == nil {
			schema = schema.AllOf[0]
		}
		schema = schema.Ref
	}
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch {
	case t.Kind() == reflect.Map:
		eachKey(c, t.Elem(), schema.AdditionalProperties.(*jsonschema.Schema), fmt.Sprintf(layer, "{a: %s}"), visit)
	case t.Kind() == reflect.Slice:
		eachKey(c, t.Elem(), schema.Items.(*jsonschema.Schema), fmt.Sprintf(layer, "[%s]"), visit)
	case t.Kind() == reflect.Struct && t != reflect.TypeFor[plan.Port]():
		fields := taggedFields(t, "yaml")
		c.Assert(slices.Sorted(maps.Keys(schema.Properties)), DeepEquals, slices.Sorted(maps.Keys(fields)),
			Commentf("%s", layer))
		c.Check(schema.AdditionalProperties, Equals, false, Commentf("%s", layer))
		for key, field := range fields {
			c.Check(schema.Properties[key].Description, Not(Equals), "", Commentf("%s", key))
			entry := "{" + key + ": %s}"
			if fields["override"] != nil && key != "override" {
				entry = "{override: merge, " + key + ": %s}"
			}
			eachKey(c, field, schema.Properties[key], fmt.Sprintf(layer, entry), visit)
		}
	default:
		visit(layer, schema)
	}
}

// serviceStartup is the one key for which the schema is stricter than the parser. As upstream does, the
// parser takes any unknown word there to mean "disabled".
const serviceStartup = "{services: {a: {override: merge, startup: %s}}}"

var listOfChoices = regexp.MustCompile(`must be (.*), not "nonsense"`)

func (s *schemaSuite) TestKnowsExactlyTheParsersKeysAndChoices(c *C) {
	eachKey(c, reflect.TypeFor[plan.Document](), s.schema, "%s", func(layer string, schema *jsonschema.Schema) {
		// The parser lists the choices of a key when it refuses a value.
		var parsers, schemas []string
		_, err := plan.Parse("a", "a", fmt.Appendf(nil, layer, "nonsense"))
		if match := listOfChoices.FindStringSubmatch(fmt.Sprint(err)); match != nil {
			namesAType := strings.HasPrefix(match[1], "a ") || strings.HasPrefix(match[1], "an ") ||
				match[1] == "true or false"
			if !namesAType {
				parsers = strings.Split(strings.Replace(match[1], " or ", ", ", 1), ", ")
			}
		}
		if layer == serviceStartup {
			parsers = []string{string(plan.Enabled), string(plan.Disabled)}
		}
		if schema.Enum != nil {
			for _, choice := range schema.Enum.Values {
				if choice != nil {
					schemas = append(schemas, choice.(string))
				}
			}
		}
		c.Check(slices.Sorted(slices.Values(schemas)), DeepEquals, slices.Sorted(slices.Values(parsers)),
			Commentf("%s", layer))
	})
}

func (s *schemaSuite) TestAcceptsWhatTheParserDoes(c *C) {
	values := []string{"null", "0", "80", "true", "word", "1m30s", ".5s", "53/udp", "'${ports.a}'", "[a]", "{a: b}"}
	eachKey(c, reflect.TypeFor[plan.Document](), s.schema, "%s", func(template string, _ *jsonschema.Schema) {
		for _, value := range values {
			layer := fmt.Sprintf(template, value)
			if _, err := plan.Parse("a", "a", []byte(layer)); err == nil && template != serviceStartup {
				c.Check(s.validate(c, layer), IsNil, Commentf("%s", layer))
			}
		}
	})
	examples := must(filepath.Glob("../examples/*/layers/*.yaml"))(c)
	c.Assert(examples, Not(HasLen), 0)
	for _, path := range examples {
		c.Check(s.validate(c, string(must(os.ReadFile(path))(c))), IsNil, Commentf("%s", path))
	}
}

func (s *schemaSuite) TestAcceptsExtensionKeys(c *C) {
	c.Check(s.validate(c, "x-a: &a {override: merge}\nx-b: [1]\nservices: {web: *a}"), IsNil)
}

func (s *schemaSuite) TestRefusesCommonSlips(c *C) {
	for _, layer := range []string{
		"service: {}",
		"ax-b: {}",
		"services: {web: {override: merge, x-a: b}}",
		"services: {web: }",
		"services: {web: {command: a}}",
		"services: {web: {override: merge, env: {}}}",
		"services: {web: {override: merge, command: [a, b]}}",
		"services: {web: {override: merge, after: db}}",
		"services: {web: {override: merge, kill-delay: 5}}",
		"services: {web: {override: merge, ports: {http: 65536}}}",
		"checks: {up: {override: merge, period: 1 minute}}",
		"checks: {up: {override: merge, threshold: '3'}}",
	} {
		_, err := plan.Parse("a", "a", []byte(layer))
		c.Check(err, NotNil, Commentf("%s", layer))
		c.Check(s.validate(c, layer), NotNil, Commentf("%s", layer))
	}
}
