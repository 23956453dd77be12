// Package bench measures the plugin beside its peers. In each benchmark the
// name after impl= is "ours" or that of a peer or baseline.
package bench

import (
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	_ "github.com/caddyrequestguard/caddy-requestguard"
	"github.com/caddyrequestguard/caddy-requestguard/internal/caddyhost/caddytest"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// load runs a config with one handler, and returns that.
func load(b *testing.B, handler string) caddyhttp.MiddlewareHandler {
	dir := caddytest.IsolateData(b)
	testenv.Must(b, caddy.Load(fmt.Appendf(nil, `{
		"admin": {"disabled": true, "config": {"persist": false}},
		"logging": {"logs": {"default": {"writer": {"output": "file", "filename": %q, "roll": false}}}},
		"apps": {"http": {"servers": {"s": {"routes": [{"handle": [%s]}]}}}}}`, filepath.Join(dir, "log"), handler), true))
	b.Cleanup(func() { _ = caddy.Stop() })
	app, err := caddy.ActiveContext().App("http")
	testenv.Must(b, err)
	return app.(*caddyhttp.App).Servers["s"].Routes[0].Handlers[0]
}

// sink is a response writer that keeps only the status.
type sink struct {
	header http.Header
	status int
}

func (s *sink) Header() http.Header         { return s.header }
func (s *sink) Write(p []byte) (int, error) { return len(p), nil }
func (s *sink) WriteHeader(status int)      { s.status = status }

func address(user int) string { return fmt.Sprintf("10.%d.%d.%d", user>>16, user>>8&255, user&255) }

// prepare gives a request all that Caddy's server gives it before any handler.
func prepare(method string, user int, w *sink) *http.Request {
	r := &http.Request{
		Method: method, URL: &url.URL{Path: "/api/orders"}, Host: "example.com", ProtoMajor: 1, RemoteAddr: address(user) + ":40000", Body: http.NoBody,
		Header: http.Header{"User-Agent": {"bench/1.0"}, "Accept": {"*/*"}, "Accept-Encoding": {"gzip"}},
	}
	*w = sink{header: http.Header{"Server": {"Caddy"}}}
	return caddyhttp.PrepareRequest(r, caddy.NewReplacer(), w, server)
}

var (
	server = new(caddyhttp.Server)
	// answerOK stands for the rest of the route.
	answerOK = caddyhttp.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) error {
		w.WriteHeader(http.StatusOK)
		return nil
	})
)

// serve times the handler alone, on requests that are made in groups, off the
// clock. At least 99% of them must get the status.
func serve(b *testing.B, h caddyhttp.MiddlewareHandler, groupSize, status int, request func(i int, w *sink) *http.Request) {
	writers, requests := make([]sink, groupSize), make([]*http.Request, groupSize)
	var spent time.Duration
	var served, others int
	for b.Loop() {
		for i := range requests {
			requests[i] = request(served+i, &writers[i])
		}
		start := time.Now()
		for i, r := range requests {
			if err := h.ServeHTTP(&writers[i], r, answerOK); err != nil {
				writers[i].status = err.(caddyhttp.HandlerError).StatusCode //nolint:errorlint // Caddy does the same
			}
		}
		spent += time.Since(start)
		for i := range writers {
			if served++; writers[i].status != status {
				others++
			}
		}
	}
	if others > served/100 {
		b.Fatalf("%d of %d answers were not %d", others, served, status)
	}
	b.ReportMetric(float64(spent)/float64(served), "ns/op")
}

// callers shares b.N calls among goroutines.
func callers(b *testing.B, count int, call func(i int) error) {
	testenv.Must(b, call(0))
	var next atomic.Int64
	var group sync.WaitGroup
	b.ResetTimer()
	for range count {
		group.Go(func() {
			for i := int(next.Add(1)); i <= b.N; i = int(next.Add(1)) {
				if err := call(i); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	group.Wait()
	b.StopTimer()
}
