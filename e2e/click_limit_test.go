package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/dunglas/httpsfv"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

func from(address string) string { return "X-Forwarded-For: " + address }

func TestClickLimit(t *testing.T) {
	for _, store := range []string{"local", "redis"} {
		t.Run(store, func(t *testing.T) {
			f := fleet{backend: startBackend(t)}
			if store == "redis" {
				store += " " + testenv.StartRedis(t).Addr + patient
			}
			for _, directive := range []string{
				"/five 5 1m [ zone five", "/default [ record off", "/address 1 1m [ zone address", "/prefix 1 1m [ zone prefix; ipv4_prefix 24; ipv6_prefix 48",
				"/user 1 1m [ zone user; user {header.X-User}", "/key 1 1m [ zone key; key {header.X-Key}", "/all 1 1m [ zone all; key everyone",
				"/shared/a 2 1m [ zone shared", "/shared/b 2 1m [ zone shared", "/nested/* 5 1m [ zone nested", "/nested/twice 5 1m [ zone nested",
				"/outer/inner/x 3 1m [ zone outer", "/outer/* 1 1m [ zone inner", "/same/x 3 1m [ user {header.X-Same}", "/same/* 1 2m [ user {header.X-Same}",
				"/up [ zone up; limit 1 200ms; limit 4 1m", "/down [ zone down; limit 4 1m; limit 1 200ms", "/flood 20 500ms [ zone flood",
				"/obey [ zone obey; limit 3 300ms; limit 7 2s; cost 2", "/plan [ zone plan; limit {header.X-Limit} 1m; cost {header.X-Cost}", "/closed 0 [ zone closed",
				"/login 5 1m [ zone login; count_on 401; ban 1h", "/guess 2 1m [ zone guess; count_on 401", "/errors 2 1m [ zone errors; count_on 5xx", "/ban 1 1m [ zone ban; ban 1h",
				"/delay 1 300ms [ zone delay; delay 1s", "/leave 1 1m [ zone leave; delay 90s", "/slots/* 100 [ zone slots; max_concurrent 2",
				"/jitter 1 100s [ zone jitter; jitter 0.5", "/legacy 2 1m [ zone legacy; headers legacy", "/quiet 1 1m [ zone quiet; headers off; status 403; message Enough",
				"/dry 1 1m [ zone dry; dry_run; ban 1h", "/trial/x 1 1m [ user trial; dry_run", "/trial/* 9 1m [ user trial", "/mixed 1 1m [ zone mixed; key {host} {client_ip}",
			} {
				f.config += "click_limit " + directive + "; type " + store + " ]\n"
			}
			f.config += "error /errors 500\nrespond /five \"{http.click_limit.zone} {http.click_limit.user} {http.click_limit.remaining}/{http.click_limit.limit} {http.click_limit.clicks}\"" + f.backend.proxy()
			f.a = start(t, f.config)
			if f.b = f.a; store != "local" {
				f.b = start(t, f.config)
			}
			for _, story := range []struct {
				name string
				tell func(fleet, *testing.T)
			}{
				{"N at once", fleet.nAtOnce}, {"whose budget", fleet.whoseBudget}, {"zones", fleet.zones}, {"two windows", fleet.twoWindows}, {"flood", fleet.flood},
				{"headers", fleet.headers}, {"plans", fleet.plans}, {"count_on", fleet.countOn}, {"ban", fleet.ban}, {"delay", fleet.delay}, {"dry_run", fleet.dryRun},
				{"edit of the limits", fleet.editLimits}, {"max_concurrent", fleet.slots},
			} {
				t.Run(story.name, func(t *testing.T) { story.tell(f, t) })
			}
		})
	}
}

func (f fleet) burst(count int, r request) string {
	return tally(atOnce(count, func(i int) answer { return f.either(i).do(r) }))
}

func (f fleet) nAtOnce(t *testing.T) {
	equal(t, "six at once", f.burst(6, get("/five")), "5×200 1×429 limited")
	other := get("/five", from("192.0.2.1"))
	f.a.expect(t, request{"OPTIONS /five", "", other.headers}.with("Origin: a", "Access-Control-Request-Method: GET"), slices.Repeat([]string{"200"}, 6)...)
	f.a.expect(t, request{"HEAD /five", "", other.headers}, "200")
	equal(t, "placeholders", f.a.do(other).body, "five 192.0.2.1 3/5 1")
	equal(t, "the default", f.a.do(get("/default")).header.Get("RateLimit-Policy"), `"default-1s";q=10;w=1`)
}

