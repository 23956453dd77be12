package clicklimit

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
	"github.com/caddyrequestguard/caddy-requestguard/internal/exchange"
	"github.com/caddyrequestguard/caddy-requestguard/internal/exchange/exchangetest"
	"github.com/caddyrequestguard/caddy-requestguard/internal/httpbody/spool"
	"github.com/caddyrequestguard/caddy-requestguard/internal/problem"
	"github.com/caddyrequestguard/caddy-requestguard/internal/template"
	"github.com/caddyrequestguard/caddy-requestguard/limiter"
	"github.com/caddyrequestguard/caddy-requestguard/limiter/memstore"
)

// rig is a chain of limiters on one node. Its application answers with the status
// in X-Status, after the time in X-Time.
type rig struct {
	t        *testing.T
	node     *Node
	limiters []*Limiter
	stopping chan struct{}
	// app, if set, takes the place of that application.
	app http.HandlerFunc
}

func story(t *testing.T, tell func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, stopping: make(chan struct{})}
		bodies := &spool.Room{Memory: quota.New(1 << 20), Disk: quota.New(1 << 20)}
		r.node = &Node{Local: memstore.New(1 << 20), Bodies: bodies, Held: quota.New(100), Stopping: r.stopping}
		tell(r)
	})
}

func limit(zone string, n int64, period time.Duration) Config {
	return Config{
		Zone: zone, Budget: func() string { return zone }, IPv4Bits: 32, IPv6Bits: 64,
		Limits: []Limit{{N: Amount{Fixed: n}, Period: period, Name: "w"}}, Cost: Amount{Fixed: 1},
		OnError: exchange.Local, Rejections: problem.Writer{Status: http.StatusTooManyRequests},
	}
}

func (r *rig) add(config Config) { r.addOn(config, r.node.Local, LocalID) }

func (r *rig) addOn(config Config, store limiter.Limiter, id string) {
	backing := Store{Limiter: store, ID: id, Observe: func(error) {}}
	r.limiters = append(r.limiters, New(config, backing, r.node, exchangetest.Reporter()))
}

func (r *rig) serve(w http.ResponseWriter, req *http.Request, trail *Trail, position int) {
	if position == len(r.limiters) && r.app != nil {
		r.app(w, req)
		return
	}
	if position == len(r.limiters) {
		wait, _ := time.ParseDuration(req.Header.Get("X-Time"))
		time.Sleep(wait)
		status, _ := strconv.Atoi(req.Header.Get("X-Status"))
		w.WriteHeader(max(status, http.StatusOK))
		return
	}
	next := func(w http.ResponseWriter, req *http.Request) { r.serve(w, req, trail, position+1) }
	if err := r.limiters[position].Serve(exchangetest.New(w, req, next), trail); err != nil {
		r.t.Error(err)
	}
}

func (r *rig) get(headers ...string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	r.serve(w, exchangetest.Request(r.t.Context(), "GET /", "", headers...), new(Trail), 0)
	return w
}

// expect sends a request for each of the answers, which have commas between them.
func (r *rig) expect(answers string, headers ...string) {
	r.t.Helper()
	for want := range strings.SplitSeq(answers, ", ") {
		if got := exchangetest.Summary(r.get(headers...)); got != want {
			r.t.Errorf("got %s, want %s", got, want)
		}
	}
}

// flood sends requests at once, and returns a function that counts their answers.
func (r *rig) flood(count int) (tally func() string) {
	var mu sync.Mutex
	var group sync.WaitGroup
	answers := make(map[string]int)
	for range count {
		group.Go(func() {
			answer := exchangetest.Summary(r.get())
			mu.Lock()
			defer mu.Unlock()
			answers[answer]++
		})
		synctest.Wait()
	}
	return func() string {
		group.Wait()
		return fmt.Sprint(answers)
	}
}

func placeholder(name string) *template.Template {
	parsed, _ := template.Parse("{" + name + "}")
	return parsed
}

