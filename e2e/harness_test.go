// Package e2e tests the plugin through real Caddy binaries.
package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

const module = "github.com/caddyrequestguard/caddy-requestguard"

var repository, _ = filepath.Abs("..")

var (
	// raceBinary serves most tests. releaseBinary is built as users build it,
	// with the example stores, and takes the heavy loads.
	raceBinary    = filepath.Join(repository, ".cache", "caddy-race")
	releaseBinary = filepath.Join(repository, ".cache", "caddy")
)

// TestMain builds first: a cold build takes minutes, which no test's deadline allows for.
// CADDY names a binary that is built already, for a quick run of a few tests.
func TestMain(m *testing.M) {
	if binary := os.Getenv("CADDY"); binary != "" {
		raceBinary, releaseBinary = binary, binary
		m.Run()
		return
	}
	err := errors.Join(
		build("go", "build", "-race", "-o", raceBinary, "./cmd/caddy"),
		build("./xcaddy-build.sh", "--output", releaseBinary, "--with", module+"/examples/custom@v0.0.0="+repository+"/examples/custom"),
	)
	if err != nil {
		log.Fatal(err)
	}
	m.Run()
}

func build(program string, args ...string) error {
	cmd := exec.Command(program, args...)
	cmd.Dir = repository
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%v: %w\n%s", cmd, err, output)
	}
	return nil
}

// node is a running Caddy.
type node struct{ *testenv.Caddy }

// site wraps directives in a Caddyfile in which X-Forwarded-For sets the client.
func site(directives string, globals ...string) string {
	return "{\nservers {\ntrusted_proxies static 127.0.0.1/32\n}\n" + strings.Join(globals, "\n") + "\n}\n:8080 {\n" + expandBlocks(directives) + "\n}\n"
}

// expandBlocks lets a test write a block on one line: "name [ a; b ]".
var expandBlocks = strings.NewReplacer(" [ ", " {\n", " ]", "\n}", "; ", "\n").Replace

func start(t *testing.T, directives string, globals ...string) node {
	t.Helper()
	return node{testenv.StartCaddy(t, raceBinary, site(directives, globals...))}
}

func startRelease(t *testing.T, directives string, globals ...string) node {
	t.Helper()
	return node{testenv.StartCaddy(t, releaseBinary, site(directives, globals...))}
}

// patient is a store's block for a test machine that may be busy.
const patient = " [ timeout 10s ]"

var client = &http.Client{
	Timeout:       time.Minute,
	Transport:     &http.Transport{MaxIdleConnsPerHost: 256, IdleConnTimeout: 5 * time.Second, DisableCompression: true},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// request is "METHOD /path", a body, and headers as "Name: value".
type request struct {
	line, body string
	headers    []string
}

func post(path, body string, headers ...string) request {
	return request{"POST " + path, body, headers}
}
func get(path string, headers ...string) request { return request{"GET " + path, "", headers} }

func (r request) with(headers ...string) request {
	r.headers = slices.Concat(r.headers, headers)
	return r
}

// answer has status 0 if the exchange failed.
type answer struct {
	status          int
	body            string
	header, trailer http.Header
	err             error
}

func (r request) send(ctx context.Context, client *http.Client, origin string) answer {
	method, path, _ := strings.Cut(r.line, " ")
	// With an unknown way to rewind the body, Go's client never resends by itself.
	req, err := http.NewRequestWithContext(ctx, method, origin+path, strings.NewReader(r.body))
	if err != nil {
		return answer{err: err}
	}
	req.GetBody, req.Host = nil, "shop.test"
	for _, line := range r.headers {
		name, value, _ := strings.Cut(line, ": ")
		req.Header.Set(name, value)
	}
	req.Host = cmp.Or(req.Header.Get("Host"), req.Host)
	response, err := client.Do(req)
	if err != nil {
		return answer{err: err}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return answer{response.StatusCode, string(body), response.Header, response.Trailer, err}
}

func (n node) do(r request) answer { return r.send(context.Background(), client, "http://"+n.Addr) }

// begin sends a request in the background. hangUp closes its connection.
func (n node) begin(r request) (result func() answer, hangUp func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan answer, 1)
	go func() { done <- r.send(ctx, client, "http://"+n.Addr) }()
	result = sync.OnceValue(func() answer { return <-done })
	return result, func() {
		cancel()
		result()
	}
}

type problem struct {
	Type, Title, Detail, ID string
	Status                  int
	RetryAfter              int `json:"retry_after"`
}

func (a answer) problem() (p problem) {
	_ = json.Unmarshal([]byte(a.body), &p)
	return p
}

// String gives the status, then the reason of a rejection or "replayed".
func (a answer) String() string {
	switch {
	case a.status == 0:
		return "failed"
	case a.header.Get("Idempotent-Replayed") == "true":
		return fmt.Sprint(a.status, " replayed")
	case a.header.Get("Content-Type") == "application/problem+json":
		return fmt.Sprint(a.status, " ", strings.TrimPrefix(a.problem().Type, "urn:request-guard:"))
	}
	return strconv.Itoa(a.status)
}

func (a answer) is(t *testing.T, want string) answer {
	t.Helper()
	if a.String() != want {
		t.Errorf("got %v (%.200q, %v), want %s", a, a.body, a.err, want)
	}
	return a
}

// expect sends a request once for each answer that it should get.
func (n node) expect(t *testing.T, r request, wants ...string) (last answer) {
	t.Helper()
	for _, want := range wants {
		last = n.do(r).is(t, want)
	}
	return last
}

// await sends a request until it gets an answer.
func (n node) await(t *testing.T, r request, want string) (last answer) {
	t.Helper()
	testenv.Eventually(t, 20*time.Second, func() error {
		if last = n.do(r); last.String() != want {
			return fmt.Errorf("got %v, want %s", last, want)
		}
		return nil
	})
	return last
}

func atOnce(count int, do func(i int) answer) []answer {
	answers := make([]answer, count)
	var group sync.WaitGroup
	for i := range answers {
		group.Go(func() { answers[i] = do(i) })
	}
	group.Wait()
	return answers
}

// tally gives answers as "3×200 1×429 limited".
func tally(answers []answer) string {
	counts := make(map[string]int)
	for _, a := range answers {
		counts[a.String()]++
	}
	var parts []string
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%d×%s", counts[kind], kind))
	}
	return strings.Join(parts, " ")
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.500v, want %.500v", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func contains(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s lacks %q:\n%.1500s", what, part, text)
		}
	}
}