func (f fleet) whoseBudget(t *testing.T) {
	for _, c := range []struct{ path, first, same, other string }{
		{"/address", from("2001:db8::1"), from("2001:db8::ffff:2"), from("2001:db8:0:1::1")},
		{"/address", from("192.0.2.1"), from("::ffff:192.0.2.1"), from("192.0.2.2")},
		{"/mixed", from("2001:db8::1"), from("2001:db8::2"), from("2001:db8:0:1::1")},
		{"/prefix", from("192.0.2.1"), from("192.0.2.200"), from("192.0.3.1")},
		{"/prefix", from("2001:db8::1"), from("2001:db8:0:1::1"), from("2001:db8:1::1")},
		{"/user", "X-User: ann", "X-User: ann", "X-User: Ann"},
		{"/user", from("192.0.2.1"), from("192.0.2.1"), "X-User: 192.0.2.1"},
		{"/key", "X-Key: a", "X-Key: a", "X-Key: b"},
		{"/key", from("192.0.2.1"), from("192.0.2.1"), from("192.0.2.2")},
	} {
		f.a.expect(t, get(c.path, c.first), "201")
		f.b.expect(t, get(c.path, c.same), "429 limited")
		f.b.expect(t, get(c.path, c.other), "201")
	}
	f.a.expect(t, get("/all", from("192.0.2.1")), "201")
	f.b.expect(t, get("/all", from("192.0.2.2")), "429 limited")
}

func (f fleet) zones(t *testing.T) {
	f.a.expect(t, get("/shared/a"), "201")
	f.a.expect(t, get("/shared/b"), "201", "429 limited")
	contains(t, "charged once", f.a.do(get("/nested/twice")).header.Get("RateLimit"), "r=4")
	equal(t, "recorded once", f.a.counts(t, "nested?user=127.0.0.1"), counts{1, 0})

	// The first directive passes these and the second refuses them.
	f.a.expect(t, get("/outer/inner/x"), "201", "429 limited", "429 limited", "429 limited", "429 limited")
	contains(t, "a rejection costs nothing", f.a.admin("GET", "limits/outer?user=127.0.0.1").body, `"used":1`)
	equal(t, "the first zone", f.a.counts(t, "outer?user=127.0.0.1"), counts{1, 4})
	f.a.expect(t, get("/same/x", "X-Same: ann"), "201", "429 limited")
	equal(t, "one zone with two budgets", f.a.counts(t, "default?user=ann"), counts{1, 1})
}

func (f fleet) twoWindows(t *testing.T) {
	for began, pace := time.Now(), time.Tick(20*time.Millisecond); time.Since(began) < 2*time.Second; <-pace {
		f.a.do(get("/up"))
		f.b.do(get("/down"))
	}
	f.backend.ran(t, "/up", 4)
	f.backend.ran(t, "/down", 4)
}

// span is when a request was sent and answered. Its decision lies between.
type span struct{ sent, answered time.Time }

// mostInAWindow counts only the requests that lie in one stretch for certain.
func mostInAWindow(passed []span, window time.Duration) (most int) {
	slices.SortFunc(passed, func(a, b span) int { return a.sent.Compare(b.sent) })
	for i, first := range passed {
		inside := 0
		for _, s := range passed[i:] {
			if s.sent.Sub(first.sent) >= window {
				break
			} else if s.answered.Sub(first.sent) < window {
				inside++
			}
		}
		most = max(most, inside)
	}
	return most
}

func (f fleet) flood(t *testing.T) {
	const limit, window = 20, 500 * time.Millisecond
	var mu sync.Mutex
	spans, began := map[int][]span{}, time.Now()
	atOnce(8, func(i int) answer {
		for time.Since(began) < 6*window {
			sent := time.Now()
			a := f.either(i).do(get("/flood"))
			mu.Lock()
			spans[a.status] = append(spans[a.status], span{sent, time.Now()})
			mu.Unlock()
		}
		return answer{}
	})
	passed, refused := spans[http.StatusCreated], spans[http.StatusTooManyRequests]
	if most := mostInAWindow(passed, window); most > limit || len(passed) <= limit || len(refused) == 0 || len(spans) != 2 {
		t.Errorf("%d passed in one window, %d in all, %d were refused", most, len(passed), len(refused))
	}
	for _, r := range refused {
		mayCount := slices.DeleteFunc(slices.Clone(passed), func(p span) bool { return p.sent.After(r.answered) || r.sent.Sub(p.answered) > window })
		if len(mayCount) < limit {
			t.Fatalf("refused with at most %d in the window", len(mayCount))
		}
	}
}

