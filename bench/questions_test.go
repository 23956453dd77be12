package bench

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/admin"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/redisconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/redisrecords"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// BenchmarkQuestions asks a running Caddy's admin API about a zone of a million users, or as many as USERS
// says. Each has ten rows, at random minutes of the last 30 hours, with 1 to 100 clicks on one of 1,000 targets.
func BenchmarkQuestions(b *testing.B) {
	users, err := strconv.Atoi(cmp.Or(os.Getenv("USERS"), "1000000"))
	testenv.Must(b, err)
	b.Run("redis", func(b *testing.B) {
		addr := testenv.StartRedis(b).Addr
		store := redisrecords.New(testenv.Connect(b, redisconn.Config{URL: addr, Timeout: time.Hour}), "bench", "default")
		ask(b, "redis "+addr+" {\nprefix bench\n}", users, fillWithTargets(b, store, users))
	})
	for _, database := range testenv.Databases {
		b.Run(database.Name, func(b *testing.B) {
			dsn, _ := database.Start(b).New(b)
			ask(b, "sql "+dsn, users, fillWithTargets(b, sqlRecords(b, dsn), users))
		})
	}
}

// fillWithTargets returns the sum of what it wrote.
func fillWithTargets(b *testing.B, store records.Store, users int) (sum records.Counts) {
	const usersAtOnce = 2000
	random, now := rand.New(rand.NewPCG(1, 2)), records.MinuteOf(time.Now())
	for first := 0; first < users; first += usersAtOnce {
		var rows []records.Row
		for user := first; user < first+usersAtOnce; user++ {
			for span := range records.Minute(10) { // one row in each three hours, so that no two are the same
				r := records.Row{User: fmt.Sprintf("user-%07d", user)}
				r.Minute = now - span*180 - records.Minute(random.IntN(180))
				r.Target = fmt.Sprint("/button/", random.IntN(1000))
				r.Counts = records.Counts{Clicks: 1 + random.Int64N(100), Rejected: random.Int64N(50) / 49}
				sum.Add(r.Counts)
				rows = append(rows, r)
			}
		}
		write(b, store, records.Batch{Writer: "fill", Seq: int64(first + 1), Rows: rows})
	}
	slide(b, store)
	b.Log("filled")
	return sum
}

// slide brings the recent ranking up to the present, as a Caddy does that has been running.
func slide(b *testing.B, store records.Store) {
	for isBehind := true; isBehind; {
		from := records.RecentFrom()
		for _, shard := range store.Shards() {
			for more, err := true, error(nil); more; testenv.Must(b, err) {
				more, err = shard.Slide(ctx, from)
			}
		}
		isBehind = from != records.RecentFrom()
	}
}

func ask(b *testing.B, record string, users int, sum records.Counts) {
	caddy := startCaddy(b, caddyBinary(b, "CADDY"), "click_limit {\nmax_records 1000000000\nrecord "+record+"\n}")
	call := func(b *testing.B, method, path string) []byte {
		path = strings.Replace(path, "USER", fmt.Sprintf("user-%07d", rand.IntN(users)), 1)
		request, err := http.NewRequest(method, "http://"+caddy.Admin+admin.Prefix+"clicks/default"+path, nil)
		testenv.Must(b, err)
		response, err := http.DefaultClient.Do(request)
		testenv.Must(b, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		isEmpty := strings.Contains(string(body), "[]")
		if err != nil || response.StatusCode != http.StatusOK || isEmpty {
			b.Fatalf("%s: %v %.300s", path, err, body)
		}
		return body
	}
	var list admin.TargetList
	testenv.Must(b, json.Unmarshal(call(b, "GET", "/targets"), &list))
	for _, target := range list.Targets {
		sum.Add(target.Negated())
	}
	if len(list.Targets) != 1000 || sum != (records.Counts{}) {
		b.Fatalf("%d targets, which miss the zone's total by %v", len(list.Targets), sum)
	}
	for _, q := range [][3]string{
		{"targets-of-user", "GET", "/targets?user=USER"},
		{"top-24h", "GET", "/top?from=24h"},
		{"top-24h-rejected", "GET", "/top?from=24h&by=rejected"},
		{"top", "GET", "/top"},
		{"targets", "GET", "/targets"},
		{"history-of-target", "GET", "/history?target=/button/7"},
		{"top-of-target", "GET", "/top?target=/button/7"},
		{"top-rejected", "GET", "/top?by=rejected"},
		{"top-1h", "GET", "/top?from=1h"},
		{"targets-24h", "GET", "/targets?from=24h"},
		{"peaks-24h", "GET", "/peaks"},
		{"erase", "DELETE", "?user=USER"},
	} {
		b.Run(q[0], func(b *testing.B) {
			for b.Loop() {
				call(b, q[1], q[2])
			}
		})
	}
}
