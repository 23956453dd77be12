package clicklimit

import (
	"slices"
	"strings"
	"testing"

	"github.com/caddyrequestguard/caddy-requestguard/internal/exchange/exchangetest"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
	"github.com/caddyrequestguard/caddy-requestguard/internal/template"
)

func TestWhatIsAClick(t *testing.T) {
	for request, want := range map[string]bool{
		"GET":                                 true,
		"HEAD":                                false,
		"GET Sec-Purpose: prefetch":           false,
		"GET Sec-Purpose: prefetch;prerender": false,
		"GET Purpose: Prefetch":               false,
		"GET X-Sec-Purpose: prefetch":         false,
		"GET X-Moz: prefetch":                 false,
		"GET X-Purpose: preview":              false,
		"GET Next-Router-Prefetch: 1":         false,
		"GET HX-Preloaded: true":              false,
		"GET Purpose: checkout":               true,
		"POST Sec-Purpose: prefetch":          true,
		"GET Range: bytes=0-":                 true,
		"GET Range: bytes=00-99,500-":         true,
		"GET Range: Bytes= 100-199":           false,
		"GET Range: bytes=-500":               false,
		"GET Range: items=25-49":              true,
		"GET Range: nonsense":                 true,
	} {
		method, header, _ := strings.Cut(request, " ")
		if got := isClick(exchangetest.Request(t.Context(), method+" /", "", header)); got != want {
			t.Errorf("%s: got %t", request, got)
		}
	}
}

func clickOf(t *testing.T, config Config, line string, headers ...string) *click {
	r := exchangetest.Request(t.Context(), line, "", headers...)
	return &click{Limiter: &Limiter{Config: config}, Exchange: exchangetest.New(nil, r, nil)}
}

func TestATargetHoldsNoSecret(t *testing.T) {
	config := limit("z", 1, 1)
	config.Key, _ = template.Parse("{X-Key}")
	config.Target, _ = template.Parse("{http.request.uri} {Referer}")
	for _, c := range [][3]string{
		{"/buy?card=4242", "Referer: https://shop.test/cart?session=1", "/buy https://shop.test/cart"},
		{"/reset/9f8b2c7d1e6a4f3b8c5d/confirm", "", "/reset/*/confirm"},
		{"/v1/letmein/items", "X-Key: letmein", "/v1/*/items"},
		{"/orders/1234", "", "/orders/1234"},
		{"/", "Referer: https://bob:hunter2@shop.test/a#access_token=abc", "/ https://shop.test/a"},
		{"/", "Referer: cart?session=1", "/ cart"},
		{"/", "Referer: Save; are you sure? Yes", "/ Save; are you sure? Yes"},
		{"/", "Referer: q7Zr2LmX0vB7nKd4HsW9", "/ *"},
	} {
		if got := clickOf(t, config, "GET "+c[0], c[1]).target(); got != c[2] {
			t.Errorf("%s: got %q, want %q", c[0], got, c[2])
		}
	}
}

func TestAnonymizedUsersHoldNoAddressAndCanBeLookedUp(t *testing.T) {
	config := limit("z", 1, 1)
	config.AnonymizingSecret = func() []byte { return []byte("one secret") }
	other := config
	other.AnonymizingSecret = func() []byte { return []byte("another") }
	for user, asked := range map[string]string{
		"":                               "2001:db8::5",
		"{X-Missing}":                    "2001:db8::6",
		"{http.vars.client_ip}":          "2001:db8::7",
		"{X-Real-Ip}":                    "192.0.2.9",
		"{X-Peer}":                       "192.0.2.9:443",
		"{X-Chain}":                      "192.0.2.9, 10.0.0.1",
		"{X-Name}:{X-Real-Ip}":           "ann:192.0.2.9",
		"{X-Name}:{http.vars.client_ip}": "ann:2001:db8::/64",
		"{http.vars.client_ip}:{X-Name}": `2001\:db8\:\:/64:ann`,
		"{Forwarded}":                    "for=192.0.2.9;proto=https",
		"{X-None}":                       " [2001:DB8::1]",
		"{X-Not}":                        "2001:DB8::1/64",
	} {
		headers := []string{
			"X-Forwarded-For: 2001:db8::1", "http.vars.client_ip: 2001:db8::1", "X-Real-Ip: 192.0.2.9",
			"X-Peer: 192.0.2.9:443", "X-Chain: 192.0.2.9, 10.0.0.1", "X-Name: ann",
			"Forwarded: for=192.0.2.9;proto=https",
		}
		if config.User, other.User = nil, nil; user != "" {
			config.User, _ = template.Parse(user)
			other.User = config.User
		}
		c := clickOf(t, config, "GET /", headers...)
		got := c.identify()
		if strings.Contains(got, "192.0") || strings.Contains(got, "db8") || got == clickOf(t, other, "GET /", headers...).identify() {
			t.Errorf("user %s gives %s", user, got)
		}
		if c.Lookup(asked) != got || !slices.Contains(c.Spellings(asked), got) || c.Lookup(got) != got {
			t.Errorf("user %s gives %s, which %s does not find", user, got, asked)
		}
	}
	if got := clickOf(t, config, "GET /").userOfName("ann"); got != "ann" {
		t.Errorf("a name became %s", got)
	}
	if pseudonym := records.Anonymous(nil, "192.0.2.9"); records.Name(pseudonym) == pseudonym {
		t.Error("a client can name itself as another's address")
	}
}
