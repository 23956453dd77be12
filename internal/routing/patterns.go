package routing

import (
	"regexp/syntax"
	"strings"
)

// pattern is what is certain about the texts that a pattern of a matcher takes.
type pattern struct {
	text string
	// Each text begins with head and ends with tail.
	head, tail string
	// exact says that head is the only text, and open that every text with that head is one.
	exact, open bool
}

func hasPlaceholder(text string) bool { return strings.Contains(text, "{") }

// parsePattern reads a path, or a value of another matcher, with its wildcards.
func parsePattern(text string) pattern {
	text = strings.ToLower(text)
	p := pattern{text: text}
	if strings.Contains(text, "%") || strings.Contains(text, "//") { // Caddy compares these with another spelling of the path
		return p
	}
	first := strings.IndexAny(text, `*?[{\`)
	if first < 0 {
		p.head, p.tail, p.exact = text, text, true
		return p
	}
	p.head = text[:first]
	p.tail = text[strings.LastIndexAny(text, `*?[]{}\`)+1:]
	p.open = text[first:] == "*"
	return p
}

// parseRegexp finds the literal start of a regular expression that is anchored.
func parseRegexp(expression string) pattern {
	p := pattern{text: expression}
	parsed, err := syntax.Parse(expression, syntax.Perl)
	if err != nil || parsed.Op != syntax.OpConcat || parsed.Sub[0].Op != syntax.OpBeginText {
		return p
	}
	if start := parsed.Sub[1]; start.Op == syntax.OpLiteral {
		p.head = strings.ToLower(string(start.Rune))
	}
	return p
}

// covers reports whether p certainly takes every path that other does.
func (p pattern) covers(other pattern) bool {
	return p.text == "/*" || p.open && strings.HasPrefix(other.head, p.head) ||
		p.text == other.text && !hasPlaceholder(p.text)
}

// excludes reports whether no text fits both patterns, for certain.
func (p pattern) excludes(other pattern) bool {
	fits := func(a, b pattern) bool { // a text of a could fit b
		if a.exact {
			return strings.HasPrefix(a.head, b.head) && strings.HasSuffix(a.tail, b.tail) && (!b.exact || a.head == b.head)
		}
		return (strings.HasPrefix(a.head, b.head) || strings.HasPrefix(b.head, a.head)) &&
			(strings.HasSuffix(a.tail, b.tail) || strings.HasSuffix(b.tail, a.tail))
	}
	return !fits(p, other) || !fits(other, p)
}

func parsePatterns(texts []string) []pattern {
	patterns := make([]pattern, len(texts))
	for i, text := range texts {
		patterns[i] = parsePattern(text)
	}
	return patterns
}

// excludeAll reports whether no text fits one of a and one of b, for certain.
func excludeAll(a, b []pattern) bool {
	return len(a) > 0 && len(b) > 0 && all(a, func(p pattern) bool { return all(b, p.excludes) })
}

func all[S ~[]T, T any](items S, holds func(T) bool) bool {
	for _, item := range items {
		if !holds(item) {
			return false
		}
	}
	return true
}
