package e2e

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"
)

// envelope answers 200, with the code in X-Code. It is long enough for encode to compress it.
func envelope(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Result", r.Header.Get("X-Result"))
	_, _ = fmt.Fprintf(w, `{"data":%q,"code":%s}`, strings.Repeat("x", 9000), cmp.Or(r.Header.Get("X-Code"), "0"))
}

func code(n int) string { return fmt.Sprint("X-Code: ", n) }

func TestConditions(t *testing.T) {
	onEachStore(t, []string{
		"repeat_submit /order 1h [ release_on json code 500; release_on header X-Result failed",
		"click_limit /login 2 1h [ key header X-User; count_on json code 401; count_on header X-Result bad*; reset_on json code 0",
		"click_limit /stream 1 1h [ count_on json code 401",
	}, "encode gzip zstd", func(t *testing.T, f fleet) {
		f.backend.on("/order", envelope)
		f.backend.on("/login", envelope)
		for _, coding := range []string{"", "gzip", "zstd"} {
			order := post("/order", "as "+coding, "Accept-Encoding: "+coding)
			f.a.expect(t, order.with(code(500)), "200")
			f.b.expect(t, order.with("X-Result: failed"), "200")
			f.a.expect(t, order, "200")
			f.b.expect(t, order, "409 duplicate")

			login := post("/login", "", "X-User: as "+coding, "Accept-Encoding: "+coding)
			answer := f.a.expect(t, login.with(code(500)), "200", "200", "200")
			equal(t, "the coding", answer.header.Get("Content-Encoding"), coding)
			f.b.expect(t, login.with(code(401)), "200")
			f.a.expect(t, login, "200")
			f.b.expect(t, login.with(code(401)), "200")
			f.a.expect(t, login.with(code(500), "X-Result: bad password"), "200")
			f.b.expect(t, login, "429 limited")
		}
		equal(t, "guesses at once", f.burst(6, post("/login", "", "X-User: ann", code(401))), "2×200 4×429 limited")

		// A client that hangs up ahead of the verdict is charged all the same.
		finish := streamOn(t, f.backend, "/stream", `{"code":401}`)
		f.a.openStream(t, "/stream").Close()
		finish()
		f.b.expect(t, get("/stream"), "429 limited")
	})
}

const firstEvent = "data: {\"text\":\"Hello\",\"usage\":null}\n\n"

// streamOn answers with one event at once, and after finish with many more and then the last.
func streamOn(t *testing.T, b *backend, path, last string) (finish func()) {
	gate := make(chan struct{})
	b.on(path, func(w http.ResponseWriter, _ *http.Request) {
		send := func(text string) {
			_, _ = io.WriteString(w, text)
			_ = http.NewResponseController(w).Flush()
		}
		w.Header().Set("Content-Type", "text/event-stream")
		send(firstEvent)
		select {
		case <-gate:
		case <-t.Context().Done():
		}
		for range 50 {
			send(firstEvent)
		}
		send("data: " + last + "\n\ndata: [DONE]\n\n")
	})
	return func() { close(gate) }
}

// openStream returns once the first event is there, which shows that it was not held back.
func (n node) openStream(t *testing.T, path string) io.ReadCloser {
	t.Helper()
	response, err := client.Get("http://" + n.Addr + path)
	if err != nil {
		t.Fatal(err)
	}
	first := make([]byte, len(firstEvent))
	if _, err := io.ReadFull(response.Body, first); err != nil || string(first) != firstEvent {
		t.Fatalf("the stream began with %s %q, %v", response.Status, first, err)
	}
	return response.Body
}

func envelopeRecipe(t *testing.T, n node, b *backend) {
	b.on("/api/orders", envelope)
	b.on("/api/login", envelope)
	order := post("/api/orders", `{"item":1}`, asJSON, key("1"))
	n.expect(t, order.with(code(500)), "200", "200")
	n.expect(t, order, "200", "200 replayed")
	login := post("/api/login", `{"phone":13800000000}`, asJSON)
	n.expect(t, login.with(code(401)), "200", "200")
	n.expect(t, login, "200")
	n.expect(t, login.with(code(401)), "200", "200", "200", "429 limited")
}

func officeRecipe(t *testing.T, n node, b *backend) {
	burst := func() string {
		return tally(atOnce(61, func(int) answer { return n.do(get("/api/", from("203.0.113.7"))) }))
	}
	equal(t, "a client that claims to be in the office", burst(), "60×201 1×429 limited")
	asOffice := strings.NewReplacer("203.0.113.0/24", "127.0.0.0/8", "127.0.0.1:9000", b.addr)
	if err := n.Reload(asOffice.Replace(readFile(t, "examples/recipes/office.Caddyfile"))); err != nil {
		t.Fatal(err)
	}
	equal(t, "the office", burst(), "61×201")
}

// loginFormRecipe runs in front of Django.
func loginFormRecipe(t *testing.T, n node, b *backend) {
	b.on("/admin/login/", httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: startDjango(t)}).ServeHTTP)
	token := strings.Repeat("t", 32)
	login := func(account, password string) request {
		form := url.Values{"username": {account}, "password": {password}, "csrfmiddlewaretoken": {token}}
		return post("/admin/login/", form.Encode(), asForm, "Host: shop.localhost", "Cookie: csrftoken="+token)
	}
	wrong := n.expect(t, login("admin", "guess"), "200", "200", "200", "200")
	contains(t, "Django's answer", wrong.body, "Please enter the correct username and password")
	// Django takes all of these for admin.
	spellings := []string{" admin ", "ａdmin", "admin\n", "\u00a0admin", "adm\u2170n"}
	for _, account := range spellings {
		n.expect(t, login(account, password), "302")
	}
	for _, account := range spellings {
		n.expect(t, login(account, "guess"), "200")
	}
	n.expect(t, login("admin", password), "429 limited")
	twice := login("decoy", password)
	twice.body += "&username=admin"
	n.expect(t, twice, "429 limited")

	// The address has made nine wrong guesses.
	for i, want := range append(slices.Repeat([]string{"200"}, 11), "429 limited") {
		n.expect(t, login(fmt.Sprint("user", i), "guess"), want)
	}
}
