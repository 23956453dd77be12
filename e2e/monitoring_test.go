package e2e

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// monitoredFault is something that goes wrong on a node of its own, and the alerts that it raises there.
type monitoredFault struct {
	name string
	// site may name REDIS, a server that only this node uses.
	site  string
	cause func(t *testing.T, n monitoredNode)
	// alerts are in the order of alerts.yml, and lack the prefix RequestGuard.
	alerts []string
}

type monitoredNode struct {
	node
	redis *testenv.Redis
}

// Where it can, a fault moves its counter just once, which is the rise that is easiest to miss.
var monitoredFaults = []monitoredFault{{
	name: "Redis is gone",
	site: "repeat_submit [ type redis REDIS" + patient + " ]",
	cause: func(t *testing.T, n monitoredNode) {
		n.redis.Kill()
		n.expect(t, post("/", "x"), "503 store_unavailable")
	},
	alerts: []string{"StoreDown", "RequestsFailing"},
}, {
	name: "Redis is gone, and writes are allowed",
	site: "repeat_submit [ on_error allow; type redis REDIS" + patient + " ]",
	cause: func(t *testing.T, n monitoredNode) {
		n.redis.Kill()
		n.expect(t, post("/", "x"), "200")
	},
	alerts: []string{"StoreDown", "RequestsUnguarded"},
}, {
	name:   "bans cannot be read",
	site:   "click_limit [ record off; type redis REDIS" + patient + " ]",
	cause:  func(_ *testing.T, n monitoredNode) { n.redis.Kill() },
	alerts: []string{"StoreFailing"},
}, {
	name: "another application fills Redis",
	site: "repeat_submit [ type redis REDIS" + patient + " ]",
	cause: func(t *testing.T, n monitoredNode) {
		for n.redis.Info("used_memory") < n.redis.Info("maxmemory")*85/100 {
			n.redis.Fill(128<<10, 0)
		}
		n.expect(t, post("/", "x"), "200")
	},
	alerts: []string{"StoreNearlyFull"},
}, {
	name: "budgets fill their memory",
	site: "click_limit 1 1h [ user {query.u}; record off; type local [ max_memory 1MiB ] ]",
	cause: func(t *testing.T, n monitoredNode) {
		n.visitAsNewUsers(t, 0, 20_000)
	},
	alerts: []string{"StoreFailing", "BoundNearlyReached", "RequestsFailing"},
}, {
	name:   "an answer is lost",
	site:   "repeat_submit\nrespond 504",
	cause:  func(t *testing.T, n monitoredNode) { n.expect(t, post("/", "x"), "504") },
	alerts: []string{"OutcomeUnknown"},
}, {
	name: "responses fill their memory",
	site: "repeat_submit [ type local [ persist off; max_memory 1MiB ] ]\nreverse_proxy BACKEND",
	cause: func(t *testing.T, n monitoredNode) {
		for range 200 {
			n.expect(t, keyedFrom("192.0.2.1", "/noise", "X-Bytes: 10000"), "200")
		}
	},
	alerts: []string{"StoreNearlyFull", "ResponsesDropped"},
}, {
	name: "counts can wait no longer",
	site: "click_limit [ user {query.u}; type local [ persist off ]; record redis REDIS" + patient + " ]",
	cause: func(t *testing.T, n monitoredNode) {
		n.redis.Kill()
		const batch, most = 20_000, 1_000_000
		for sent := 0; sent < most && n.metric("records_dropped_total") == 0; sent += batch {
			n.visitAsNewUsers(t, sent, batch)
		}
	},
	alerts: []string{"StoreDown", "BoundNearlyReached", "RecordsDropped"},
}, {
	name:   "a zone is full",
	site:   "click_limit [ user {query.u}; max_records 100 ]",
	cause:  func(t *testing.T, n monitoredNode) { n.visitAsNewUsers(t, 0, 900) },
	alerts: []string{"ZoneFull"},
}, {
	name: "a file is deleted",
	site: "click_limit 9 24h [ record off ]",
	cause: func(t *testing.T, n monitoredNode) {
		n.expect(t, get("/"), "200")
		eventually(t, "a file to delete", func() bool { return os.Remove(n.budgetsFile()) == nil })
	},
	alerts: []string{"FileLost"},
}}

// visitAsNewUsers sends one request for each of some users, whose long names fill memory soon.
func (n node) visitAsNewUsers(t *testing.T, first, count int) {
	n.pipeline(t, count, func(i int) string { return fmt.Sprintf("GET /?u=%0250d HTTP/1.1\r\nHost: a\r\n\r\n", first+i) })
}

func (f monitoredFault) start(t *testing.T, b *backend) (n monitoredNode) {
	directives := strings.ReplaceAll(f.site, "BACKEND", b.addr)
	if strings.Contains(directives, "REDIS") {
		n.redis = testenv.StartRedis(t, "maxmemory 16mb")
		directives = strings.ReplaceAll(directives, "REDIS", n.redis.Addr)
	}
	n.node = startRelease(t, directives)
	return n
}

// healthySite also serves its metrics as docs/monitoring.md says, for a Prometheus on another machine.
const healthySite = `
	metrics /metrics
	click_limit /click 1 1h
	click_limit /busy 1000000 1m [ zone busy; type redis ]
	click_limit /wait 1 10m [ delay 1h; zone slow ]
	click_limit /dry 1 1h [ dry_run; zone trial ]
	click_limit /dry/cost [ dry_run; zone costs; cost {query.cost} ]
	repeat_submit /order*
	repeat_submit /dry [ dry_run ]
	respond /busy ok
`

