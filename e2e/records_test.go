package e2e

import (
	"database/sql"
	"encoding/csv"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unicode"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// recordStore is a place for records, and a way to take it away.
type recordStore struct {
	option string
	db     *sql.DB // nil for Redis
	// block keeps the store from taking writes, until its result is called.
	block func() (unblock func())
}

func eachRecordStore(t *testing.T, test func(*testing.T, recordStore)) {
	t.Run("redis", func(t *testing.T) {
		server := testenv.StartRedis(t)
		test(t, recordStore{option: "record redis " + server.Addr + patient, block: func() func() {
			server.Do("config", "set", "maxmemory", "1")
			return func() { server.Do("config", "set", "maxmemory", "0") }
		}})
	})
	testenv.EachDatabase(t, func(t *testing.T, server *testenv.Database) {
		dsn, db := server.New(t)
		test(t, recordStore{"record sql " + dsn, db, func() func() {
			if server.Process != nil {
				server.Stop()
				return server.Start
			}
			tx, err := db.Begin()
			testenv.Must(t, err)
			_, err = tx.Exec("DELETE FROM click_writers WHERE seq < 0") // takes the lock
			testenv.Must(t, err)
			return func() { testenv.Must(t, tx.Rollback()) }
		}})
	})
}

// seen is what clients saw, for each user.
type seen struct {
	mu    sync.Mutex
	users map[string]counts
}

func (s *seen) click(n node, user string) {
	// A connection of its own, since a reload may close an idle one just as it is used.
	a := n.do(get("/", "X-User: "+user, "Connection: close"))
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.users[user]
	switch a.status {
	case http.StatusOK:
		c.Clicks++
	case http.StatusTooManyRequests:
		c.Rejected++
	}
	s.users[user] = c
}

func (s *seen) matches(t *testing.T, n node) {
	t.Helper()
	for user, want := range s.users {
		equal(t, "the records of "+user, n.counts(t, "default?user="+user), want)
	}
}

func TestRecordsAreExact(t *testing.T) {
	eachRecordStore(t, func(t *testing.T, store recordStore) {
		config := "click_limit 20 200ms [ user {header.X-User}; " + store.option + " ]\nrespond ok"
		a, b, s := start(t, config), start(t, config), &seen{users: map[string]counts{}}
		s.click(b, "first")
		b.admin("GET", "clicks/default/top").is(t, "200") // the tables exist from here on

		var finished atomic.Bool
		go func() {
			defer finished.Store(true)
			for range 5 {
				<-time.After(300 * time.Millisecond)
				if err := a.Reload(site(config)); err != nil {
					t.Error(err)
				}
			}
		}()
		atOnce(6, func(i int) answer {
			for !finished.Load() {
				s.click([]node{a, b}[i%2], fmt.Sprint("user", i/2))
			}
			return answer{}
		})
		b.Stop()
		before := a.metric("clicks_total")
		s.click(a, "first")
		equal(t, "the metric after reloads", a.metric("clicks_total") == before+1 && before > 20, true)
		s.matches(t, a)
		a.Stop()
		a.Start()
		s.matches(t, a)
		equal(t, "some were rejected", s.users["user0"].Rejected > 0, true)

		unblock := store.block()
		for range 5 {
			s.click(a, "patient")
		}
		a.awaitMetric(t, `store_up{holds="records"`, 0)
		s.click(a, "patient")
		if output, err := a.Command("validate", "--config", a.ConfigFile()).CombinedOutput(); err != nil {
			t.Errorf("caddy validate: %v\n%s", err, output)
		}
		unblock()
		a.awaitLog(t, `"msg":"store is down"`)
		eventually(t, "the store", func() bool { return a.admin("GET", "clicks/default/top").status == http.StatusOK })
		equal(t, "answered meanwhile", s.users["patient"], counts{6, 0})

		s.click(a, "last")
		<-time.After(2 * time.Second) // the most that kill -9 may lose
		a.Kill()
		a.Start()
		s.matches(t, a)
		if store.db != nil {
			var rows counts
			const sums = "SELECT SUM(click_count), SUM(rejected_count) FROM clicks WHERE zone = 'default' AND user_id = 'user0'"
			testenv.Must(t, store.db.QueryRow(sums).Scan(&rows.Clicks, &rows.Rejected))
			equal(t, "the table", rows, s.users["user0"])
		}
	})
}

func TestTwoWaysToOneStoreCountOnce(t *testing.T) {
	t.Parallel()
	addr := testenv.StartRedis(t).Addr
	n := start(t, "click_limit /a* 5 1m [ type redis "+addr+patient+" ]\n"+
		"click_limit 5 1m [ type redis redis://"+addr+"/0 [ timeout 9s ] ]")
	contains(t, "charged once", n.do(get("/a")).header.Get("RateLimit"), "r=4")
	contains(t, "recorded once", n.admin("GET", "clicks/default/top").body, `"clicks":1`)
}

func TestWaitingCountsFollowACorrectedPassword(t *testing.T) {
	t.Parallel()
	addr := testenv.StartRedis(t, "user guard on >right ~* +@all").Addr
	config := func(password string) string {
		return "click_limit 9 1m [ user ann; type redis redis://guard:" + password + "@" + addr + patient + " ]"
	}
	n := start(t, config("wrong"))
	n.awaitMetric(t, `store_up{holds="budgets"`, 0) // before any request
	n.awaitLog(t, addr+": WRONGPASS")
	n.expect(t, get("/"), "200", "200")
	testenv.Must(t, n.Reload(site(config("right"))))
	equal(t, "the records", n.counts(t, "default?user=ann"), counts{2, 0})
	n.awaitMetric(t, "store_up", 2)
}

func TestAnEarlierConfigsStoreRaisesNoAlarmAndGetsItsCountsAtExit(t *testing.T) {
	t.Parallel()
	earlier, later := testenv.StartRedis(t), testenv.StartRedis(t)
	config := func(redis *testenv.Redis) string {
		return "click_limit 9 1m [ user ann; record redis " + redis.Addr + patient + " ]"
	}
	n := start(t, config(earlier))
	earlier.Do("config", "set", "maxmemory", "1")
	n.expect(t, get("/"), "200")
	testenv.Must(t, n.Reload(site(config(later))))
	n.awaitLog(t, "a store of an earlier config is down")
	equal(t, "the alarm", n.metric(`store_up{holds="records"`), 1)
	earlier.Do("config", "set", "maxmemory", "0")
	n.Stop()
	equal(t, "the records", start(t, config(earlier)).counts(t, "default?user=ann"), counts{1, 0})
}

func TestAFailedLoadDropsNoRecords(t *testing.T) {
	t.Parallel()
	dsn, db := testenv.StartSQLite(t).New(t)
	n, taken := start(t, "click_limit [ user {query.u}; record sql "+dsn+" ]"), startBackend(t)
	for range 6 { // Caddy starts its apps in any order
		failing := site("click_limit [ max_records 100; record sql " + dsn + " ]")
		failing = strings.Replace(failing, ":8080", ":"+testenv.Port(taken.addr), 1)
		contains(t, "the load", fmt.Sprint(n.Reload(failing)), "address already in use")
	}
	n.pipeline(t, 150, func(i int) string { return fmt.Sprintf("GET /?u=%d HTTP/1.1\r\nHost: a\r\n\r\n", i) })
	n.admin("GET", "clicks/default/top").is(t, "200")
	var rows int
	testenv.Must(t, db.QueryRow("SELECT COUNT(*) FROM clicks").Scan(&rows))
	equal(t, "rows", rows, 150)
}

var awkwardNames = []string{
	`"'; DROP TABLE clicks; --`, "<script>alert(1)</script>", "=cmd()", "line\nbreak", "nul\x00", "bad\xff", "张伟",
	strings.Repeat("x", 10_000), "\x1b[2Jclear", "Ann", "ann", "{env.HOME}",
}

func TestNamesStayText(t *testing.T) {
	eachRecordStore(t, func(t *testing.T, store recordStore) {
		n := start(t, "click_limit 1 1m [ user {query.u}; "+store.option+" ]")
		for _, name := range awkwardNames {
			n.expect(t, get("/?u="+url.QueryEscape(name)), "200", "429 limited")
		}
		table := n.cli(t, "top", "-n", "100")
		for _, name := range awkwardNames {
			equal(t, "the records", n.counts(t, "default?user="+url.QueryEscape(name)), counts{1, 1})
		}
		equal(t, "lines of the table", strings.Count(table, "\n"), 1+len(awkwardNames))
		contains(t, "the table", table, `"line\nbreak"`, "张伟", "name:nul%00", "{env.HOME}")
		for what, text := range map[string]string{"the table": table, "the log": n.Log()} {
			hasControl := strings.ContainsFunc(strings.ReplaceAll(text, "\n", ""), unicode.IsControl)
			equal(t, what+" has control characters", hasControl, false)
		}

		export := n.cli(t, "export")
		rows, err := csv.NewReader(strings.NewReader(export)).ReadAll()
		testenv.Must(t, err)
		equal(t, "rows of the export", len(rows) >= 1+len(awkwardNames), true) // a minute may have ended in between
		contains(t, "the export", export, "zone,user,clicks,rejected,minute\n", ",'=cmd(),", "\"line\nbreak\"")
		page := n.cli(t, "report", "-n", "100")
		equal(t, "the report has a script", strings.Contains(page, "<script"), false)
		contains(t, "the report", page, "&lt;script&gt;")
	})
}

func TestOperating(t *testing.T) {
	t.Parallel()
	n := start(t, `
		click_limit /a 3 1m [ zone web; user {header.X-User} ]
		click_limit /b 1 1m [ zone api; key {header.X-Key}; ban 1h ]
		click_limit /c [ zone quiet; record off ]
		click_limit /d 1000 [ zone small; user {query.u}; max_records 100 ]
		repeat_submit
	`, "debug")
	n.expect(t, get("/a", "X-User: ann"), "200", "200", "200", "429 limited")
	n.expect(t, get("/a", "X-User: bob"), "200")
	n.expect(t, get("/b", "X-Key: k"), "200", "429 banned")
	n.expect(t, post("/", "x"), "200", "409 duplicate")

	body := func(method, path string) string { return strings.TrimSpace(n.admin(method, path).body) }
	equal(t, "total", body("GET", "clicks/web?user=ann"), `{"zone":"web","user":"ann","clicks":3,"rejected":1}`)
	equal(t, "top", body("GET", "clicks/web/top?n=1"), `{"users":[{"user":"ann","clicks":3,"rejected":1}]}`)
	equal(t, "an empty top", body("GET", "clicks/small/top"), `{"users":[]}`)
	equal(t, "by key", decode[counts](t, n.adminWith("GET", "clicks/api", `{"key": "k"}`)), counts{1, 1})
	contains(t, "zones", body("GET", "zones"),
		`{"zone":"web","recorded":true,"budgets":[{"type":"local","limits":[{"n":3,"window":"1m"}]}]}`)
	contains(t, "limits", body("GET", "limits/web?user=bob"), `"limit":3,"window":"1m","used":1,"remaining":2`)
	for query, want := range map[string]counts{
		"": {4, 1}, "user=bob&from=5m&step=1m": {1, 0}, "from=2020-01-01&to=2020-01-02T00:00:00Z": {},
	} {
		var sum counts
		for _, point := range decode[struct{ Points []counts }](t, n.admin("GET", "clicks/web/history?"+query)).Points {
			sum.Clicks, sum.Rejected = sum.Clicks+point.Clicks, sum.Rejected+point.Rejected
		}
		equal(t, "history?"+query, sum, want)
	}
	for path, want := range map[string]string{
		"clicks/none?user=a": "404 the zones are", "clicks/quiet?user=a": "404 record off",
		"clicks/web": "400 name one user", "clicks/web?usr=a": "400 unknown parameter",
		"clicks/web/top?n=0": "400 n must be", "clicks/web/history?step=10s": "400 whole minutes",
		"clicks/web/history?from=tuesday":   "400 from must be",
		"clicks/web/history?from=0&step=1m": "400 at most",
		"submissions/abc":                   "400 64 hex digits", "nothing": "404 no such path",
	} {
		status, text, _ := strings.Cut(want, " ")
		contains(t, path, n.admin("GET", path).is(t, status).body, text)
	}
	n.admin("POST", "zones").is(t, "405")

	equal(t, "caddy clicks top", n.cli(t, "top", "-z", "web"),
		"CLICKS  REJECTED  USER\n3       1         ann\n1       0         bob\n")
	contains(t, "--json", n.cli(t, "get", "-z", "web", "ann", "--json"), `"user":"ann"`, `"clicks":3,"rejected":1`)
	equal(t, "--totals", n.cli(t, "export", "-z", "web", "--totals"),
		"zone,user,clicks,rejected\nweb,ann,3,1\nweb,bob,1,0\n")
	contains(t, "reset", n.cli(t, "reset", "-z", "web", "ann"), "clicks    3", "3 left")
	contains(t, "reset --erase", n.cli(t, "reset", "-z", "web", "ann", "--erase"), "clicks    0")
	contains(t, "zones", n.cli(t, "zones"), "web    local  3 per 1m")
	for args, want := range map[string]string{
		"top": "--zone: api, quiet, small or web", "top -z x": "no zone", "get": "get <user>",
		"reset -z api k": "add --key", "get -z web --key k": "uses no key",
	} {
		command := append([]string{"clicks", "--address", n.Admin}, strings.Fields(args)...)
		output, err := n.Command(command...).CombinedOutput()
		contains(t, args, fmt.Sprint(err, string(output)), "exit status 1", want)
	}

	for i := range 110 {
		n.do(get(fmt.Sprint("/d?u=", i)))
	}
	eventually(t, "the overflow user to hold what the metrics count", func() bool {
		top := decode[struct{ Users []counts }](t, n.admin("GET", "clicks/small/top?n=200")).Users
		moved := int(n.metric("records_overflow_total") + n.metric("records_folded_users_total"))
		return moved >= 10 && top[0].Clicks == moved && len(top)-1+moved == 110
	})
	contains(t, "a full zone", body("GET", "clicks/small/top?n=1"), `"(overflow)"`)
	contains(t, "the log", n.Log(), "max_records",
		`"name":"request_guard_duplicate"`, `"name":"request_guard_limit"`, `"name":"request_guard_ban"`)
	atOnce(200, func(int) answer { return n.do(get("/b", "X-Key: k")) })
	equal(t, "the log is sampled", strings.Count(n.Log(), `"msg":"request refused"`) < 60, true)
	info, err := os.Stat(n.Home + "/caddy/request_guard/clicks.db")
	testenv.Must(t, err)
	equal(t, "the file's mode", info.Mode().Perm(), 0o600)
}

func TestANodeFrozenWithTheZonesLockStopsNoOnesRecords(t *testing.T) {
	const lockZone = "SELECT zone FROM click_zones FOR UPDATE"
	testenv.EachServer(t, func(t *testing.T, server *testenv.Database) {
		dsn, db := server.New(t)
		config := "click_limit 1000 [ user {query.u}; record sql " + dsn + " ]"
		frozen, other := start(t, config), start(t, config)
		defer frozen.Thaw()
		stored := func(user string) (clicks int) {
			// Until the user has a row, this fails and leaves zero.
			_ = db.QueryRow("SELECT click_count FROM click_totals WHERE user_id = '" + user + "'").Scan(&clicks)
			return clicks
		}
		other.expect(t, get("/?u=bob"), "200")
		eventually(t, "the first write", func() bool { return stored("bob") == 1 })

		// The node is frozen while it waits for the lock, and is then given the lock.
		sent := 0
		eventually(t, "the frozen node to hold the lock", func() bool {
			frozen.Thaw()
			tx, err := db.Begin()
			testenv.Must(t, err)
			_, err = tx.Exec(lockZone)
			testenv.Must(t, err)
			frozen.expect(t, get("/?u=ann"), "200")
			sent++
			<-time.After(1300 * time.Millisecond) // a node writes each second
			frozen.Freeze()
			testenv.Must(t, tx.Rollback())
			<-time.After(100 * time.Millisecond)
			_, err = db.Exec(lockZone + " NOWAIT")
			return err != nil
		})
		other.expect(t, get("/?u=bob"), "200")
		eventually(t, "the other node's click", func() bool { return stored("bob") == 2 })
		frozen.Thaw()
		eventually(t, "the frozen node's clicks", func() bool { return stored("ann") == sent })
		frozen.Stop()
		equal(t, "the frozen node's clicks at its end", stored("ann"), sent)
	})
}