func TestEachUserHasABudget(t *testing.T) {
	story(t, func(r *rig) {
		config := limit("api", 2, time.Minute)
		config.User = placeholder("X-User")
		r.add(config)
		r.expect("200, 200, 429 limited", "X-User: ann")
		r.expect("200, 200", "X-Forwarded-For: 2001:db8::1")
		r.expect("429 limited", "X-Forwarded-For: 2001:db8::2")
		time.Sleep(20 * time.Second)
		header := r.get("X-User: ann").Header()
		got := fmt.Sprint(header["Ratelimit"], header["Ratelimit-Policy"], header["Retry-After"])
		if got != `["api-w";r=0;t=40] ["api-w";q=2;w=60] [40]` {
			t.Errorf("got %s", got)
		}
	})
}

func TestACostFromTheRequest(t *testing.T) {
	story(t, func(r *rig) {
		config := limit("api", 10, time.Minute)
		config.Cost = Amount{Template: placeholder("X-Cost")}
		r.add(config)
		r.expect("429 cost_over_limit", "X-Cost: 11")
		r.expect("500 amount_unusable", "X-Cost: many")
		r.expect("200, 429 limited", "X-Cost: 6")
	})
}

func TestARejectionCostsNothingAndABudgetIsChargedOnce(t *testing.T) {
	story(t, func(r *rig) {
		r.add(limit("day", 2, 24*time.Hour))
		r.add(limit("day", 2, 24*time.Hour))
		r.add(limit("second", 1, time.Second))
		r.expect("200, 429 limited, 429 limited")
		time.Sleep(time.Second)
		r.expect("200")
	})
}

type downStore struct{}

func (downStore) Take(context.Context, limiter.Request) (limiter.Decision, error) {
	return limiter.Decision{}, errors.New("down")
}

func TestOnError(t *testing.T) {
	for onError, want := range map[exchange.OnError]string{
		exchange.Reject: "503 store_unavailable", exchange.Allow: "200, 200", exchange.Local: "200, 429 limited",
	} {
		story(t, func(r *rig) {
			config := limit("api", 1, time.Minute)
			config.OnError = onError
			r.addOn(config, downStore{}, "down")
			r.expect(want)
		})
	}
}

func TestDelayHoldsABoundedNumber(t *testing.T) {
	story(t, func(r *rig) {
		config := limit("api", 1, time.Second)
		config.Policy.MaxDelay = time.Hour
		r.add(config)
		start := time.Now()
		if answers := r.flood(200)(); answers != "map[200:76 429 limited:124]" || time.Since(start) != 75*time.Second {
			t.Errorf("%v in %v; want the first, and 75 held requests a second apart", answers, time.Since(start))
		}
		r.expect("200")
		if time.Since(start) != 76*time.Second {
			t.Errorf("the next passed after %v, so the refused ones kept their places", time.Since(start))
		}
	})
}

func TestAStopRefusesAndRefundsHeldRequests(t *testing.T) {
	story(t, func(r *rig) {
		config := limit("api", 1, time.Minute)
		config.Policy.MaxDelay = time.Hour
		r.add(config)
		start, tally := time.Now(), r.flood(5)
		close(r.stopping)
		answers := tally()
		status, _ := r.limiters[0].Inspect(t.Context(), "192.0.2.1")
		if answers != "map[200:1 429 limited:4]" || time.Since(start) != 0 || status.Windows[0].Used != 1 {
			t.Errorf("%s after %v, with %+v", answers, time.Since(start), status)
		}
	})
}

func TestOnlyCountedAnswersBringABan(t *testing.T) {
	story(t, func(r *rig) {
		config := limit("login", 1, time.Hour)
		config.Policy = limiter.Policy{Provisional: true, Ban: time.Hour}
		config.CountOn.Status = func(status int) bool { return status == http.StatusUnauthorized }
		r.add(config)
		go r.get("X-Time: 1m")
		for _, want := range []string{"429 limited", "200"} {
			time.Sleep(40 * time.Second)
			r.expect(want)
		}
		r.expect("401, 429 banned", "X-Status: 401")
	})
}

func TestASlotIsHeldUntilTheAnswer(t *testing.T) {
	story(t, func(r *rig) {
		config := limit("api", 100, time.Second)
		config.Policy.MaxConcurrent = 1
		r.add(config)
		go r.get("X-Time: 1m")
		time.Sleep(59 * time.Second)
		r.expect("429 too_many_at_once")
		time.Sleep(2 * time.Second)
		r.expect("200, 200")
	})
}