func parameters(t *testing.T, a answer, field string) (names []string, first map[string]int64) {
	list, err := httpsfv.UnmarshalList(a.header.Values(field))
	testenv.Must(t, err)
	first = make(map[string]int64)
	for _, member := range list {
		names = append(names, member.(httpsfv.Item).Value.(string))
	}
	for _, name := range list[0].(httpsfv.Item).Params.Names() {
		value, _ := list[0].(httpsfv.Item).Params.Get(name)
		first[name] = value.(int64)
	}
	return names, first
}

func (f fleet) headers(t *testing.T) {
	for i := range 5 { // a client that obeys the headers is never refused
		a := f.either(i).expect(t, get("/obey"), "201")
		policies, _ := parameters(t, a, "RateLimit-Policy")
		names, state := parameters(t, a, "RateLimit")
		equal(t, "a known policy", slices.Contains(policies, names[0]), true)
		if state["r"] < 2 && i < 4 {
			<-time.After(time.Duration(state["t"]) * time.Second)
		}
	}

	refused := f.a.expect(t, get("/legacy"), "201", "201", "429 limited")
	equal(t, "headers", fmt.Sprint(refused.header["Retry-After"], refused.header["Ratelimit"], refused.header["X-Ratelimit-Limit"], refused.header["X-Ratelimit-Remaining"]),
		`[60] ["legacy-1m";r=0;t=60] [2] [0]`)
	reset, _ := strconv.ParseInt(refused.header.Get("X-RateLimit-Reset"), 10, 64)
	equal(t, "X-RateLimit-Reset is a minute away", time.Until(time.Unix(reset, 0)).Round(10*time.Second), time.Minute)
	refused = f.a.expect(t, get("/quiet"), "201", "403 limited")
	equal(t, "quiet", refused.header.Get("RateLimit")+refused.problem().Detail, "Enough")

	f.a.expect(t, get("/jitter"), "201")
	var waits []int
	for range 20 {
		waits = append(waits, f.a.do(get("/jitter")).problem().RetryAfter)
	}
	if least, most := slices.Min(waits), slices.Max(waits); least < 98 || most > 150 || most-least < 10 {
		t.Errorf("Retry-After with jitter: %v", waits)
	}
}

func (f fleet) plans(t *testing.T) {
	plan := func(limit, cost string) request { return get("/plan", "X-Limit: "+limit, "X-Cost: "+cost) }
	f.a.expect(t, plan("5", "2"), "201", "201", "429 limited")
	f.b.expect(t, plan("5", "1"), "201", "429 limited")
	f.b.expect(t, plan("7", "2"), "201", "429 limited")
	for _, never := range []request{plan("100", "101"), plan("0", "0"), get("/closed")} {
		equal(t, "Retry-After", f.a.expect(t, never, "429 cost_over_limit").header.Get("Retry-After"), "")
	}
	for _, text := range []string{"", "-1", "1.5", "many", "99999999999999999999", "{env.HOME}"} {
		f.a.expect(t, plan(text, "1"), "500 amount_unusable")
		f.a.expect(t, plan("100", text), "500 amount_unusable")
	}
	contains(t, "the log", f.a.Log(), `"option":"limit","placeholders":["http.request.header.X-Limit"],"empty":true`)
}

func (f fleet) countOn(t *testing.T) {
	equal(t, "good logins at once", f.burst(100, get("/login")), "100×201")
	equal(t, "wrong logins at once", f.burst(50, get("/login", "X-Status: 401")), "5×401 45×429 banned")
	f.backend.ran(t, "/login", 105)
	f.a.expect(t, get("/errors"), "500", "500", "429 limited")

	// The status decides, even for a client that does not stay for it.
	for i, c := range [][2]string{{"200", `"used":0`}, {"401", `"used":1`}} {
		release := f.backend.hold(t, "/guess")
		_, hangUp := f.a.begin(get("/guess", "X-Status: "+c[0]))
		f.backend.awaitRuns(t, "/guess", i+1)
		hangUp()
		release()
		eventually(t, c[1], func() bool { return strings.Contains(f.a.admin("GET", "limits/guess?user=127.0.0.1").body, c[1]) })
	}
	disguised := request{"OPTIONS /guess", "", []string{"Origin: a", "Access-Control-Request-Method: GET", "Authorization: guess", "X-Status: 401"}}
	f.a.expect(t, disguised, "401", "429 limited")
}

