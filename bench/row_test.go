package bench

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// row is one piece of work over HTTP, which our Caddy does and then each rival's.
// Each gets a new Caddy and a new store. These variables steer it:
//
//	CADDY     our binary
//	DURATION  how long each is measured, in whole seconds, as in 5s
//	OPTION    a further line for the block of our directive, as in "record off"
//	PROFILE   a folder for a CPU profile of each Caddy
type row struct {
	name        string
	connections []int
	traffic     traffic
	// backend answers the requests, if a plain "ok" from Caddy is not enough.
	backend backend
	// store starts the store, unless that is the local one.
	store func(*testing.B) store
	// ours is our directive, which ends with a block. The store's type is added to that.
	ours   string
	rivals []rival
	// prepare gets our Caddy ready, if it needs more than its config.
	prepare func(*testing.B, *testenv.Caddy)
	// refused is the share of the requests that a guard must refuse.
	refused share
	// duration replaces defaultDuration.
	duration time.Duration
}

const defaultDuration = 3 * time.Second

type share struct{ least, most float64 }

// rival is a Caddy to compare with.
type rival struct {
	name   string
	binary func(*testing.B) string
	// directive may have @store@ for the address of the store.
	directive string
}

// store is a running Redis or database.
type store struct {
	// option names the store in our directive, and addr in a peer's.
	option, addr string
	// redis is the servers whose CPU time is reported.
	redis []*testenv.Redis
}

// caddyBinary returns the Caddy that a variable names.
func caddyBinary(b *testing.B, variable string) string {
	if os.Getenv(variable) == "" {
		b.Skip(variable + " names no Caddy binary")
	}
	return os.Getenv(variable)
}

func startCaddy(b *testing.B, binary, directives string) *testenv.Caddy {
	return testenv.StartCaddy(b, binary, `{
servers {
	trusted_proxies static 127.0.0.1/32
	protocols h1 h2c
}
}
:8080 {
	route {
		`+directives+`
		respond ok
	}
}
`)
}

func runRows(b *testing.B, rows []row) {
	for _, r := range rows {
		for _, connections := range r.connections {
			name := fmt.Sprintf("%s/c=%d/impl=", r.name, connections)
			b.Run(name+"ours", func(b *testing.B) { r.runOurs(b, connections) })
			for _, rival := range r.rivals {
				b.Run(name+rival.name, func(b *testing.B) { r.runRival(b, connections, rival) })
			}
		}
	}
}

func (r row) startCaddy(b *testing.B, binary, directive string) *testenv.Caddy {
	if r.backend != nil {
		directive += "\n" + r.backend(b)
	}
	return startCaddy(b, binary, directive)
}

func (r row) startStore(b *testing.B) store {
	if r.store == nil {
		return store{}
	}
	return r.store(b)
}

func (r row) runOurs(b *testing.B, connections int) {
	store := r.startStore(b)
	directive := strings.TrimSuffix(r.ours, "}") + "\n" + store.option + "\n" + os.Getenv("OPTION") + "\n}"
	caddy := r.startCaddy(b, caddyBinary(b, "CADDY"), directive)
	if r.prepare != nil {
		r.prepare(b, caddy)
	}
	requests := r.measure(b, caddy, store, connections)

	// A guard that is skipped, or that falls back on its local store, would look fast.
	metrics, err := adminGet(caddy, "/metrics")
	testenv.Must(b, err)
	decided, failed := total(metrics, "(?:clicks|submissions)_total"), total(metrics, "store_errors_total")
	if decided < float64(requests) || failed > 0 {
		b.Fatalf("of %d requests the guard decided %v, with %v errors of its store", requests, decided, failed)
	}
}

func (r row) runRival(b *testing.B, connections int, rival rival) {
	var store store
	if strings.Contains(rival.directive, "@store@") {
		store = r.startStore(b)
	}
	if rival.directive == "" {
		r.refused = share{}
	}
	caddy := r.startCaddy(b, rival.binary(b), strings.ReplaceAll(rival.directive, "@store@", store.addr))
	r.measure(b, caddy, store, connections)
}

// measure warms a Caddy up, reports its figures, and returns how many requests they are of.
// ns/op is the inverse of the rate. CPU times include work in the background.
func (r row) measure(b *testing.B, caddy *testenv.Caddy, store store, connections int) int {
	duration, err := time.ParseDuration(cmp.Or(os.Getenv("DURATION"), cmp.Or(r.duration, defaultDuration).String()))
	testenv.Must(b, err)
	r.traffic(b, caddy.Addr, connections, time.Second)
	var t tally
	for b.Loop() {
		var profiling errgroup.Group
		profiling.Go(func() error { return saveProfile(b.Name(), caddy, duration) })
		caddyTime, redisTime := cpuTime(b, caddy.PID()), store.cpuTime(b)
		t = r.traffic(b, caddy.Addr, connections, duration)
		caddyTime, redisTime = cpuTime(b, caddy.PID())-caddyTime, store.cpuTime(b)-redisTime
		testenv.Must(b, profiling.Wait())

		requests := float64(t.requests)
		if refused := float64(t.refused) / requests; t.requests == 0 || refused < r.refused.least || refused > r.refused.most {
			b.Fatalf("%d of %d requests were refused", t.refused, t.requests)
		}
		b.ReportMetric(float64(t.took)/requests, "ns/op")
		b.ReportMetric(requests/t.took.Seconds(), "req/s")
		b.ReportMetric(float64(t.p99), "p99-ns")
		b.ReportMetric(float64(caddyTime)/requests, "caddy-ns/op")
		if store.redis != nil {
			b.ReportMetric(float64(redisTime)/requests, "redis-ns/op")
		}
	}
	return t.requests
}

func (s store) cpuTime(b *testing.B) (sum time.Duration) {
	for _, server := range s.redis {
		sum += cpuTime(b, server.PID())
	}
	return sum
}

// cpuTime is that of all of a process's threads, from Linux's /proc.
func cpuTime(b *testing.B, pid int) time.Duration {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	testenv.Must(b, err)
	fields := strings.Fields(string(stat))
	user, _ := strconv.Atoi(fields[13])
	system, _ := strconv.Atoi(fields[14])
	return time.Duration(user+system) * 10 * time.Millisecond
}

// saveProfile takes a CPU profile, if PROFILE names a folder for it.
func saveProfile(name string, caddy *testenv.Caddy, duration time.Duration) error {
	folder := os.Getenv("PROFILE")
	if folder == "" {
		return nil
	}
	profile, err := adminGet(caddy, fmt.Sprint("/debug/pprof/profile?seconds=", duration.Seconds()))
	if err != nil {
		return err
	}
	_, name, _ = strings.Cut(name, "/")
	name = strings.NewReplacer("/impl=", ".", "/c=", ".").Replace(name)
	return os.WriteFile(filepath.Join(folder, name+".pprof"), profile, 0o600)
}

func adminGet(caddy *testenv.Caddy, path string) ([]byte, error) {
	response, err := http.Get("http://" + caddy.Admin + path)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", path, response.Status)
	}
	return io.ReadAll(response.Body)
}

// total adds up the samples of our metrics whose names match a pattern.
func total(metrics []byte, pattern string) (sum float64) {
	samples := regexp.MustCompile(`(?m)^caddy_request_guard_` + pattern + `\{.* (\S+)$`)
	for _, sample := range samples.FindAllSubmatch(metrics, -1) {
		value, _ := strconv.ParseFloat(string(sample[1]), 64)
		sum += value
	}
	return sum
}
