package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

type submission struct {
	ID, Method, Path, State string
	Started                 time.Time
}

type submissionList struct {
	Submissions []submission
	Incomplete  bool
}

// awaitStuck waits until the whole list of stuck requests has a length.
func (n node) awaitStuck(t *testing.T, want int) (list submissionList) {
	t.Helper()
	testenv.Eventually(t, 30*time.Second, func() error {
		list = decode[submissionList](t, n.admin("GET", "submissions?state=unknown"))
		if list.Incomplete || len(list.Submissions) != want {
			return fmt.Errorf("the list is %+v, want %d requests", list, want)
		}
		return nil
	})
	return list
}

func (n node) submissions(t *testing.T, args ...string) string {
	t.Helper()
	output, err := n.Command(append([]string{"submissions", "--address", n.Admin}, args...)...).CombinedOutput()
	if err != nil {
		t.Errorf("caddy submissions %v: %v\n%s", args, err, output)
	}
	return string(output)
}

func TestStuckWrites(t *testing.T) {
	t.Parallel()
	stores := map[string]func(*testing.T) string{
		"local": func(*testing.T) string { return "local" },
		"redis": func(t *testing.T) string { return "redis " + testenv.StartRedis(t).Addr + patient },
		"cluster": func(t *testing.T) string {
			return "redis " + testenv.StartCluster(t)[0].Addr + " [ cluster; timeout 10s ]"
		},
		"one slot": func(t *testing.T) string { return "redis " + testenv.StartOneSlotRedis(t).Addr + patient },
		"postgres": func(t *testing.T) string {
			dsn, _ := testenv.StartPostgres(t).New(t)
			return "sql " + dsn + patient
		},
		"mariadb": func(t *testing.T) string {
			dsn, _ := testenv.StartMariaDB(t).New(t)
			return "sql " + dsn + patient
		},
	}
	for name, startStore := range stores {
		t.Run(name, func(t *testing.T) {
			f := fleet{backend: startBackend(t)}
			f.config = "repeat_submit [ type " + startStore(t) + "; lease 1s ]" + f.backend.proxy()
			f.a = start(t, f.config)
			if f.b = f.a; name != "local" {
				f.b = start(t, f.config)
			}
			f.aBrokenConnectionIsResolved(t)
			f.aKilledNodesWritesAreResolved(t)
		})
	}
}

func (f fleet) aBrokenConnectionIsResolved(t *testing.T) {
	const secretKey, token = "invoice-77", "q7Zr2LmX0vB7nKd4HsW9"
	f.backend.on("/pay/"+token, breakConnection)
	order := post("/pay/"+token+"?card=4242", "x", key(secretKey), "Authorization: Bearer "+token)
	f.a.expect(t, request{line: "DELETE /like"}, "201") // which leaves the mark of an undo
	id := f.a.expect(t, order, "502").header.Get("Request-Guard-Id")

	listed := f.b.awaitStuck(t, 1).Submissions[0]
	equal(t, "the request", listed, submission{id, "POST", "/pay/*", "unknown", listed.Started})
	equal(t, "the start is recent", time.Since(listed.Started).Abs() < 5*time.Minute, true)
	contains(t, "the search", f.b.submissions(t, "find", secretKey, "--host", "shop.test"), id, "POST /pay/*")
	equal(t, "the admin API's log of the key", regexp.MustCompile(`admin\.api.*`+secretKey).FindString(f.b.Log()), "")

	equal(t, "the refusal's id", f.a.expect(t, order, "409 outcome_unknown").problem().ID, id)
	contains(t, "the answer", f.b.submissions(t, "done", id, "--json"), `"state":"done"`)
	f.a.expect(t, order, "409 not_replayable")
	f.backend.ran(t, "/pay/"+token, 1)
	f.a.awaitStuck(t, 0)
}

func (f fleet) aKilledNodesWritesAreResolved(t *testing.T) {
	const count = 6
	release := f.backend.hold(t, "/held")
	order := func(i int) request { return post("/held", "x", key(fmt.Sprint("held-", i))) }
	for i := range count {
		f.a.begin(order(i))
	}
	f.backend.awaitRuns(t, "/held", count)
	f.a.Kill()
	release()
	if f.a == f.b {
		f.a.Start()
	}

	stuck := f.b.awaitStuck(t, count).Submissions
	found := decode[submissionList](t, f.b.adminWith("GET", "submissions?host=shop.test", `{"key": "held-0"}`)).Submissions
	if len(found) != 1 || !slices.Contains(stuck, found[0]) || found[0].Path != "/held" {
		t.Fatalf("the key is found as %+v among %+v", found, stuck)
	}
	contains(t, "the list", f.b.submissions(t), found[0].ID, "POST /held")
	f.b.submissions(t, "release", found[0].ID)
	f.b.expect(t, order(0), "201", "201 replayed")
	f.b.expect(t, order(1), "409 outcome_unknown")
	f.b.awaitStuck(t, count-1)
	f.backend.ran(t, "/held", count+1)
}
