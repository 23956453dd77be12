package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

func (n node) dial(t *testing.T) net.Conn {
	conn, err := net.Dial("tcp", n.Addr)
	testenv.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	testenv.Must(t, conn.SetDeadline(time.Now().Add(20*time.Minute)))
	return conn
}

func readStatus(reader *bufio.Reader) int {
	response, err := http.ReadResponse(reader, nil)
	if err != nil {
		return 0
	}
	_, _ = io.Copy(io.Discard, response.Body)
	_ = response.Body.Close()
	return response.StatusCode
}

// pipeline sends raw requests without waiting for answers, and counts the statuses.
func (n node) pipeline(t *testing.T, count int, request func(i int) string) map[int]int {
	conn, statuses := n.dial(t), map[int]int{}
	go func() {
		out := bufio.NewWriter(conn)
		for i := range count {
			_, _ = out.WriteString(request(i))
		}
		_ = out.Flush()
	}()
	for reader := bufio.NewReader(conn); count > 0; count-- {
		statuses[readStatus(reader)]++
	}
	return statuses
}

// staysUnder checks the most memory that the process has held.
func (n node) staysUnder(t *testing.T, mebibytes int) {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", n.PID()))
	if err != nil {
		t.Skip("the peak of memory is read from Linux's /proc")
	}
	peak, _ := strconv.Atoi(regexp.MustCompile(`VmHWM:\s+(\d+)`).FindStringSubmatch(string(status))[1])
	if t.Logf("peak memory: %d MiB", peak>>10); peak>>10 > mebibytes {
		t.Errorf("want at most %d MiB", mebibytes)
	}
}

func TestManyDistinctUsers(t *testing.T) {
	config, users, bound := "click_limit 10 1h [ user {query.u}; type local [ max_memory 4MiB ] ]", 200_000, 250
	if long { // with the default bounds
		config, users, bound = "click_limit 10 1h [ user {query.u} ]", 10_000_000, 1000
	}
	n := startRelease(t, config)
	statuses := n.pipeline(t, users, func(i int) string { return fmt.Sprintf("GET /?u=%d HTTP/1.1\r\nHost: a\r\n\r\n", i) })
	t.Logf("statuses: %v; counts dropped: %v", statuses, n.metric("records_dropped_total"))
	equal(t, "served or refused", statuses[200]+statuses[503] == users && statuses[200] > 20_000 && statuses[503] > 0, true)
	n.expect(t, get("/?u=0"), "200")
	n.expect(t, get("/?u=new"), "503 no_room")
	n.expect(t, get("/?u=new", from("192.0.2.1")), "200")
	n.staysUnder(t, bound)
}

func TestManyDistinctSubmissions(t *testing.T) {
	n := startRelease(t, "repeat_submit 1h [ type local [ max_memory 4MiB ] ]")
	statuses := n.pipeline(t, 50_000, func(i int) string {
		return fmt.Sprintf("POST /%d HTTP/1.1\r\nHost: shop.test\r\nUser-Agent: a\r\n\r\n", i)
	})
	equal(t, "served or refused", statuses[200]+statuses[503] == 50_000 && statuses[503] > 0, true)
	n.expect(t, post("/0", "", "User-Agent: a"), "409 duplicate")
	n.expect(t, post("/new", "", from("192.0.2.1")), "200")
}

func TestSlowUploads(t *testing.T) {
	n := startRelease(t, "repeat_submit", expandBlocks("request_guard [ max_temp_disk 256MiB ]"))
	var group sync.WaitGroup
	conns, most := make([]net.Conn, 1000), make([]byte, 900<<10)
	for i := range conns {
		conns[i] = n.dial(t)
		group.Go(func() {
			_, _ = fmt.Fprintf(conns[i], "POST /%d HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n", i, 1<<20)
			_, _ = conns[i].Write(most) // fails for those that are refused
		})
	}
	group.Wait()
	eventually(t, "the room to run out", func() bool { return n.metric(`submissions_total{result="no_room"}`) > 0 })
	equal(t, "within max_temp_disk", n.metric(`used_bytes{by="bodies_on_disk"}`) <= 256<<20, true)
	n.expect(t, post("/", strings.Repeat("x", 2<<20), from("192.0.2.1")), "200")
	for _, conn := range conns {
		_ = conn.Close()
	}
	n.awaitMetric(t, `used_bytes{by="bodies`, 0)
	n.staysUnder(t, 500)
}

