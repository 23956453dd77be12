package e2e

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

func jwt(subject string) string {
	payload := base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"iss":"shop","sub":%q}`, subject))
	return "eyJhbGciOiJIUzI1NiJ9." + payload + "." + rand.Text()
}

// evidence is one of TestRepeatSubmit's stories, so it runs on every store, across two nodes.
func (f fleet) evidence(t *testing.T) {
	session := "Cookie: sessionid=q7Zr2LmX0vB7nKd4HsW9yPc1GfJ6uEa"
	for i, c := range []struct {
		both          []string
		first, second string
		want          string
	}{
		{nil, session + "; _sp_id.1fff=1; datadome=a", session + "; _sp_id.1fff=2; datadome=b", "409 duplicate"},
		{[]string{uuidKey, "Host: evidence.test"}, session + "; _dd_s_v2=1", session + "; _dd_s_v2=2", "201 replayed"},
		{nil, "Cookie: zq=" + rand.Text(), "Cookie: zq=" + rand.Text(), "201"},
		{[]string{key("01JB8ZK3Q7W5N2XH4T6M9RCDVE")}, "Authorization: old", "Authorization: new", "422 key_of_other_caller"},
		{[]string{key("order-7")}, "Authorization: Bearer " + jwt("ann"), "Authorization: Bearer " + jwt("ann"), "422 key_of_other_caller"},
		{nil, "Cf-Access-Jwt-Assertion: " + jwt("ann"), "Cf-Access-Jwt-Assertion: " + jwt("ann"), "409 duplicate"},
		{[]string{key("like-7f3c1a52-9d4e-4b6a-8c21-5e0f6d7a8b90")}, "Authorization: " + jwt("ann"), "Authorization: " + jwt("bob"), "201"},
		{[]string{key("order-8")}, "X-Amzn-Mtls-Clientcert: a", "X-Amzn-Mtls-Clientcert: b", "201"},
		{[]string{key("order-9")}, "Stripe-Context: a", "Stripe-Context: b", "201"},
	} {
		order := post(fmt.Sprint("/evidence/", i), "x", c.both...)
		f.a.expect(t, order.with(c.first), "201")
		f.b.expect(t, order.with(c.second), c.want)
	}
	for name := range strings.FieldsSeq(`X-SSL-Client-S-DN X-Telegram-Init-Data OpenAI-Project X-Shopify-Shop-Domain
		X-Shopify-Topic Content-Profile Dropbox-API-Arg X-File-Name X-Goog-Upload-Offset PayPal-Request-Id`) {
		f.a.expect(t, post("/evidence", "x", name+": 1"), "201")
		f.b.expect(t, post("/evidence", "x", name+": 2"), "201")
	}

	for _, form := range []request{post("/evidence/cookie", "x", navigating), post("/evidence/cookie", "x", navigating, key("form"))} {
		first := f.a.expect(t, form.with("Host: a.test"), "201")
		second := f.b.expect(t, form.with("Host: a.test", "Cookie: "+first.header.Get("Set-Cookie")), "201 replayed")
		equal(t, "the answer", second.body, first.body)
	}
}

func (f fleet) undo(t *testing.T) {
	like := post("/default/like", "", "Authorization: ann")
	for range 2 {
		f.a.expect(t, like, "201", "409 duplicate")
		f.b.expect(t, request{"DELETE /default/like", "", like.headers}, "201")
	}
	f.backend.ran(t, "/default/like", 4)
}

func TestTheBackendsOwnAnswerDecides(t *testing.T) {
	t.Parallel()
	b, down := startBackend(t), testenv.FreeAddr(t)
	b.on("/inertia", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Inertia-Location", "https://pay.test/")
		w.WriteHeader(http.StatusConflict)
	})
	n := start(t, `
		repeat_submit
		reverse_proxy /masked `+b.addr+` [ handle_response [ respond 404 ] ]
		reverse_proxy /erred `+b.addr+` [ handle_response [ error 405 ] ]
		reverse_proxy /php `+down+` [ transport fastcgi; lb_try_duration 100ms; lb_try_interval 20ms ]
		handle /account [ forward_auth `+b.addr+` [ uri /verify ]; reverse_proxy `+down+` ]
	`+b.proxy())
	n.expect(t, post("/masked", "x", key("1"), "X-Status: 500"), "404", "404 replayed")
	n.expect(t, post("/erred", "x", key("2"), "X-Status: 500"), "405", "409 not_replayable")
	n.expect(t, post("/inertia", "x", key("3")), "409", "409 replayed")
	n.expect(t, post("/php", "x", key("4")), "502", "502")
	n.expect(t, post("/account", "x", key("5")), "502", "502")
	n.expect(t, post("/account", "", key("6")), "502", "502")
}
