package requestguard

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	"github.com/caddyrequestguard/caddy-requestguard/internal/caddyhost/caddytest"
)

var update = flag.Bool("update", false, "rewrite the results in testdata")

// golden runs the cases of a file: "=== name", the input, "---", the result.
func golden(t *testing.T, path string, run func(t *testing.T, input string) string) {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	data := caddytest.IsolateData(t)
	t.Setenv("GUARD", "Off")
	var updated bytes.Buffer
	for _, c := range strings.Split(string(text), "=== ")[1:] {
		name, rest, _ := strings.Cut(c, "\n")
		input, want, _ := strings.Cut(rest, "---\n")
		t.Run(name, func(t *testing.T) {
			got := run(t, input)
			fmt.Fprintf(&updated, "=== %s\n%s---\n%s\n\n", name, input, got)
			if got != strings.TrimSpace(want) && !*update {
				t.Errorf("got\n%s\nwant\n%s", got, want)
			}
		})
	}
	if *update {
		if err := os.WriteFile(path, updated.Bytes(), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if files, _ := os.ReadDir(data); len(files) > 0 {
		t.Error("validating wrote to the data directory")
	}
}

// provisioningPath is the part of Caddy's errors that leads up to ours.
var provisioningPath = regexp.MustCompile(`^.*(loading module '(repeat_submit|click_limit)'|parsing caddyfile tokens for '\w+'): `)

func failure(err error) string { return "error: " + provisioningPath.ReplaceAllString(err.Error(), "") }

func validate(config []byte) error {
	parsed := &caddy.Config{Logging: &caddy.Logging{Logs: map[string]*caddy.CustomLog{"default": {BaseLog: caddy.BaseLog{Level: "ERROR"}}}}}
	if err := caddy.StrictUnmarshalJSON(config, parsed); err != nil {
		return err
	}
	return caddy.Validate(parsed)
}

// TestAdapt shows the plugin's part of each adapted config, which must also load.
func TestAdapt(t *testing.T) {
	for _, path := range []string{"testdata/adapt.txt", "testdata/adapt_errors.txt"} {
		golden(t, path, func(t *testing.T, input string) string {
			if !strings.HasPrefix(input, "{") {
				input = ":8080\n" + input
			}
			config, _, err := caddyconfig.GetAdapter("caddyfile").Adapt([]byte(input), map[string]any{"filename": "Caddyfile"})
			if err == nil {
				err = validate(config)
			}
			if (err != nil) != strings.Contains(path, "errors") {
				t.Errorf("the case is in the wrong file: %v", err)
			}
			if err != nil {
				return failure(err)
			}
			return handlersOf(t, config)
		})
	}
}

func handlersOf(t *testing.T, config []byte) string {
	var parsed struct {
		Apps struct {
			Guard json.RawMessage `json:"request_guard"`
			HTTP  struct {
				Servers map[string]struct {
					Routes []struct{ Handle []json.RawMessage }
				}
			}
		}
	}
	if err := json.Unmarshal(config, &parsed); err != nil {
		t.Fatal(err)
	}
	lines := []string{string(parsed.Apps.Guard)}
	for _, route := range parsed.Apps.HTTP.Servers["srv0"].Routes {
		for _, handler := range route.Handle {
			lines = append(lines, string(handler))
		}
	}
	return strings.TrimSpace(strings.Join(lines, "\n"))
}

func TestJSON(t *testing.T) {
	golden(t, "testdata/json.txt", func(_ *testing.T, handlers string) string {
		if err := validate([]byte(`{"apps":{"http":{"servers":{"s":{"listen":[":8080"],"routes":[{"handle":[` + handlers + `]}]}}}}}`)); err != nil {
			return failure(err)
		}
		return "loads"
	})
}
