package fingerprint

import (
	"bytes"
	"errors"
	"io"
	"math"
	"strconv"
)

// MaxValue is the length up to which a search gives a string's text.
const MaxValue = 16 << 10

// ErrNotJSON is the error of a search in anything but JSON.
var ErrNotJSON = errors.New("it is not valid JSON in UTF-8")

// Value is what a search finds at a path.
type Value struct {
	// Text is a string without its escapes, a number in one spelling, true, false or null.
	Text   string
	IsNull bool
	// IsOpaque marks an object, or a string over MaxValue. Neither has a Text.
	IsOpaque bool
}

// JSONSearch picks values out of JSON as it streams by, in flat memory. The zero value is ready to use.
type JSONSearch struct {
	// Spelling, if set, rewrites each member's name before it is compared with the paths.
	Spelling func(name string) string

	root jsonPath
}

// Add makes the search call found for each value at a dotted path. A path
// passes through an array to each of its elements, unless it names an index.
func (q *JSONSearch) Add(path string, found func(Value)) {
	ends := q.root.add(path)
	ends[0].seekers = append(ends[0].seekers, found)
	if ends[1] != ends[0] {
		ends[1].seekers = append(ends[1].seekers, found)
	}
}

// Run reads any number of documents, and calls ended after each whole one.
func (q *JSONSearch) Run(source io.Reader, ended func()) error {
	s := newScanner()
	defer s.release()
	s.source, s.pos = source, 0
	s.search, s.slack = q, MaxValue-foldAt+1
	for c := s.firstToken(); c >= 0; c = s.token() {
		s.out = s.out[:0]
		if s.value(c, &q.root, 0) != nil {
			return ErrNotJSON
		}
		ended()
	}
	if s.failed {
		return ErrNotJSON
	}
	return nil
}

// childOf returns where a path goes on at the member of this name, or nil.
func (s *scanner) childOf(path *jsonPath, name []byte) *jsonPath {
	if s.search != nil && s.search.Spelling != nil {
		return path.children[s.search.Spelling(string(name))]
	}
	return path.children[string(name)]
}

// report gives a value to those who seek it. first is its first byte in the JSON, and text its canonical form.
func (p *jsonPath) report(first int, text []byte) {
	if p.seekers == nil {
		return
	}
	value := Value{IsNull: first == 'n'}
	switch {
	case first == '{' || bytes.HasPrefix(text, []byte{markDigest}):
		value.IsOpaque = true
	case first == '"':
		value.Text = withControls(text)
	default:
		value.Text = SpellNumber(string(text))
	}
	for _, found := range p.seekers {
		found(value)
	}
}

// withControls turns the marks of control bytes back into those bytes.
func withControls(text []byte) string {
	plain := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		if text[i] == markControl {
			i++
			plain = append(plain, text[i]-0x40)
		} else {
			plain = append(plain, text[i])
		}
	}
	return string(plain)
}

// SpellNumber writes the JSON numbers 5e2 and 500.0 as 500. It leaves other text
// as it is, and also plain whole numbers, which may be too long for a float.
func SpellNumber(text string) string {
	word := []byte(text)
	if !bytes.ContainsAny(word, ".eE") || !isNumber(word) {
		return text
	}
	n, err := strconv.ParseFloat(text, 64)
	if err != nil || math.Abs(n) > 1e21 {
		return text
	}
	return strconv.FormatFloat(n, 'f', -1, 64)
}
