package fingerprint

import (
	"net/url"
	"testing"
)

func TestSecretsInAPathAreMasked(t *testing.T) {
	for path, want := range map[string]string{
		"":                                      "",
		"/":                                     "/",
		"/api/v2/orders/12345/refund/":          "/api/v2/orders/12345/refund/",
		"/v1/payment_intents/confirm-and-send":  "/v1/payment_intents/confirm-and-send",
		"/rpc/createPaymentForCustomer":         "/rpc/createPaymentForCustomer",
		"/caf%C3%A9/%3Cb%3E":                    "/caf%C3%A9/%3Cb%3E",
		"/reset/q7Zr2LmX0vB7nKd4HsW9/confirm":   "/reset/*/confirm",
		"/bot123456:AAF3kz9QxT1mWv8LpR2d/send":  "/*/send",
		"/a/0123456789abcdef0123/b/c":           "/a/*/b/c",
		"/8e03978e-40d5-43e8-bc93-6894a57f9324": "/*",
		"/pay;jsessionid=1/now":                 "/pay;*/now",
		"/orders/order%201/x-order%201.json":    "/orders/*/*",
		"/100%-q7Zr2LmX0vB7nKd4HsW9/100%":       "/*/100%",
	} {
		if got := PublicPath(path, "order 1"); got != want {
			t.Errorf("%.60s: got %.60s, want %s", path, got, want)
		}
	}
	if got := PublicPath("/v1/1", "1"); got != "/v1/*" {
		t.Errorf("with a short key: got %s", got)
	}
}

func TestReadablePath(t *testing.T) {
	for path, want := range map[string]string{
		"/reset/aB3dE7x%2FfG7hI9q%2FjK1LmN0p": "/reset/*", "/caf%C3%A9/a%2Fb/1": "/café/*/1", "/100%25": "/100%",
	} {
		u, _ := url.Parse(path)
		if got := ReadablePath(u, "a/b"); got != want {
			t.Errorf("%s: got %s, want %s", path, got, want)
		}
	}
}
