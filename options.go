package requestguard

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyrequestguard/caddy-requestguard/internal/config"
	"github.com/caddyrequestguard/caddy-requestguard/internal/exchange"
	"github.com/caddyrequestguard/caddy-requestguard/internal/problem"
)

// Options are those that both directives have.
type Options struct {
	// Enable is true, false, or a placeholder such as {env.GUARD}. When it is
	// off, everything passes and no store is opened. Default: true.
	Enable config.Keyword `json:"enable,omitempty"`

	// Type is the store: local, redis, custom, or for repeat_submit also sql.
	// Default: local.
	Type config.Keyword `json:"type,omitempty"`

	// TimeToLive is, for repeat_submit, how long a finished request stays
	// guarded (default: 5s for POST, 0 for PUT, PATCH and DELETE). For
	// click_limit it is the window of a limit that names none (default: 1s).
	TimeToLive *config.Duration `json:"time_to_live,omitempty"`

	// User says who is calling: placeholders, or a field such as "json email".
	User config.UserSource `json:"user,omitempty"`

	// OnError is what happens when the store fails or is slow: reject (503),
	// allow, or local (decide on this node alone). Default: reject for
	// repeat_submit, local for click_limit.
	OnError config.Keyword `json:"on_error,omitempty"`

	// Status is that of a rejection. Default: 409 or 429.
	Status int `json:"status,omitempty"`

	// Message is the text of a rejection.
	Message string `json:"message,omitempty"`

	// DryRun decides, logs and counts, but lets everything through.
	DryRun bool `json:"dry_run,omitempty"`
}

// Words of several options.
const (
	local  = "local"
	custom = "custom"
	reject = "reject"
)

func (o *Options) validate(types ...string) error {
	var statusErr, enableErr error
	if o.Status != 0 {
		statusErr = config.IntWithin("status", o.Status, 200, 599)
	}
	if !strings.Contains(string(o.Enable), "{") {
		enableErr = checkEnable(o.Enable)
	}
	userErr := o.User.Validate("user")
	return cmp.Or(enableErr, statusErr, userErr, o.Type.OneOf("type", types...), o.OnError.OneOf("on_error", reject, "allow", local))
}

func checkEnable(word config.Keyword) error {
	return word.OneOf("enable", "true", "false", config.On, config.Off)
}

func (o *Options) enabled() (bool, error) {
	text := string(cmp.Or(o.Enable, config.On))
	if err := config.Expand(&text); err != nil {
		return false, fmt.Errorf("enable: %w; it must give true or false", err)
	}
	var word config.Keyword
	_ = word.Parse(strings.TrimSpace(text)) // any word parses
	return word == config.On, checkEnable(cmp.Or(word, " "))
}

func (o *Options) onError(standard exchange.OnError) exchange.OnError {
	return cmp.Or(exchange.OnError(o.OnError), standard)
}

func (o *Options) rejections(standardStatus int) problem.Writer {
	return problem.Writer{Status: cmp.Or(o.Status, standardStatus), Message: o.Message}
}

// guest is a directive's store, loaded as a guest module.
type guest struct {
	module caddy.Module
	name   string
	// id is the same for guests that reach the same data.
	id string
	// timeout is zero for a store that bounds its own calls.
	timeout time.Duration
}

// loadStore loads the field StoreRaw of a directive. raw points to that field.
func (o *Options) loadStore(ctx caddy.Context, directive caddy.Module, raw *json.RawMessage, namespace string) (guest, error) {
	hasSettings := len(*raw) > 0
	name, named, err := o.nameStore(*raw)
	if err := cmp.Or(err, checkGuest(namespace, name)); err != nil {
		return guest{}, err
	}
	*raw = named
	module, err := ctx.LoadModule(directive, "StoreRaw")
	if err != nil && o.Type == "" && hasSettings {
		return guest{}, fmt.Errorf(`%w; without a "type", "store" holds the settings of type local`, err)
	} else if err != nil {
		return guest{}, err
	}
	g := guest{module: module.(caddy.Module), name: name, id: string(named), timeout: storeTimeout}
	if timed, ok := module.(interface{ CallTimeout() time.Duration }); ok {
		g.timeout = timed.CallTimeout()
	}
	if identified, ok := module.(interface{ storeID() string }); ok {
		g.id = identified.storeID()
	}
	return g, nil
}

// nameStore returns the name of the store's module, and its settings with that name among them.
// Users write the name there only for a custom store.
func (o *Options) nameStore(settings json.RawMessage) (name string, named json.RawMessage, err error) {
	var fields map[string]json.RawMessage
	isObject := len(settings) == 0 || json.Unmarshal(settings, &fields) == nil
	hasName := json.Unmarshal(fields["name"], &name) == nil
	switch {
	case o.Type == custom && hasName:
		return name, settings, nil
	case o.Type == custom:
		return "", nil, errors.New(`type custom needs the name of its module: "store": {"name": "…"}`)
	case !isObject:
		return "", nil, errors.New(`"store" must be an object of settings, such as {"url": "…"} with "type": "redis"`)
	case fields["name"] != nil:
		return "", nil, errors.New(`a "store" with a "name" needs "type": "custom"`)
	case fields == nil:
		fields = make(map[string]json.RawMessage)
	}
	name = string(cmp.Or(o.Type, local))
	fields["name"] = json.RawMessage(`"` + name + `"`)
	named, err = json.Marshal(fields)
	return name, named, err
}

func checkGuest(namespace, name string) error {
	var known []string
	for _, module := range caddy.GetModules(namespace) {
		if module.ID.Name() == name {
			return nil
		}
		known = append(known, module.ID.Name())
	}
	return fmt.Errorf("this Caddy has no module %s.%s, only %s; add it with xcaddy build --with",
		namespace, name, strings.Join(known, ", "))
}

// usedOption is an option, and whether the user has written it.
type usedOption struct {
	name    string
	written bool
}

// cannotServe fails for the first of the options that is written, since the store lacks an interface.
func (g guest) cannotServe(missing string, options ...usedOption) error {
	for _, option := range options {
		if option.written {
			return fmt.Errorf("the custom store %q cannot serve %s, since it does not implement %s", g.name, option.name, missing)
		}
	}
	return nil
}
