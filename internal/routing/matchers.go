package routing

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// What this file reports is certain, and so false means "not known".

// implies reports whether every request that s matches also matches one named matcher.
func (s matcherSet) implies(name string, value json.RawMessage) bool {
	own := s[name]
	switch name {
	case "path":
		wide, narrow := matcherSet{name: value}.paths(), s.paths()
		if len(narrow) == 0 {
			narrow = []pattern{{}} // any path
		}
		return all(narrow, func(path pattern) bool {
			return slices.ContainsFunc(wide, func(p pattern) bool { return p.covers(path) })
		}) || own != nil && bytes.Equal(own, value)
	case "method", "host":
		wide, narrow := decode[[]string](value), decode[[]string](own)
		return len(narrow) > 0 && all(narrow, func(item string) bool { return slices.Contains(wide, item) })
	case "path_regexp": // its name is only for placeholders
		return own != nil && decode[namedRegexp](own) == decode[namedRegexp](value)
	}
	return own != nil && isStandard(name, value) && bytes.Equal(encode(own), encode(value))
}

type namedRegexp struct{ Pattern string }

// isStandard knows the matchers whose JSON says all about them, also once they are loaded.
func isStandard(name string, value json.RawMessage) bool {
	switch name {
	case "not":
		return decode[matchers](value).allAre(isStandard)
	case "host", "protocol", "remote_ip", "client_ip", "header", "header_regexp", "file":
		return true
	}
	return readsRequestLine(name)
}

// isSteady knows the matchers whose verdict no handler but a rewrite can change.
func isSteady(name string, value json.RawMessage) bool {
	switch name {
	case "not":
		return decode[matchers](value).allAre(isSteady)
	case "path", "method", "protocol", "remote_ip":
		return !hasPlaceholder(string(value))
	case "query":
		return strings.Count(string(value), "{") == 1
	}
	return name == "path_regexp"
}

func (m matchers) allAre(holds func(name string, value json.RawMessage) bool) bool {
	return all(m, func(s matcherSet) bool { return s.allAre(holds) })
}

func (s matcherSet) allAre(holds func(name string, value json.RawMessage) bool) bool {
	for name, value := range s {
		if !holds(name, value) {
			return false
		}
	}
	return true
}

// paths returns patterns of which each path that s matches fits one, or none if it may be any.
func (s matcherSet) paths() []pattern {
	if s["path"] == nil && s["path_regexp"] != nil {
		return []pattern{parseRegexp(decode[namedRegexp](s["path_regexp"]).Pattern)}
	}
	return parsePatterns(decode[[]string](s["path"]))
}

// excludes reports whether no request matches both sets. A header, a query field
// or a variable is taken to have one value.
func (s matcherSet) excludes(other matcherSet) bool {
	if s.negates(other) || other.negates(s) || excludeAll(s.paths(), other.paths()) {
		return true
	}
	differ := func(a, b []string) bool { return excludeAll(parsePatterns(a), parsePatterns(b)) }
	for _, name := range []string{"method", "host"} {
		if differ(decode[[]string](s[name]), decode[[]string](other[name])) {
			return true
		}
	}
	for _, name := range []string{"header", "query", "vars"} {
		otherFields := decode[map[string][]string](other[name])
		for field, values := range decode[map[string][]string](s[name]) {
			if differ(values, otherFields[field]) {
				return true
			}
		}
	}
	return false
}

// negates reports whether s has a "not" for all that other matches.
func (s matcherSet) negates(other matcherSet) bool {
	return slices.ContainsFunc(decode[matchers](s["not"]), func(negated matcherSet) bool {
		return negated.allAre(other.implies)
	})
}

func (m matchers) excludes(other matchers) bool {
	return len(m) > 0 && len(other) > 0 && all(m, func(s matcherSet) bool { return all(other, s.excludes) })
}

// String gives the matchers much as a Caddyfile writes them.
func (m matchers) String() string {
	sets := make([]string, len(m))
	for i, s := range m {
		var parts []string
		for _, name := range slices.Sorted(maps.Keys(s)) {
			value := string(encode(s[name]))
			if items := decode[[]string](s[name]); items != nil {
				value = strings.Join(items, " ")
			} else if name == "not" {
				value = decode[matchers](s[name]).String()
			}
			parts = append(parts, name+" "+value)
		}
		sets[i] = strings.Join(parts, " and ")
	}
	return strings.Join(sets, " or ")
}
