package e2e

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

const scrapeInterval = 500 * time.Millisecond

var monitoringFolder = filepath.Join(repository, "examples", "monitoring")

// prometheus is a running Prometheus with the example's config and alert rules.
type prometheus struct {
	addr    string
	started time.Time
}

// startPrometheus scrapes the targets, and does so more often than the example.
func startPrometheus(t *testing.T, targets []string) prometheus {
	program, folder := testenv.Program(t, "prometheus", "prometheus"), t.TempDir()
	config := strings.NewReplacer(
		"15s", scrapeInterval.String(),
		"alerts.yml", filepath.Join(monitoringFolder, "alerts.yml"),
		"localhost:2019", strings.Join(targets, `", "`),
	).Replace(readFile(t, "examples/monitoring/prometheus.yml"))
	configFile := filepath.Join(folder, "prometheus.yml")
	testenv.Must(t, os.WriteFile(configFile, []byte(config), 0o600))

	p := prometheus{addr: testenv.FreeAddr(t), started: time.Now()}
	testenv.Launch(t, func() *exec.Cmd {
		return exec.Command(program, "--config.file", configFile, "--web.listen-address", p.addr,
			"--storage.tsdb.path", filepath.Join(folder, "data"))
	}, func() error {
		if a := p.get(t, "/-/ready", nil); a.status != 200 {
			return fmt.Errorf("the answer to a check of readiness is %v", a)
		}
		return nil
	})
	return p
}

func (p prometheus) get(t *testing.T, path string, query url.Values) answer {
	return get(path+"?"+query.Encode()).send(t.Context(), client, "http://"+p.addr)
}

// history returns all values that a query has had since the start, in all of its series.
// It fails the test if the query is not valid.
func (p prometheus) history(t *testing.T, query string) (values []float64) {
	t.Helper()
	reply := decode[struct {
		Data struct {
			Result []struct{ Values [][2]json.Number }
		}
	}](t, p.get(t, "/api/v1/query_range", url.Values{
		"query": {query},
		"start": {p.started.Format(time.RFC3339Nano)},
		"end":   {time.Now().Format(time.RFC3339Nano)},
		"step":  {scrapeInterval.String()},
	}))
	for _, series := range reply.Data.Result {
		for _, timeAndValue := range series.Values {
			value, err := strconv.ParseFloat(timeAndValue[1].String(), 64)
			testenv.Must(t, err)
			values = append(values, value)
		}
	}
	return values
}

// await waits until a query has had a value above zero.
func (p prometheus) await(t *testing.T, query string) {
	t.Helper()
	p.poll(t, func() error {
		if !slices.ContainsFunc(p.history(t, query), func(value float64) bool { return value > 0 }) {
			return fmt.Errorf("no value above zero for %s", query)
		}
		return nil
	})
}

// poll is testenv.Eventually at a pace that suits the scrapes.
func (prometheus) poll(t *testing.T, check func() error) {
	t.Helper()
	testenv.Eventually(t, time.Minute, func() error {
		err := check()
		if err != nil {
			time.Sleep(scrapeInterval / 4)
		}
		return err
	})
}

// alertRule is a rule as Prometheus has loaded it, with its pending and firing alerts.
type alertRule struct {
	Name, LastError string
	// Duration is the rule's "for", in seconds.
	Duration float64
	Alerts   []struct {
		State               string
		Labels, Annotations map[string]string
	}
}

func (p prometheus) rules(t *testing.T) (rules []alertRule) {
	t.Helper()
	reply := decode[struct {
		Data struct{ Groups []struct{ Rules []alertRule } }
	}](t, p.get(t, "/api/v1/rules", nil))
	for _, group := range reply.Data.Groups {
		rules = append(rules, group.Rules...)
	}
	return rules
}

// awaitAlerts waits until a target has just these alerts. One whose rule has a "for" need only be pending.
func (p prometheus) awaitAlerts(t *testing.T, target string, want []string) {
	t.Helper()
	p.poll(t, func() error {
		var got []string
		for _, rule := range p.rules(t) {
			for _, alert := range rule.Alerts {
				if alert.Labels["instance"] == target && (alert.State == "firing" || rule.Duration > 0) {
					got = append(got, strings.TrimPrefix(rule.Name, "RequestGuard"))
				}
			}
		}
		if got = slices.Compact(got); !slices.Equal(got, want) {
			return fmt.Errorf("the alerts are %v, want %v", got, want)
		}
		return nil
	})
}
