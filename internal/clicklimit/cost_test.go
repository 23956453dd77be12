package clicklimit

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/answer"
	"github.com/caddyrequestguard/caddy-requestguard/internal/exchange/exchangetest"
)

// tokens allows 100 a minute, with an estimate of 10.
func tokens(source ResponseCost) Config {
	config := limit("tokens", 100, time.Minute)
	config.Cost, config.ResponseCost, config.Policy.Provisional = Amount{Fixed: 10}, source, true
	return config
}

func (r *rig) hasUsed(want int64, after any) {
	r.t.Helper()
	status, err := r.limiters[0].Inspect(r.t.Context(), "192.0.2.1")
	if err != nil || status.Windows[0].Used != want || status.InFlight != 0 {
		r.t.Errorf("after %v: %+v, %v; want %d used", after, status, err, want)
	}
}

func TestTheAnswerTellsTheCost(t *testing.T) {
	header, body := ResponseCost{Header: "x-cost"}, ResponseCost{JSON: "n"}
	for _, c := range []struct {
		source  ResponseCost
		headers []string
		want    int64
	}{
		{header, []string{"X-Cost: 30"}, 30},
		{header, []string{"X-Cost: 0"}, 0},
		{header, []string{"X-Cost: 2.1"}, 3},
		{header, []string{"X-Cost: -5"}, 10},
		{header, []string{"X-Cost: NaN"}, 10},
		{header, []string{"X-Cost: 30", "Idempotent-Replayed: true"}, 1},
		{header, []string{"X-Cost: 30", `X-Body: {"ok":false}`}, 0},
		{body, []string{`X-Body: {"n":3}`, "X-Sized: 1"}, 3},
		{body, []string{`X-Body: {"n":3}{"n":"30"}{"n":null}`}, 30},
		{body, []string{`X-Body: {"n":30,"ok":false}`}, 0},
		{body, []string{"X-Body: {}"}, 10},
		{body, []string{`X-Body: {"n":3}`, "Content-Length: 99"}, 10},
		{body, []string{`X-Body: {"n":30}`, "Content-Length: 99"}, 30},
	} {
		story(t, func(r *rig) {
			config := tokens(c.source)
			config.Policy.MaxConcurrent = 1
			if c.want == 0 && c.headers[0] != "X-Cost: 0" { // an answer that does not count is free, whatever it tells
				config.CountOn.JSON = []answer.Member{{Path: "ok", Value: "true"}}
			}
			r.add(config)
			r.app = echo
			r.get(c.headers...)
			r.hasUsed(c.want, c.headers)
		})
	}
}

func TestACostInATrailer(t *testing.T) {
	for _, name := range []string{"X-Cost", http.TrailerPrefix + "X-Cost"} {
		story(t, func(r *rig) {
			r.add(tokens(ResponseCost{Header: "X-Cost"}))
			r.app = func(w http.ResponseWriter, _ *http.Request) {
				_, _ = io.WriteString(w, "text")
				w.Header().Set(name, "30")
			}
			r.expect("200")
			r.hasUsed(30, name)
		})
	}
}

func TestParallelRequestsOvershootAndTheOverrunIsCarried(t *testing.T) {
	story(t, func(r *rig) {
		r.add(tokens(ResponseCost{Header: "X-Cost"}))
		r.app = func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(time.Second)
			w.Header().Set("X-Cost", "30")
		}
		if answers := r.flood(15)(); answers != "map[200:10 429 limited:5]" {
			t.Errorf("got %s, want as many as there is room for estimates", answers)
		}
		time.Sleep(170 * time.Second)
		r.expect("429 limited")
		time.Sleep(15 * time.Second)
		r.expect("200")
	})
}

// goneClient is the writer of a client that has left.
type goneClient struct{ http.ResponseWriter }

func (goneClient) Write([]byte) (int, error) { return 0, errors.New("broken pipe") }

func TestAStreamIsReadOnForAWhileAfterItsClientLeaves(t *testing.T) {
	for length, want := range map[time.Duration]int64{verdictTime - time.Second: 30, time.Hour: 10} {
		story(t, func(r *rig) {
			r.add(tokens(ResponseCost{JSON: "n"}))
			client, hangUp := context.WithCancel(r.t.Context())
			defer hangUp()
			r.app = func(w http.ResponseWriter, req *http.Request) {
				w.Header().Set("Content-Type", "text/event-stream")
				w.WriteHeader(http.StatusOK)
				hangUp()
				if _, err := io.WriteString(w, "data: {}\n\n"); err != nil {
					return
				}
				select {
				case <-time.After(length):
					_, _ = io.WriteString(w, "data: {\"n\":30}\n\n")
				case <-req.Context().Done():
				}
			}
			start := time.Now()
			r.serve(goneClient{httptest.NewRecorder()}, exchangetest.Request(client, "GET /", ""), new(Trail), 0)
			r.hasUsed(want, length)
			if took := time.Since(start); took != min(length, verdictTime) {
				t.Errorf("a stream of %v ran for %v", length, took)
			}
		})
	}
}
