package config

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyrequestguard/caddy-requestguard/internal/field"
	"github.com/caddyrequestguard/caddy-requestguard/internal/fingerprint"
	"github.com/caddyrequestguard/caddy-requestguard/internal/template"
)

// Places are those that a field of a request can have.
var Places = []string{"header", "cookie", "query", "form", "json"}

// UserSource says who is calling: text with placeholders, or a field such as
// "json email". JSON may write a field as {"from": "json", "name": "email"}.
type UserSource string

// UserOption is an option whose value is a UserSource.
func UserOption(name string, target *UserSource) Option {
	return TextOption(name+" "+strings.Join(Places, "|")+" <name>, or "+name+" <placeholders>", (*string)(target))
}

// UnmarshalJSON implements json.Unmarshaler.
func (u *UserSource) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return json.Unmarshal(data, (*string)(u))
	}
	var source struct {
		From Keyword `json:"from"`
		Name string  `json:"name"`
	}
	if err := caddy.StrictUnmarshalJSON(data, &source); err != nil {
		return err
	}
	*u = UserSource(string(source.From) + " " + source.Name)
	if u.Field() == nil {
		return fmt.Errorf(`a field needs a "from" of %s, and a "name" without placeholders`, Either(Places))
	}
	return nil
}

// Field returns nil unless the source is a field.
func (u UserSource) Field() *field.Field {
	place, name, _ := strings.Cut(string(u), " ")
	place = strings.ToLower(place)
	if !slices.Contains(Places, place) || strings.Contains(name, "{") {
		return nil
	}
	return &field.Field{Place: fingerprint.Place(place), Name: name}
}

// Template returns nil for a field, and for an option that is not set. The source must be valid.
func (u UserSource) Template() *template.Template {
	if u.Field() != nil {
		return nil
	}
	parsed, _ := ParseTemplate(string(u))
	return parsed
}

// Validate fails for a malformed placeholder, and for a field that no request can have.
func (u UserSource) Validate(option string) error {
	f := u.Field()
	if f == nil {
		_, err := ParseTemplate(string(u))
		return err
	}
	if f.Name == "" || strings.Contains(f.Name, " ") {
		return fmt.Errorf("%s %s takes the name of one field, as in: %[1]s %[2]s email", option, f.Place)
	}
	return checkName(option, f.Place, f.Name)
}
