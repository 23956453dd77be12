package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// targets gives an answer of clicks/{zone}/targets as "/a 2/1, /b 1/0".
func (n node) targets(t *testing.T, zoneAndQuery string) string {
	t.Helper()
	zone, query, _ := strings.Cut(zoneAndQuery, "?")
	type list struct {
		Targets []struct {
			Target string
			counts
		}
	}
	var parts []string
	for _, each := range decode[list](t, n.admin("GET", "clicks/"+zone+"/targets?"+query)).Targets {
		parts = append(parts, fmt.Sprintf("%s %d/%d", each.Target, each.Clicks, each.Rejected))
	}
	return strings.Join(parts, ", ")
}

func TestTargetsOnEveryStore(t *testing.T) {
	t.Parallel()
	eachRecordStore(t, func(t *testing.T, store recordStore) {
		config := func(target string) string {
			record := strings.Replace(store.option, "record", "record @people", 1)
			return "@people not header User-Agent *bot*\nrewrite * /index.php\n" +
				"click_limit 7 1h [ user {header.X-User}; " + record + target + " ]\nrespond ok"
		}
		a := start(t, config(""))
		a.expect(t, get("/before", "X-User: ann"), "200")
		testenv.Must(t, a.Reload(site(config("; target {path}"))))
		b := start(t, config("; target {path}"))

		a.expect(t, get("/buy?card=4242", "X-User: ann"), "200", "200")
		a.expect(t, get("/buy", "X-User: ann", "Sec-Purpose: prefetch"), "200")
		a.expect(t, get("/film", "X-User: ann", "Range: bytes=0-"), "200")
		a.expect(t, get("/film", "X-User: ann", "Range: bytes=900-"), "200")
		a.expect(t, get("/buy", "X-User: ann", "User-Agent: somebot"), "200", "429 limited")
		a.expect(t, get("/%3Cb%3E", "X-User: ann"), "429 limited")
		b.expect(t, get("/buy", "X-User: bob"), "200")

		const all = "/buy 3/0, (other) 1/0, /film 1/0, /<b> 0/1"
		eventually(t, "the other node's clicks", func() bool { return b.targets(t, "default") == all })
		equal(t, "lately", b.targets(t, "default?from=1h"), all)
		equal(t, "a user's", b.targets(t, "default?user=ann"), "/buy 2/0, (other) 1/0, /film 1/0, /<b> 0/1")
		equal(t, "the user's total", b.counts(t, "default?user=ann"), counts{4, 1})
		equal(t, "top", b.cli(t, "top", "--target", "/buy", "--from", "24h"),
			"CLICKS  REJECTED  USER\n2       0         ann\n1       0         bob\n")
		contains(t, "the report", b.cli(t, "report"), "<bdi>/&lt;b&gt;</bdi>")

		contains(t, "the erase", b.cli(t, "reset", "--erase", "ann"), "4 passed and 1 rejected")
		equal(t, "what is left", a.targets(t, "default"), "/buy 1/0")
	})
}

func TestNoSecretOfAPathIsRecordedOrLogged(t *testing.T) {
	t.Parallel()
	const key, token = "acme-live-key", "q7Zr2LmX0vB7nKd4HsW9"
	n := start(t, "click_limit [ key header X-Key; target {path} ]\nrepeat_submit", "debug")
	n.expect(t, post("/v1/"+key+"/orders", "x", "X-Key: "+key), "200")
	n.expect(t, post("/reset/"+token, "x"), "200", "409 duplicate")
	equal(t, "the targets", n.targets(t, "default"), "/reset/* 2/0, /v1/*/orders 1/0")
	contains(t, "the log", n.Log(), `"path":"/reset/*"`)
	equal(t, "the token in the log", strings.Contains(n.Log(), token), false)
}

// filesWith returns the names of the plugin's files that hold a text.
func (n node) filesWith(t *testing.T, text string) string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(n.Home, "caddy", "request_guard", "*"))
	testenv.Must(t, err)
	var names []string
	for _, path := range paths {
		data, _ := os.ReadFile(path) // a file that has just gone holds nothing
		if strings.Contains(string(data), text) {
			names = append(names, filepath.Base(path))
		}
	}
	return strings.Join(names, " ")
}

