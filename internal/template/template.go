// Package template fills in text with placeholders, such as {header.X-User},
// for each request. What a placeholder gives is never expanded again.
package template

import (
	"errors"
	"regexp"
	"strings"
)

var placeholderPattern = regexp.MustCompile(`\{[^{}\s]+\}`)

// Template is text that has been split at its placeholders.
type Template struct {
	// Placeholders are their names, without braces.
	Placeholders []string
	// literals stand around the placeholders, so there is one more of them.
	literals []string
}

// Values gives the placeholders of one request.
type Values interface {
	Placeholder(name string) string
}

// Parse splits text whose placeholders have their full names.
func Parse(text string) (*Template, error) {
	t := &Template{literals: placeholderPattern.Split(text, -1)}
	for _, match := range placeholderPattern.FindAllString(text, -1) {
		name := match[1 : len(match)-1]
		if strings.HasPrefix(name, "http.request.body") {
			return nil, errors.New(match + " would read bodies of any size into memory; name a field of the body, as in: json email")
		}
		t.Placeholders = append(t.Placeholders, name)
	}
	if strings.ContainsAny(strings.Join(t.literals, ""), "{}") {
		return nil, errors.New(text + " has a brace that is not part of a placeholder such as {header.X-User}")
	}
	for i := 1; i < len(t.Placeholders); i++ {
		if t.literals[i] == "" { // two values must not run into each other
			t.literals[i] = " "
		}
	}
	return t, nil
}

// IsConstant reports whether the text has no placeholder.
func (t *Template) IsConstant() bool { return len(t.Placeholders) == 0 }

// IsSingle reports whether the text is one placeholder and nothing else.
func (t *Template) IsSingle() bool {
	return len(t.Placeholders) == 1 && t.literals[0] == "" && t.literals[1] == ""
}

// Resolve returns "" if any placeholder is empty, since the rest would be shared
// by all who lack it. Different values never give the same text.
func (t *Template) Resolve(values Values) string {
	if t.IsSingle() {
		return values.Placeholder(t.Placeholders[0])
	}
	var buffer [128]byte
	text := append(buffer[:0], t.literals[0]...)
	for i, name := range t.Placeholders {
		value, following := values.Placeholder(name), t.literals[i+1]
		if value == "" {
			return ""
		}
		if i+1 < len(t.Placeholders) {
			text = appendEscaped(text, value, following[0])
		} else {
			text = append(text, value...)
		}
		text = append(text, following...)
	}
	return string(text)
}

// Fill is Resolve for text that people read. It marks nothing in the values, and an empty one is just left out.
func (t *Template) Fill(values Values) string {
	text := t.literals[0]
	for i, name := range t.Placeholders {
		text += values.Placeholder(name) + t.literals[i+1]
	}
	return text
}

// appendEscaped marks the bytes of a value that could be taken for the separator after it.
func appendEscaped(text []byte, value string, separator byte) []byte {
	escape := byte('\\')
	if separator == escape {
		escape = '^'
	}
	for _, c := range []byte(value) {
		if c == separator || c == escape {
			text = append(text, escape)
		}
		text = append(text, c)
	}
	return text
}
