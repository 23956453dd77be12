package sqlconn

import (
	"strings"
	"testing"
)

func TestBadDSNsFailWithTheirCauseAndWithoutThePassword(t *testing.T) {
	for dsn, want := range map[string]string{
		"postgres://u:SECRET@localhost/db?sslmod=require":     "unknown parameter sslmod",
		"postgres://u:SECRET@localhost/db?gssencmode=require": "unknown parameter gssencmode",
		"postgres://u:SECRET@localhost/db?ssl-mode=sometimes": "not usable",
		"postgres://localhost:123?SECRET/x=1":                 "not usable",
		"mysql://u:SECRET@localhost/db?schema=public":         "unknown parameter schema",
		"mysql://u:SECRET@localhost/db?ssl-mode=sometimes":    "TLS mode is unknown",
		"mysql://u:SECRET@localhost/db?ssl-ca=missing.pem":    "missing.pem",
	} {
		_, err := New(dsn)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s: got %v, want %q", dsn, err, want)
		}
	}
}

func TestTablePrefix(t *testing.T) {
	for prefix, want := range map[string]string{"": "", "shop": "shop_", "shop_": "shop_"} {
		if got, err := TablePrefix(prefix); got != want || err != nil {
			t.Errorf("%q gives %q, %v", prefix, got, err)
		}
	}
	for _, prefix := range []string{"Shop", "1st", "a b", "a.b", "a;--", "$0", strings.Repeat("a", 31)} {
		if _, err := TablePrefix(prefix); err == nil {
			t.Errorf("%q was accepted", prefix)
		}
	}
}
