package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/caddyrequestguard/caddy-requestguard/internal/answer"
	"github.com/caddyrequestguard/caddy-requestguard/internal/fingerprint"
)

// Condition is one test of a backend's answer. In JSON it is a status such as 401,
// or {"header": "X-Failed"}, or {"json": "code", "value": 500}.
type Condition struct {
	Status Status `json:"-"`
	// Header is the name of one, and JSON a dotted path in the body.
	Header string `json:"header,omitempty"`
	JSON   string `json:"json,omitempty"`
	// Value is what either must have. Without it, a header only has to be there.
	Value Scalar `json:"value,omitempty"`
}

// conditionFields has the fields of a Condition, and not its methods.
type conditionFields Condition

// UnmarshalJSON implements json.Unmarshaler.
func (c *Condition) UnmarshalJSON(data []byte) error {
	return UnmarshalObject(data, (*conditionFields)(c), &c.Status)
}

// MarshalJSON implements json.Marshaler.
func (c Condition) MarshalJSON() ([]byte, error) {
	if c.Status != "" {
		return json.Marshal(c.Status)
	}
	return json.Marshal(conditionFields(c))
}

// String goes into the names of budgets, so it is part of the stored format.
func (c Condition) String() string {
	switch {
	case c.Header != "":
		return fmt.Sprintf("header %s %q", c.Header, c.Value)
	case c.JSON != "":
		return fmt.Sprintf("json %s %q", c.JSON, c.Value)
	}
	return string(c.Status)
}

func (c Condition) validate(option string) error {
	switch {
	case c.Status != "":
		return nil
	case (c.Header == "") == (c.JSON == ""):
		return fmt.Errorf(`a condition of %s is a status, or has either "header" or "json"`, option)
	case c.Header != "":
		return checkName(option, fingerprint.InHeader, c.Header)
	case c.Value == "":
		return fmt.Errorf("%s json needs a path and its value, as in: %[1]s json code 500", option)
	}
	return nil
}

// Scalar is the text of a JSON string, or of a number, true, false or null.
type Scalar string

// UnmarshalJSON implements json.Unmarshaler.
func (s *Scalar) UnmarshalJSON(data []byte) error {
	switch data[0] {
	case '"':
		return json.Unmarshal(data, (*string)(s))
	case '{', '[':
		return errors.New(`a condition has one "value"; write a condition for each`)
	}
	*s = Scalar(data)
	return nil
}

// Conditions is a list of them, or one. An answer matches if it matches any.
type Conditions []Condition

// UnmarshalJSON implements json.Unmarshaler.
func (list *Conditions) UnmarshalJSON(data []byte) error {
	return UnmarshalList(data, (*[]Condition)(list))
}

// ConditionsOption is an option whose lines each hold statuses, or one other condition.
func ConditionsOption(name string, target *Conditions) Option {
	option := ListOption(name+" <status>…|header <name> [<value>]|json <path> <value>", target.read)
	option.Repeatable = true
	return option
}

func (list *Conditions) read(args []string) error {
	place := strings.ToLower(args[0])
	if place != "header" && place != "json" {
		return list.readStatuses(Words(args))
	}
	if len(args) < 2 || len(args) > 3 {
		return ErrUsage
	}
	condition := Condition{Value: Scalar(strings.Join(args[2:], ""))}
	if place == "header" {
		condition.Header = args[1]
	} else {
		condition.JSON = args[1]
	}
	*list = append(*list, condition)
	return nil
}

func (list *Conditions) readStatuses(words []string) error {
	if slices.Contains(words, "header") || slices.Contains(words, "json") {
		return errors.New("a condition on a header or on JSON takes a line of its own; an answer matches if any line does")
	}
	for _, word := range words {
		var condition Condition
		if err := condition.Status.Parse(word); err != nil {
			return err
		}
		*list = append(*list, condition)
	}
	return nil
}

// Validate fails for a condition that no answer can match.
func (list Conditions) Validate(option string) (err error) {
	for _, condition := range list {
		err = cmp.Or(err, condition.validate(option))
	}
	return err
}

// HasNone reports whether the word none is among the statuses.
func (list Conditions) HasNone() bool { return slices.Contains(list, Condition{Status: "none"}) }

// Compile returns valid conditions as the engines take them.
func (list Conditions) Compile() (compiled answer.Conditions) {
	var statuses Statuses
	for _, c := range list {
		switch {
		case c.Header != "":
			compiled.Headers = append(compiled.Headers, answer.Header{Name: c.Header, Value: string(c.Value)})
		case c.JSON != "":
			compiled.JSON = append(compiled.JSON, answer.Member{Path: c.JSON, Value: string(c.Value)})
		default:
			statuses = append(statuses, c.Status)
		}
	}
	if statuses != nil {
		compiled.Status = statuses.Match
	}
	return compiled
}