func (n node) admin(method, path string) answer { return n.adminWith(method, path, "") }

func (n node) adminWith(method, path, body string) answer {
	if !strings.HasPrefix(path, "/") {
		path = "/request_guard/" + path
	}
	return request{method + " " + path, body, []string{"Host: " + n.Admin, "Connection: close"}}.send(context.Background(), client, "http://"+n.Admin)
}

func decode[T any](t *testing.T, a answer) (result T) {
	t.Helper()
	if err := json.Unmarshal([]byte(a.body), &result); err != nil || a.status != http.StatusOK {
		t.Fatalf("%v %s: %v", a, a.body, cmp.Or(a.err, err))
	}
	return result
}

type counts struct{ Clicks, Rejected int }

func (n node) counts(t *testing.T, zoneAndQuery string) counts {
	t.Helper()
	return decode[counts](t, n.admin("GET", "clicks/"+zoneAndQuery))
}

// metric adds up the series whose name and labels start with prefix.
func (n node) metric(prefix string) (sum float64) {
	// A prefix that does not name the label dry_run, which comes first, takes both of its values.
	series := strings.Replace(regexp.QuoteMeta(prefix), `\{`, `\{(?:dry_run="\w+",)?`, 1)
	for _, match := range regexp.MustCompile(`(?m)^(?:caddy_request_guard_)?`+series+`\S* (\S+)$`).FindAllStringSubmatch(n.admin("GET", "/metrics").body, -1) {
		value, _ := strconv.ParseFloat(match[1], 64)
		sum += value
	}
	return sum
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	testenv.Eventually(t, 30*time.Second, func() error {
		if !holds() {
			return fmt.Errorf("still waiting for %s", what)
		}
		return nil
	})
}

func (n node) awaitMetric(t *testing.T, prefix string, want float64) {
	t.Helper()
	eventually(t, fmt.Sprint(prefix, " = ", want), func() bool { return n.metric(prefix) == want })
}

func (n node) awaitLog(t *testing.T, text string) {
	t.Helper()
	eventually(t, text+" in the log", func() bool { return strings.Contains(n.Log(), text) })
}

func (n node) cli(t *testing.T, args ...string) string {
	t.Helper()
	output, err := n.Command(append([]string{"clicks", "--address", n.Admin}, args...)...).CombinedOutput()
	if err != nil {
		t.Errorf("caddy clicks %v: %v\n%s", args, err, output)
	}
	return string(output)
}
