package config

import (
	"cmp"
	"errors"
	"maps"
	"reflect"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// Record says where clicks are kept. The text "off", "redis" or "sql" stands
// for an object with just that type.
type Record struct {
	// Type is off, redis or sql. It may be left out beside match.
	Type Keyword `json:"type,omitempty"`

	// MatchRaw chooses the requests to record, as the match of a route does. The others are still limited.
	MatchRaw caddyhttp.RawMatcherSets `json:"match,omitempty" caddy:"namespace=http.matchers"`

	// Redis is for type redis. Default: the directive's own Redis, else the global one.
	// Its prefix is for type sql too.
	Redis

	// DSN is for type sql. Default: the global one, else a SQLite file in Caddy's data directory.
	DSN string `json:"dsn,omitempty"`
}

// UnmarshalJSON implements json.Unmarshaler.
func (r *Record) UnmarshalJSON(data []byte) error {
	type fields Record
	return UnmarshalObject(data, (*fields)(r), &r.Type)
}

// NamesRedis reports whether any setting of Redis is written.
func (r *Record) NamesRedis() bool { return !reflect.ValueOf(r.Redis).IsZero() }

// Validate accepts nil.
func (r *Record) Validate() error {
	if r == nil {
		return nil
	}
	// rest is the record without the settings of its own type.
	rest := *r
	var err error
	switch r.Type {
	case "sql":
		rest.DSN, rest.Prefix = "", ""
		err = new(r.SQL()).Validate()
	case "redis":
		rest.Redis = Redis{}
		err = r.Redis.Validate()
	}
	if rest.DSN != "" || rest.NamesRedis() {
		return errors.New("record has settings that are not for its type: " +
			"sql takes a dsn and a prefix, and redis a url and its options")
	}
	switch {
	case r.MatchRaw != nil && r.Type == Off:
		return errors.New("record off takes no matcher; to leave some requests out, record the others, as in: record @people")
	case r.MatchRaw != nil && r.Type == "":
		return nil
	}
	// OneOf accepts an empty keyword, so a missing type is given as a space.
	return cmp.Or(cmp.Or(r.Type, " ").OneOf("record", Off, "redis", "sql"), err)
}

// SQL returns the settings for type sql.
func (r *Record) SQL() SQL { return SQL{DSN: r.DSN, Prefix: r.Prefix} }

// ReadCaddyfile reads what follows the word "record". site knows the named matchers.
func (r *Record) ReadCaddyfile(d *caddyfile.Dispenser, site httpcaddyfile.Helper) error {
	if d.CountRemainingArgs() == 0 {
		return ErrUsage
	}
	matchers, isMatcher, err := site.WithDispenser(d).MatcherToken()
	if err != nil {
		return err
	}
	if isMatcher {
		r.MatchRaw = caddyhttp.RawMatcherSets{{}} // which * leaves empty
		maps.Copy(r.MatchRaw[0], matchers)
		if !d.NextArg() {
			return errorIf(HasBlock(d), ErrUsage)
		}
	}
	_ = r.Type.Parse(d.Val()) // any word parses
	switch r.Type {
	case "redis":
		return r.Redis.ReadCaddyfile(d)
	case "sql":
		b := Block{Name: "record sql", Check: r.Validate, Options: []Option{StringOption("prefix <name>", &r.Prefix)}}
		return b.ParseSettings(d, &r.DSN)
	}
	if err := r.Validate(); err != nil {
		return err
	}
	return errorIf(d.CountRemainingArgs() > 0 || HasBlock(d), ErrUsage)
}

func errorIf(fails bool, err error) error {
	if !fails {
		return nil
	}
	return err
}
