package e2e

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

func usingRedis(settings string) string {
	return expandBlocks("request_guard [ redis " + settings + " ]")
}

// answerRandomly makes a path answer with bytes that cannot be compressed.
func answerRandomly(b *backend, path string, bytes int) {
	b.on(path, func(w http.ResponseWriter, _ *http.Request) {
		body := make([]byte, bytes)
		_, _ = rand.Read(body)
		_, _ = w.Write(body)
	})
}

// by32 sends count requests, 32 at a time.
func by32(count int, send func(i int) answer) []answer {
	answers := make([]answer, count)
	atOnce(32, func(worker int) answer {
		for i := worker; i < count; i += 32 {
			answers[i] = send(i)
		}
		return answer{}
	})
	return answers
}

func TestSeveralServersBehindOneEndpoint(t *testing.T) {
	for name, startEndpoint := range testenv.Endpoints {
		t.Run(name, func(t *testing.T) {
			addr, servers := startEndpoint(t)
			b := startBackend(t)
			n := startRelease(t, `
				repeat_submit /pay [ type redis ]
				click_limit /click 100 1h [ type redis; user {query.u}; on_error reject; count_on 2xx ]
			`+b.proxy(), usingRedis(addr+patient))

			pay := func(i int) answer { return n.do(post("/pay", "x", key(fmt.Sprint(i)))) }
			equal(t, "first tries", tally(by32(300, pay)), "300×201")
			equal(t, "retries", tally(by32(300, pay)), "300×201 replayed")
			clicks := by32(600, func(i int) answer { return n.do(get(fmt.Sprint("/click?u=", i%4))) })
			equal(t, "clicks", tally(clicks), "400×201 200×429 limited")

			equal(t, "counts", n.counts(t, "default?user=0"), counts{100, 50})
			top := n.cli(t, "top")
			equal(t, "users with 100 clicks and 50 rejections in "+top, strings.Count(top, "100     50"), 4)
			for _, server := range servers {
				contains(t, "the keys of each server", server.Do("keys", "*"), ":claim1:")
			}
		})
	}
}

func TestAGreedyClientLeavesRedisToOthers(t *testing.T) {
	redis, b := testenv.StartRedis(t, "maxmemory 100mb"), startBackend(t)
	answerRandomly(b, "/export", 1_000_000)
	n := startRelease(t, "repeat_submit [ type redis ]"+b.proxy(), usingRedis(redis.Addr+patient))
	order := func(i int) request { return post("/order", "x", key(fmt.Sprint(i)), from("192.0.2.1")) }
	export := func(i int) request { return post("/export", "x", key(fmt.Sprint(i)), from("198.51.100.1")) }
	for i := range 200 {
		n.expect(t, export(i), "200")
		n.expect(t, order(i), "201")
	}

	for i := range 200 {
		n.expect(t, order(i), "201 replayed")
	}
	n.expect(t, export(0), "409 not_replayable")
	n.expect(t, export(199), "200 replayed")
	eventually(t, "a fifth of Redis to be free", func() bool { return redis.Info("used_memory") < 80<<20 })
	equal(t, "Redis was full", strings.Contains(redis.Do("info", "errorstats"), "OOM"), false)
	eventually(t, "dropped responses in the metric", func() bool { return n.metric("responses_dropped_total") > 100 })
	n.awaitLog(t, "responses were dropped")
}

func TestRedisFillsWhileResponsesAreStored(t *testing.T) {
	redis, b := testenv.StartRedis(t, "maxmemory 32mb"), startBackend(t)
	answerRandomly(b, "/", 1_000_000)
	n := startRelease(t, "repeat_submit [ type redis ]"+b.proxy(), usingRedis(redis.Addr+patient))
	finished := post("/finished", "x", key("finished"))
	n.expect(t, finished, "201")
	release := b.hold(t, "/")
	var results []func() answer
	for i := range 10 {
		result, _ := n.begin(post("/", "x", key(fmt.Sprint(i))))
		results = append(results, result)
	}
	b.awaitRuns(t, "/", 10)
	redis.Fill(32<<20, 0)
	redis.Do("config", "set", "maxmemory", "24mb")
	before := redis.Info("total_net_input_bytes")
	release()

	for i, result := range results {
		equal(t, "the first answer's error", result().err, nil)
		n.await(t, post("/", "x", key(fmt.Sprint(i))), "409 not_replayable")
	}
	n.expect(t, finished, "201 replayed")
	n.expect(t, post("/new", "x", key("new")), "503 no_room")
	n.awaitLog(t, "Redis has reached its maxmemory")
	n.awaitLog(t, "the store is nearly full")
	equal(t, "each response was sent at most once", redis.Info("total_net_input_bytes")-before < 11_000_000, true)
}

