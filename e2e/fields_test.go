package e2e

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// onEachStore runs a test on one node with local stores, and on two that share a Redis.
// Each of the guards lacks the closing bracket of its block.
func onEachStore(t *testing.T, guards []string, more string, test func(*testing.T, fleet)) {
	t.Parallel()
	for _, store := range []string{"local", "redis"} {
		t.Run(store, func(t *testing.T) {
			f := fleet{backend: startBackend(t)}
			if store == "redis" {
				store += " " + testenv.StartRedis(t).Addr + patient
			}
			for _, guard := range guards {
				f.config += guard + "; type " + store + " ]\n"
			}
			f.config += more + f.backend.proxy()
			f.a = start(t, f.config)
			f.b = f.a
			if store != "local" {
				f.b = start(t, f.config)
			}
			test(t, f)
		})
	}
}

func echoBody(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	_, _ = w.Write(body)
}

func TestFields(t *testing.T) {
	onEachStore(t, []string{
		"click_limit /login 3 1h [ key json email; max_body 1KiB",
		"click_limit /both 9 1h [ key form email; max_body 4MiB; delay 1s",
		"click_limit /both 9 1h [ user form team; max_body 4MiB",
		"repeat_submit /both [ user form team",
		"click_limit /header 1 1h [ key header X-Key",
		"click_limit /cookie 1 1h [ user cookie device",
		"click_limit /query 1 1h [ zone query; user query name",
		"repeat_submit /pay [ key cookie checkout; user header X-Payer",
	}, "", func(t *testing.T, f fleet) {
		f.backend.on("/login", echoBody)
		for i, login := range []request{
			post("/login", `{"email": "ann@shop.test", "password": "1"}`, asJSON, from("192.0.2.1")),
			post("/login", `{"email":"decoy","email":" ANN\u0040shop.test"}`, asJSON, from("192.0.2.2")),
			post("/login", "email=Ann%40shop.test", asForm, from("192.0.2.3")),
		} {
			equal(t, "the body at the backend", f.either(i).expect(t, login, "200").body, login.body)
		}
		f.b.expect(t, post("/login", `{"email":"bob","Email":"ann@shop.test"}`, asJSON), "429 limited")
		f.b.expect(t, post("/login", `{"email":"bob"}`, asJSON), "200", "200", "200", "429 limited")
		refusal := f.a.expect(t, post("/login", `{"email":"ann@shop.test",}`, asJSON), "400 field_unreadable")
		contains(t, "the refusal", refusal.problem().Detail, "email", "not valid JSON")
		f.a.expect(t, post("/login", strings.Repeat(" ", 1024)+"{}", asJSON), "413 body_too_large")
		f.backend.ran(t, "/login", 6)
		equal(t, "the log has an account", strings.Contains(f.a.Log()+f.b.Log(), "ann@"), false)

		f.backend.on("/both", echoBody)
		part := "--b\r\nContent-Disposition: form-data; name="
		upload := part + "file\r\n\r\n" + strings.Repeat("x", 2<<20) + "\r\n" +
			part + "email\r\n\r\na\r\n" + part + "email\r\n\r\nb\r\n" + part + "team\r\n\r\nred\r\n--b--\r\n"
		both := post("/both", upload, "Content-Type: multipart/form-data; boundary=b")
		equal(t, "the upload at the backend", f.a.expect(t, both, "200").body, upload)
		f.b.expect(t, both.with(from("192.0.2.4")), "409 duplicate")

		for _, c := range [][2]request{
			{get("/header", "X-Key: a"), get("/header", "X-Key: A")},
			{get("/cookie", "Cookie: device=a"), get("/cookie", "Cookie: device=b")},
			{get("/query?name=Ann"), get("/query?name=Bob")},
		} {
			f.a.expect(t, c[0], "201")
			f.b.expect(t, c[0].with(from("192.0.2.5")), "429 limited")
			f.b.expect(t, c[1], "201")
		}
		equal(t, "the record", f.b.counts(t, "query?user=Bob"), counts{Clicks: 1})

		pay := post("/pay", "x", "Cookie: checkout=1", "X-Payer: ann")
		f.a.expect(t, pay, "201")
		f.b.expect(t, pay.with("Authorization: new"), "201 replayed")
		f.b.expect(t, pay.with("X-Payer: bob"), "201")
	})
}

func TestPlaceholdersOfUsers(t *testing.T) {
	t.Parallel()
	n := start(t, `
click_limit /host 1 1h [ user {host} ]
click_limit /hostport 1 1h [ user {hostport} ]
click_limit /label 1 1h [ user {labels.2} ]
click_limit /typo 9 1h [ user {http.request.heder.X-User} ]
click_limit /plain
respond ok`)
	for _, path := range []string{"/host", "/hostport", "/label"} {
		n.expect(t, get(path, "Host: a.shop.test"), "200")
		n.expect(t, get(path, "Host: A.Shop.Test."), "429 limited")
		n.expect(t, get(path, "Host: a.shop.test.:80"), "429 limited")
		n.expect(t, get(path, "Host: b.shop.test"), "200")
	}
	n.expect(t, get("/plain"), "200")
	n.expect(t, get("/typo"), "200", "200")
	n.awaitLog(t, "http.request.heder.X-User")
	equal(t, "warnings", strings.Count(n.Log(), "a placeholder is unknown"), 1)
}
