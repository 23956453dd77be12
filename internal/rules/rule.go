package rules

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
)

// Kind says what a rule does.
type Kind string

// The kinds of rules. A user has at most one rule of each.
const (
	Ban      Kind = "ban"
	Override Kind = "override"
)

// Subject names a rule.
type Subject struct {
	Kind Kind   `json:"kind"`
	User string `json:"user"`
}

// Rule is an operator's decision about one user. Its JSON is part of the stored format.
type Rule struct {
	Subject
	End Moment `json:"end"`
	// Limits are those of an override, as the JSON of the option limit.
	Limits string `json:"limits,omitempty"`
}

// id is a digest, so that a removal does not keep the user's name in the store.
func (s Subject) id() string {
	sum := sha256.Sum256([]byte(string(s.Kind) + " " + s.User))
	return hex.EncodeToString(sum[:16])
}

func (r Rule) entry() Entry {
	value, _ := json.Marshal(r) // it holds only plain values
	return Entry{ID: r.id(), Value: string(value), End: r.End}
}
