package config

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/caddyrequestguard/caddy-requestguard/internal/clicklimit"
	"github.com/caddyrequestguard/caddy-requestguard/internal/fingerprint"
)

// ResponseCost says where an answer tells what its request has cost. One of its fields is set.
type ResponseCost struct {
	// Header is the name of a header or trailer.
	Header string `json:"header,omitempty"`
	// JSON is a dotted path in the body.
	JSON string `json:"json,omitempty"`
}

// CostOption is the option cost. With a cost from the response, amount is the estimate.
func CostOption(amount *Amount, source *ResponseCost) Option {
	return ListOption("cost <n>, or cost response header|json <name> [<estimate>]", func(args []string) error {
		if strings.EqualFold(args[0], "response") {
			if err := source.read(args[1:]); err != nil || len(args) == 3 {
				return err
			}
			args = args[3:]
		}
		return ValueOption("cost", amount).Read(args)
	})
}

func (c *ResponseCost) read(args []string) error {
	if len(args) < 2 {
		return ErrUsage
	}
	switch strings.ToLower(args[0]) {
	case "header":
		c.Header = args[1]
	case "json":
		c.JSON = args[1]
	default:
		return fmt.Errorf("cost response takes header or json, not %q", args[0])
	}
	return nil
}

// IsSet reports whether the cost comes from the response.
func (c ResponseCost) IsSet() bool { return cmp.Or(c.Header, c.JSON) != "" }

// Validate accepts the zero value.
func (c ResponseCost) Validate() error {
	switch {
	case c.Header == "":
		return nil
	case c.JSON != "":
		return errors.New(`response_cost takes either "header" or "json"`)
	}
	return checkName("cost response", fingerprint.InHeader, c.Header)
}

// Compile returns the source as the engine takes it.
func (c ResponseCost) Compile() clicklimit.ResponseCost { return clicklimit.ResponseCost(c) }
