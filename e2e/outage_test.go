package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

func TestRedisGoesAwayAndComesBack(t *testing.T) {
	redis, b := testenv.StartRedis(t, "maxmemory 1gb", "maxmemory-policy allkeys-lru"), startBackend(t)
	redis.Kill()
	n := startRelease(t, `
		repeat_submit /submit/default [ type redis ]
		repeat_submit /submit/allow [ type redis; on_error allow ]
		repeat_submit /submit/local 1m [ type redis; on_error local ]
		click_limit /click/default 1 1m [ type redis; zone a ]
		click_limit /click/allow 1 1m [ type redis; zone b; on_error allow ]
		click_limit /click/reject 1 1m [ type redis; zone c; on_error reject ]
	`+b.proxy(), "debug", expandBlocks("request_guard [ redis "+redis.Addr+" ]"))

	for i, outage := range []struct{ begin, end func() }{{func() {}, redis.Start}, {redis.Freeze, redis.Thaw}, {redis.Kill, redis.Start}} {
		outage.begin()
		caller := from(fmt.Sprint("192.0.2.", i))
		refused := post("/submit/default", "x", caller, key(fmt.Sprint(i)))
		equal(t, "Retry-After", n.expect(t, refused, "503 store_unavailable").header.Get("Retry-After"), "1")
		began := time.Now()
		n.expect(t, post("/submit/allow", "x", caller), "201", "201")
		n.expect(t, post("/submit/local", "x", caller), "201", "409 duplicate")
		n.expect(t, get("/click/default", caller), "201", "429 limited")
		n.expect(t, get("/click/allow", caller), "201", "201")
		n.expect(t, get("/click/reject", caller), "503 store_unavailable")
		if took := time.Since(began); took > 2*time.Second {
			t.Errorf("nine requests took %v, so they waited for a store that is known to be down", took)
		}

		outage.end()
		n.await(t, get("/click/reject", caller), "201")
		// A frozen Redis has now run the claim of the refused request, which must not block its retry.
		n.expect(t, refused, "201", "201 replayed")
		n.expect(t, post("/submit/local", "x", caller), "409 duplicate")
		n.awaitMetric(t, `store_up{holds="claims",store="redis"}`, 1)
	}
	redis.Do("script", "flush")
	n.expect(t, post("/submit/default", "y"), "201", "409 duplicate")
	redis.Do("client", "kill", "type", "normal")
	n.expect(t, post("/submit/default", "y"), "409 duplicate")
	contains(t, "the log", n.Log(), "maxmemory-policy allkeys-lru", `"name":"request_guard_store_down"`, `"name":"request_guard_store_up"`)
}

func TestAKnownDuplicateStaysRefusedWhenRedisFails(t *testing.T) {
	redis, b := testenv.StartRedis(t), startBackend(t)
	n := startRelease(t, `
		repeat_submit /waiting [ type redis; on_duplicate replay; lease 1m ]
		repeat_submit /local [ type redis; on_error local ]
		repeat_submit /large [ type redis; on_error allow ]
	`+b.proxy(), expandBlocks("request_guard [ redis "+redis.Addr+" ]"))
	b.on("/large", serveNoise)
	n.expect(t, post("/large", "x", key("1"), "X-Bytes: 10000"), "200")
	redis.Do("acl", "setuser", "default", "-get") // which only a large response needs
	n.expect(t, post("/large", "x", key("1"), "X-Bytes: 10000"), "503 store_unavailable")

	for _, path := range []string{"/waiting", "/local"} {
		b.hold(t, path)
		n.begin(post(path, "x"))
		b.awaitRuns(t, path, 1)
	}
	waiter, _ := n.begin(post("/waiting", "x"))
	n.awaitMetric(t, "held_requests", 1)
	redis.Kill()
	n.expect(t, post("/local", "x"), "409 in_progress")
	redis.Start() // empty
	waiter().is(t, "409 outcome_unknown")
}

func TestALostReplyNeitherChargesTwiceNorMakesADuplicate(t *testing.T) {
	redis := testenv.StartRedis(t)
	start := func(directive string) (node, func() int) {
		link, dropped := startLossyLink(t, redis.Addr)
		return startRelease(t, directive, expandBlocks("request_guard [ redis "+link+patient+" ]")), dropped
	}
	n, _ := start("click_limit 100 1h [ type redis; on_error reject; record off ]")
	var answers []answer
	for range 40 {
		answers = append(answers, n.do(get("/")))
	}
	contains(t, "answers", tally(answers), "×200 ", "×503 store_unavailable")
	state := decode[struct {
		Budgets []struct{ Windows []struct{ Used int } }
	}](t, startRelease(t, "click_limit 100 1h [ type redis "+redis.Addr+patient+" ]").admin("GET", "limits/default?user=127.0.0.1"))
	if used := state.Budgets[0].Windows[0].Used; used > 40 || used < 20 {
		t.Errorf("40 requests were charged %d times", used)
	}

	n, dropped := start("repeat_submit [ type redis ]")
	for i := range 40 { // a claim that is sent again finds itself
		if a := n.do(post("/", fmt.Sprint(i))); a.status == http.StatusConflict {
			t.Errorf("a first request got %v", a)
		}
	}
	equal(t, "replies were lost", dropped() > 10, true)
}