func (f fleet) ban(t *testing.T) {
	equal(t, "Retry-After", f.a.expect(t, get("/ban"), "201", "429 banned").header.Get("Retry-After"), "3600")
	contains(t, "caddy clicks get", f.b.cli(t, "get", "-z", "ban", "127.0.0.1"), "banned", "1 used, 0 left")
	f.b.expect(t, get("/ban"), "429 banned")
	contains(t, "the reset", f.a.admin("DELETE", "limits/ban?user=127.0.0.1").body, `"banned":false`)
	<-time.After(time.Second) // the time that every node has
	f.b.expect(t, get("/ban"), "201", "429 banned")
	equal(t, "still banned", strings.Contains(f.b.cli(t, "reset", "-z", "ban", "127.0.0.1"), "banned"), false)
	f.b.expect(t, get("/ban"), "201")
}

func (f fleet) delay(t *testing.T) {
	var arrivals []time.Time
	var order []string
	var mu sync.Mutex
	f.backend.on("/delay", func(_ http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		arrivals, order = append(arrivals, time.Now()), append(order, r.URL.RawQuery)
	})
	began := time.Now()
	var results []func() answer
	for i := range 3 {
		result, _ := f.either(i).begin(get("/delay?" + strconv.Itoa(i)))
		results = append(results, result)
		eventually(t, "the request to be charged", func() bool {
			return f.backend.count("/delay")+int(f.held()) > i
		})
	}
	for _, result := range results {
		result().is(t, "200")
	}
	equal(t, "the order", fmt.Sprint(order), "[0 1 2]")
	equal(t, "the third waited two windows", arrivals[2].Sub(began) >= 600*time.Millisecond, true)

	f.a.expect(t, get("/leave"), "201")
	for range 2 { // the second gets the place that the first gives back
		_, hangUp := f.a.begin(post("/leave", "a body"))
		f.a.awaitMetric(t, "held_requests", 1)
		f.a.expect(t, get("/leave"), "429 limited")
		hangUp()
		eventually(t, "the refund", func() bool { return strings.Contains(f.a.admin("GET", "limits/leave?user=127.0.0.1").body, `"used":1`) })
	}
	f.backend.ran(t, "/leave", 1)
}

func (f fleet) dryRun(t *testing.T) {
	equal(t, "RateLimit", f.a.expect(t, get("/dry"), "201", "201", "201").header.Get("RateLimit"), "")
	equal(t, "the records", f.a.counts(t, "dry?user=127.0.0.1"), counts{1, 2})
	equal(t, "the metric", f.a.metric(`clicks_total{dry_run="true",result="banned",zone="dry"}`), 2)
	f.a.expect(t, get("/trial/x"), "201", "201")
	equal(t, "the records beside a live directive", f.a.counts(t, "default?user=trial"), counts{2, 0})
}

func (f fleet) editLimits(t *testing.T) {
	testenv.Must(t, f.a.Reload(site(strings.ReplaceAll(f.config, " 2 1m [ zone shared", " 3 1h [ zone shared"))))
	client.CloseIdleConnections()
	f.a.expect(t, get("/shared/a"), "201", "429 limited")
	equal(t, "the records", f.a.counts(t, "shared?user=127.0.0.1"), counts{3, 2})
}

func (f fleet) slots(t *testing.T) {
	f.backend.on("/slots/panic", func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write(make([]byte, 10_000))
		breakConnection(w, r)
	})
	for range 3 {
		equal(t, "cut short", f.a.do(get("/slots/panic")).err != nil, true)
	}
	f.backend.hold(t, "/slots/held")
	_, hangUp := f.a.begin(get("/slots/held"))
	f.a.begin(get("/slots/held"))
	f.backend.awaitRuns(t, "/slots/held", 2)
	f.b.expect(t, get("/slots/x"), "429 too_many_at_once")
	hangUp()
	f.b.await(t, get("/slots/x"), "201")
	if f.a == f.b {
		return
	}
	f.a.begin(get("/slots/held"))
	f.backend.awaitRuns(t, "/slots/held", 3)
	f.a.Kill()
	f.b.expect(t, get("/slots/x"), "429 too_many_at_once")
	f.b.await(t, get("/slots/x"), "201")
}