func TestHostileRequests(t *testing.T) {
	n := node{testenv.StartCaddy(t, releaseBinary, strings.Replace(site("repeat_submit 1m\nclick_limit /key [ key {header.X-Key} ]\nclick_limit /user [ user {header.X-Key} ]"),
		"servers {", "servers {\nmax_header_size 1MiB", 1))}
	declared := n.dial(t)
	_, _ = fmt.Fprintf(declared, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n", int64(10e9))
	equal(t, "10 GB, declared", readStatus(bufio.NewReader(declared)), 413)
	chunked := n.dial(t)
	go func() {
		_, err := io.WriteString(chunked, "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n")
		for chunk, sent := "f4240\r\n"+strings.Repeat("x", 1e6)+"\r\n", 0; err == nil && sent < 10_000; sent++ {
			_, err = io.WriteString(chunked, chunk)
		}
	}()
	equal(t, "10 GB, chunked", readStatus(bufio.NewReader(chunked)), 413)

	var wide strings.Builder
	for i := range 1_000_000 {
		fmt.Fprintf(&wide, `"%d":0,`, i)
	}
	for _, r := range []request{
		post("/", strings.Repeat("[", 100_000)+strings.Repeat("]", 100_000), asJSON),
		post("/", strings.Repeat(`{"a":`, 100_000)+"1"+strings.Repeat("}", 100_000), asJSON),
		post("/", "{"+wide.String()+`"a":0}`, asJSON),
		post("/", strings.Repeat("a=1&", 1_000_000), asForm),
		post("/", strings.Repeat("--b\r\nContent-Disposition: form-data; name=a\r\n\r\n1\r\n", 1_000_000)+"--b--\r\n", "Content-Type: multipart/form-data; boundary=b"),
	} {
		n.expect(t, r, "200", "409 duplicate")
	}

	huge := strings.Repeat("k", 64<<10)
	n.expect(t, post("/", "x", key(huge)), "400 key_invalid")
	n.expect(t, get("/key", "X-Key: "+huge), "200")
	n.expect(t, get("/user", "X-Key: "+huge), "200")
	n.staysUnder(t, 250)
}

func TestReloadsLeakNothing(t *testing.T) {
	redis := testenv.StartRedis(t)
	dsn, db := testenv.StartPostgres(t).New(t)
	n := startRelease(t, "respond ok")
	reload := func(from, to int) {
		for i := from; i < to; i++ { // every other one makes new connections and buffers
			testenv.Must(t, n.Reload(site(fmt.Sprintf(`
				repeat_submit /redis [ type redis ]
				repeat_submit /sql [ type sql %s&application_name=%d [ timeout 10s ] ]
				repeat_submit /local
				click_limit /redis 1000 [ type redis ]
				click_limit /local 1000 [ zone z%d ]
			`, dsn, i/2, i/2%3), expandBlocks(fmt.Sprintf("request_guard [ redis %s [ timeout %dms ] ]", redis.Addr, 10_000+i/2)))))
			for _, path := range []string{"/redis", "/sql", "/local"} {
				n.await(t, post(path, "x", key(fmt.Sprint(path, i)), "Connection: close"), "200")
			}
		}
	}
	measure := func() (u resourceUse) {
		n.admin("GET", "/debug/pprof/heap?gc=1")
		testenv.Must(t, db.QueryRow("SELECT COUNT(*) FROM pg_stat_activity WHERE backend_type = 'client backend'").Scan(&u.connections))
		u.connections += float64(strings.Count(redis.Do("client", "list"), "\n"))
		u.goroutines, u.files, u.heapMiB = n.metric("go_goroutines"), n.metric("process_open_fds"), n.metric("go_memstats_heap_alloc_bytes")/(1<<20)
		return u
	}
	// An earlier config's connections stay open for a second, and its stores in memory until their timeouts are over.
	settles := func(before, slack resourceUse) {
		t.Helper()
		testenv.Eventually(t, time.Minute, func() error {
			after := measure()
			if after.exceeds(before, slack) {
				return fmt.Errorf("before %+v, after %+v", before, after)
			}
			t.Logf("before %+v, after %+v", before, after)
			return nil
		})
	}

	withoutDirectives := measure()
	reload(0, 4)
	n.admin("GET", "clicks/z1/top").is(t, "200") // opens the file of records, which else waits for the next second
	withDirectives := measure()
	reload(4, 1004)
	// Pools grow when calls happen to overlap.
	settles(withDirectives, resourceUse{goroutines: 10, files: 10, connections: 3, heapMiB: 4})
	n.awaitMetric(t, `used_bytes{by="unwritten_records"}`, 0)

	// Without a directive neither of these is left, so a single leaked file or connection shows.
	testenv.Must(t, n.Reload(site("respond ok")))
	withoutDirectives.heapMiB = withDirectives.heapMiB // the first directive made the local stores, which stay
	settles(withoutDirectives, resourceUse{goroutines: 2, heapMiB: 4})
}

// resourceUse is what a node holds, with its connections as Redis and PostgreSQL count them.
type resourceUse struct{ goroutines, files, connections, heapMiB float64 }

func (u resourceUse) exceeds(before, slack resourceUse) bool {
	return u.goroutines > before.goroutines+slack.goroutines ||
		u.files > before.files+slack.files ||
		u.connections > before.connections+slack.connections ||
		u.heapMiB > before.heapMiB+slack.heapMiB
}