// useHealthily sends what a site meets on a normal day, and dry runs of what it should not meet.
func useHealthily(t *testing.T, p prometheus, n node, b *backend) {
	n.expect(t, get("/click"), "201", "429 limited")
	n.expect(t, post("/order", "x", key("1")), "201", "201 replayed")
	n.expect(t, post("/dry", "x", "X-Status: 504"), "504", "504")
	n.expect(t, get("/dry/cost?cost=much"), "201")
	eventually(t, "a busy budget", func() bool {
		n.pipeline(t, 500, func(int) string { return "GET /busy HTTP/1.1\r\nHost: a\r\n\r\n" })
		return n.metric("clicks_allotted_total") > 0
	})
	config, err := os.ReadFile(n.ConfigFile())
	testenv.Must(t, err)
	testenv.Must(t, n.Load("text/caddyfile", string(config)))

	n.await(t, get("/wait"), "201")
	_, stopWaiting := n.begin(get("/wait"))
	release := b.hold(t, "/order/slow")
	_, hangUp := n.begin(post("/order/slow", "x"))
	b.awaitRuns(t, "/order/slow", 1)
	hangUp()
	p.await(t, "caddy_request_guard_held_requests * caddy_request_guard_orphaned_requests")
	stopWaiting()
	release()
}

func TestMonitoring(t *testing.T) {
	b := startBackend(t)
	b.on("/noise", serveNoise)
	redis := expandBlocks("request_guard [ redis " + testenv.StartRedis(t).Addr + patient + " ]")
	healthy := startRelease(t, healthySite+b.proxy(), redis)
	targets := []string{healthy.Addr}
	var faulty []monitoredNode
	for _, fault := range monitoredFaults {
		n := fault.start(t, b)
		faulty, targets = append(faulty, n), append(targets, n.Admin)
	}
	p := startPrometheus(t, targets)
	p.await(t, fmt.Sprint("sum(up) == ", len(targets)))

	useHealthily(t, p, healthy, b)
	raised := []string{"MetricsMissing"} // which the end shows
	for i, fault := range monitoredFaults {
		t.Run(fault.name, func(t *testing.T) {
			equal(t, "alerts before", len(p.history(t, fmt.Sprintf("ALERTS{instance=%q}", faulty[i].Admin))), 0)
			fault.cause(t, faulty[i])
			p.awaitAlerts(t, faulty[i].Admin, fault.alerts)
		})
		raised = append(raised, fault.alerts...)
	}
	t.Run("each rule has a fault and a place in the docs", func(t *testing.T) {
		for _, rule := range p.rules(t) {
			equal(t, rule.Name+" was raised", slices.Contains(raised, strings.TrimPrefix(rule.Name, "RequestGuard")), true)
			equal(t, rule.Name+"'s error", rule.LastError, "")
			contains(t, "docs/monitoring.md", readFile(t, "docs/monitoring.md"), "`"+rule.Name+"`")
		}
	})
	t.Run("each query of the dashboard finds something", func(t *testing.T) { checkDashboard(t, p) })
	t.Run("each metric is in the docs and on the dashboard", func(t *testing.T) {
		names := regexp.MustCompile(`# TYPE caddy_request_guard_(\w+)`).FindAllStringSubmatch(healthy.do(get("/metrics")).body, -1)
		equal(t, "there are metrics", len(names) > 0, true)
		for _, name := range names {
			contains(t, "docs/monitoring.md", readFile(t, "docs/monitoring.md"), "`"+name[1]+"`")
			contains(t, "the dashboard", readFile(t, "examples/monitoring/dashboard.json"), "_"+name[1]+"{")
		}
	})
	equal(t, "alerts of the healthy node", len(p.history(t, fmt.Sprintf("ALERTS{instance=%q}", healthy.Addr))), 0)

	const noTarget = ""
	p.awaitAlerts(t, noTarget, nil)
	healthy.Kill()
	for _, n := range faulty {
		n.Kill()
	}
	p.awaitAlerts(t, noTarget, []string{"MetricsMissing"})
}

// checkDashboard asks Prometheus what Grafana would, with "All" chosen for each variable.
func checkDashboard(t *testing.T, p prometheus) {
	var dashboard struct {
		Templating struct {
			List []struct{ Name, Type, Query, AllValue string }
		}
		Panels []struct {
			Type, Title string
			Datasource  struct{ UID string }
			Targets     []struct{ Expr string }
		}
	}
	testenv.Must(t, json.Unmarshal([]byte(readFile(t, "examples/monitoring/dashboard.json")), &dashboard))

	variables := []string{"$__rate_interval", "5m", "$__range", "6h"}
	for _, variable := range dashboard.Templating.List {
		if variable.Type != "query" {
			continue
		}
		variables = append(variables, "$"+variable.Name, variable.AllValue)
		metric, label, _ := strings.Cut(strings.TrimPrefix(variable.Query, "label_values("), ", ")
		path := "/api/v1/label/" + strings.TrimSuffix(label, ")") + "/values"
		choices := decode[struct{ Data []string }](t, p.get(t, path, url.Values{"match[]": {metric}})).Data
		equal(t, variable.Name+" has choices", len(choices) > 1, true)
	}

	equal(t, "there are panels", len(dashboard.Panels) > 0, true)
	for _, panel := range dashboard.Panels {
		if panel.Type == "row" {
			continue
		}
		equal(t, "the data source of "+panel.Title, panel.Datasource.UID, "${datasource}")
		equal(t, panel.Title+" has queries", len(panel.Targets) > 0, true)
		for _, target := range panel.Targets {
			p.await(t, strings.NewReplacer(variables...).Replace(target.Expr))
		}
	}
}

func TestAlertsBeginAndEndOnTime(t *testing.T) {
	t.Parallel()
	cmd := exec.Command(testenv.Program(t, "promtool", "prometheus"), "test", "rules", "alerts_test.yml")
	cmd.Dir = monitoringFolder
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}