func TestAnOutcomeIsRecordedWhenTheStoreIsBack(t *testing.T) {
	stores := map[string]func(t *testing.T) (option string, away, back func()){
		"redis": func(t *testing.T) (string, func(), func()) {
			server := testenv.StartRedis(t, "appendonly yes", "appendfsync always")
			return "redis " + server.Addr, server.Kill, server.Start
		},
		"postgres": func(t *testing.T) (string, func(), func()) {
			server := testenv.StartPostgres(t)
			dsn, _ := server.New(t)
			return "sql " + dsn, server.Stop, server.Start
		},
		"mariadb": func(t *testing.T) (string, func(), func()) {
			server := testenv.StartMariaDB(t)
			dsn, _ := server.New(t)
			return "sql " + dsn, server.Freeze, server.Thaw
		},
	}
	for name, open := range stores {
		t.Run(name, func(t *testing.T) {
			option, away, back := open(t)
			b := startBackend(t)
			n, order, release := startRelease(t, "repeat_submit [ type "+option+" ]"+b.proxy()), post("/", "x", key("1")), b.hold(t, "/")
			n.await(t, post("/ready", "x"), "201")
			first, _ := n.begin(order)
			b.awaitRuns(t, "/", 1)
			away()
			release()
			first().is(t, "201")
			n.expect(t, order, "503 store_unavailable")
			back()
			equal(t, "body", n.await(t, order, "201 replayed").body, first().body)
		})
	}
}

func TestAClusterServesWithOneNodeFrozen(t *testing.T) {
	cluster := testenv.StartCluster(t)
	n := startRelease(t, "repeat_submit [ type redis ]\nclick_limit 1000 [ type redis; user {query.u} ]", expandBlocks("request_guard [ redis "+cluster[0].Addr+" [ cluster ] ]"))
	send := func(body string) string {
		return tally(atOnce(60, func(i int) answer { return n.do(post(fmt.Sprint("/?u=", i), body)) }))
	}
	equal(t, "answers", send("a"), "60×200")
	n.admin("GET", "clicks/default/top").is(t, "200")
	for _, server := range cluster {
		contains(t, "the keys of each node", server.Do("keys", "*"), ":claim1:", ":budget1:", ":clicks1:")
	}
	cluster[2].Freeze()
	contains(t, "answers", send("b"), "×200 ", "×503 store_unavailable")
	cluster[2].Thaw()
	eventually(t, "all to be served", func() bool { return send(rand.Text()) == "60×200" })
}

// writeCertificate makes one that is its own authority, for server and client.
func writeCertificate(t *testing.T) (certFile, keyFile string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testenv.Must(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: true, BasicConstraintsValid: true}
	template.Subject.CommonName = "test"
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	testenv.Must(t, err)
	keyBytes, err := x509.MarshalPKCS8PrivateKey(key)
	testenv.Must(t, err)
	certFile, keyFile = filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	testenv.Must(t, os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600))
	testenv.Must(t, os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyBytes}), 0o600))
	return certFile, keyFile
}

func TestRedisOverTLSAsAnACLUser(t *testing.T) {
	t.Parallel()
	cert, private := writeCertificate(t)
	addr, secret := testenv.FreeAddr(t), filepath.Join(t.TempDir(), "password")
	testenv.Must(t, os.WriteFile(secret, []byte("SECRET\n"), 0o600))
	_, rule, _ := strings.Cut(readFile(t, "docs/stores.md"), "ACL SETUSER ")
	rule, _, _ = strings.Cut(strings.Replace(rule, ">password", ">SECRET", 1), "\n")
	redis := testenv.StartRedis(t, "tls-port "+testenv.Port(addr), "tls-cert-file "+cert, "tls-key-file "+private, "tls-ca-cert-file "+cert, "user "+rule)
	config := func(password, tls string) string {
		return site("repeat_submit [ type redis ]\nclick_limit 3 1m [ type redis; on_error reject; max_concurrent 5; count_on 2xx ]",
			expandBlocks("request_guard [ redis rediss://guard:"+password+"@"+addr+" [ timeout 10s; "+tls+" ] ]"))
	}
	files := "tls_ca " + cert + "; tls_cert " + cert + " " + private
	n := node{testenv.StartCaddy(t, raceBinary, config("{file."+secret+"}", files))}
	n.expect(t, post("/", "x", key("1")), "200", "200 replayed", "200 replayed", "429 limited")
	contains(t, "the top", n.cli(t, "top"), "3       1")
	n.cli(t, "reset", "127.0.0.1", "--erase")
	for range 3 { // a server closes idle connections, and a charge must not find that out
		redis.Do("client", "kill", "user", "guard")
		n.expect(t, get("/", from("192.0.2.1")), "200")
	}
	equal(t, "denied commands", redis.Do("acl", "log"), "[]")

	for _, broken := range []string{config("WRONG", files), config("SECRET", "tls_cert "+cert+" "+private)} {
		testenv.Must(t, n.Reload(broken))
		n.await(t, post("/", "x"), "503 store_unavailable")
	}
	contains(t, "the log", n.Log(), "WRONGPASS", "certificate")
	equal(t, "the log has a password", strings.Contains(n.Log(), "SECRET"), false)
}