func TestKeysOutlastEvictionAndThenGoAway(t *testing.T) {
	redis, b := testenv.StartRedis(t, "maxmemory 8mb", "maxmemory-policy volatile-lru"), startBackend(t)
	n := startRelease(t, `
		repeat_submit /long [ type redis ]
		repeat_submit /short [ type redis; lease 1s; key_ttl 1s ]
	`+b.proxy(), usingRedis(redis.Addr+patient))
	send := func(path string) string {
		return tally(by32(100, func(i int) answer { return n.do(post(path, "x", key(fmt.Sprint(path, i)))) }))
	}
	equal(t, "first tries", send("/long"), "100×201")
	claims := func() int { return strings.Count(redis.Do("keys", "*"), ":claim1:") }
	longLived := claims()
	equal(t, "short-lived keys", send("/short"), "100×201")
	redis.Fill(64<<20, time.Hour)
	equal(t, "retries", send("/long"), "100×201 replayed")

	n.Stop()
	n.Start() // with no requests, it deletes what is due
	eventually(t, "the short-lived keys to go", func() bool { return claims() <= longLived })
	equal(t, "retries", send("/long"), "100×201 replayed")
}

func TestALostReplicaDoesNotSlowClicks(t *testing.T) {
	_, primary, replica := testenv.StartSentinel(t)
	n := startRelease(t, `
		repeat_submit /pay [ type redis ]
		click_limit /click 1000 1h [ type redis; on_error reject ]
	`, usingRedis(primary.Addr+" [ timeout 1m ]"))
	n.expect(t, post("/pay", "x", key("first")), "200")
	replica.Kill()
	var payments []func() answer
	for i := range 8 {
		result, _ := n.begin(post("/pay", "x", key(fmt.Sprint(i))))
		payments = append(payments, result)
		primary.Await(fmt.Sprint("blocked_clients:", i+1), "info", "clients") // nor do they wait for each other
	}
	equal(t, "clicks", tally(by32(100, func(int) answer { return n.do(get("/click")) })), "100×200")

	// Had the clicks waited for the payments, those would have run out of time by now.
	replica.Start()
	for _, result := range payments {
		result().is(t, "200")
	}
}

func TestClickRecordsLeaveASmallRedisToOthers(t *testing.T) {
	redis := testenv.StartRedis(t, "maxmemory 8mb")
	n := startRelease(t, "click_limit 9 1m [ user {query.u}; record redis ]", usingRedis(redis.Addr+patient))
	const rounds, visitors = 6, 8000 // who would need about 15 MB
	for round := range rounds {
		n.pipeline(t, visitors, func(i int) string {
			return fmt.Sprintf("GET /?u=%d-%d HTTP/1.1\r\nHost: a\r\n\r\n", round, i)
		})
		eventually(t, "exact totals in three quarters of Redis", func() bool {
			clicks := n.sumOfHistory(t, "default", "").Clicks
			return clicks == (round+1)*visitors && redis.Info("used_memory") < 6<<20
		})
	}
	equal(t, "Redis was full", strings.Contains(redis.Do("info", "errorstats"), "OOM"), false)
}

func TestTheSizeOfAKeyInRedis(t *testing.T) {
	redis, b := testenv.StartRedis(t, "maxmemory-policy volatile-lru", "latency-tracking no"), startBackend(t)
	b.on("/", serveSampleOrder)
	n := startRelease(t, "repeat_submit [ type redis ]"+b.proxy(), usingRedis(redis.Addr+patient))
	token := "Authorization: Bearer " + rand.Text()
	order := func(int) answer { return n.do(post("/", "x", token, key(testenv.Randomized("UUID")))) }
	const count = 4000
	before := redis.Info("used_memory")
	equal(t, "answers", tally(by32(count, order)), fmt.Sprint(count, "×201"))
	n.Stop() // which sends the last notes, and closes the connections with their buffers
	redis.Await("connected_clients:1\r", "info", "clients")
	size := (redis.Info("used_memory") - before) / count
	t.Logf("a key with a JSON response of 2 kB takes %d bytes", size)
	if size > 1200 || size < 500 {
		t.Errorf("a key takes %d bytes, want at most 1200", size)
	}
}
