package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/clicklimit"
)

// ParseOverride reads the JSON of the limits that an operator gives one user, and sorts them.
// They are stricter than a directive's: each has its window, and none is a placeholder.
func ParseOverride(text string) (limits Limits, err error) {
	if err := json.Unmarshal([]byte(cmp.Or(text, "null")), &limits); err != nil {
		return nil, err
	}
	if len(limits) == 0 {
		return nil, errors.New(`an override needs a limit, as in {"limit": [{"n": 1000, "window": "1m"}]}`)
	}
	if err := limits.ValidateEach(); err != nil {
		return nil, err
	}
	for _, limit := range limits {
		if limit.Window == nil {
			return nil, fmt.Errorf(`the limit %s needs its "window"`, limit.N)
		}
		if limit.N.Compile().Template != nil {
			return nil, errors.New("an override takes numbers, and no placeholders")
		}
	}
	limits = limits.Sorted()
	return limits, limits.Validate()
}

// OverrideCompiler returns the clicklimit.Config.ParseLimits of a directive whose days begin in location.
func OverrideCompiler(location *time.Location) func(text string) ([]clicklimit.Limit, error) {
	return func(text string) ([]clicklimit.Limit, error) {
		limits, err := ParseOverride(text)
		return limits.Compile(location), err
	}
}