func TestAnErasedNameLeavesEveryZoneAndFile(t *testing.T) {
	t.Parallel()
	const name = "ann.k@shop.test"
	const zones = `
		click_limit /a* 1 1h [ zone web; user {query.u}; target {path}; ban 1h ]
		click_limit /b 9 1h [ zone api; user {query.u} ]
		click_limit /c 9 1h [ zone quiet; user {query.u}; record off ]
	`
	n := start(t, zones+"click_limit /old [ zone old; user {query.u} ]")
	n.expect(t, get("/old?u="+name), "200")
	n.expect(t, get("/a/"+name+"?u="+name), "200", "429 banned")
	for round := range 3 { // which splits pages, and passes through the journal
		n.pipeline(t, 1500, func(i int) string {
			return fmt.Sprintf("GET /b?u=ann.%c%d HTTP/1.1\r\nHost: a\r\n\r\n", 'j'+i%3, i+round*1500)
		})
		n.expect(t, get("/b?u="+name), "200")
	}
	n.cli(t, "override", "-z", "api", name, "--limit", "99/1h")
	n.cli(t, "ban", "-z", "old", name, "--for", "1h")
	n.admin("GET", "clicks/old/top").is(t, "200")
	testenv.Must(t, n.Reload(site(zones)))
	contains(t, "get", n.cli(t, "get", name), "web", "api", "quiet", "banned", "override")
	contains(t, "the files before", n.filesWith(t, name), "clicks.db", "rules.db")
	logged := len(n.Log())

	erased := strings.Join(strings.Fields(n.cli(t, "reset", "--erase", name)), " ")
	contains(t, "what was erased", erased,
		"zone api user "+name+" erased the records of 3 passed and 0 rejected requests, the budget, an override",
		"zone quiet user "+name+" erased nothing",
		"zone web user "+name+" erased the records of 1 passed and 1 rejected requests, the budget, a ban",
		"zone old user "+name+" erased the records of 1 passed")
	equal(t, "the files after", n.filesWith(t, name), "")
	equal(t, "the erase is logged with the name", strings.Contains(n.Log()[logged:], "ann.k"), false)
	equal(t, "the others", n.targets(t, "api"), "(other) 4500/0")
	n.expect(t, get("/b?u=bob"), "200")
	equal(t, "a later click", n.counts(t, "api?user=bob"), counts{1, 0})
}

func TestAnEraseGoesOnPastAStoreThatIsDown(t *testing.T) {
	t.Parallel()
	const name = "ann.k@shop.test"
	n := start(t, "click_limit [ zone web; user {query.u} ]")
	n.expect(t, get("/?u="+name), "200")
	n.admin("GET", "clicks/web/top").is(t, "200")
	testenv.Must(t, n.Reload(site("click_limit [ zone web; record off ]\n"+
		"click_limit [ zone api; type redis "+testenv.FreeAddr(t)+" ]")))
	contains(t, "the files before", n.filesWith(t, name), "clicks.db")
	contains(t, "the error", n.adminWith("DELETE", "users", `{"user": "`+name+`"}`).is(t, "503").body, "all but", "zone api:")
	equal(t, "the files after", n.filesWith(t, name), "")
}

func TestAnonymize(t *testing.T) {
	t.Parallel()
	const address = "198.51.100.77"
	n := start(t, "click_limit 1 1h [ anonymize; ban 1h ]", "debug")
	n.expect(t, get("/", from(address)), "200", "429 banned")
	n.Stop()
	n.Start()
	n.expect(t, get("/", from(address)), "429 banned")
	contains(t, "a look-up", n.cli(t, "get", address), "anon~", "clicks    1", "rejected  2", "banned")
	contains(t, "the bans", n.cli(t, "bans"), "anon~")
	n.cli(t, "unban", address)
	n.expect(t, get("/", from(address)), "200")
	contains(t, "the records", n.cli(t, "top"), "anon~")
	equal(t, "the address in the files", n.filesWith(t, address), "")
	equal(t, "the address in the log", strings.Contains(n.Log(), address), false)

	other := start(t, "click_limit 1 1h [ anonymize; ban 1h ]")
	user := func(n node) string {
		return decode[struct{ User string }](t, n.admin("GET", "limits/default?user="+address)).User
	}
	equal(t, "another installation has the same digest", user(other) == user(n), false)

	shared := "click_limit 1 1h [ anonymize 0123456789abcdef; type redis " + testenv.StartRedis(t).Addr + patient + " ]"
	start(t, shared).expect(t, get("/", from(address)), "200")
	start(t, shared).expect(t, get("/", from(address)), "429 limited")
}

func TestDuplicatesAreCounted(t *testing.T) {
	onEachStore(t, []string{"repeat_submit /pay/* [ key header Idempotency-Key", "repeat_submit /try [ dry_run"}, "",
		func(t *testing.T, f fleet) {
			keyed := post("/pay/order-17?card=4242", "x", "Idempotency-Key: order-17")
			f.a.expect(t, keyed, "201", "201 replayed", "201 replayed")
			f.a.expect(t, post("/try", "x"), "201", "201")
			const want = `"results":[{"result":"replayed","caught":2,"dry_run":0},{"result":"duplicate","caught":0,"dry_run":1}],` +
				`"paths":[{"path":"/pay/*","caught":2,"dry_run":0},{"path":"/try","caught":0,"dry_run":1}]`
			contains(t, "at once", f.a.admin("GET", "duplicates").body, want)
			f.a.Stop()
			f.a.Start()
			contains(t, "after a restart, and on any node", f.b.admin("GET", "duplicates?from=1h").body, want)
			contains(t, "the command", f.b.cli(t, "duplicates"), "2       0        replayed")
			contains(t, "the report", f.b.cli(t, "report"), "Duplicates caught <b>2</b>", "dry run <b>1</b>")
		})
}
