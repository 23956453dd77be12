package records_test

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

func TestName(t *testing.T) {
	for _, c := range [][2]string{
		{"Ann", "Ann"}, {"张伟", "张伟"}, {"a\nb", "a\nb"}, {"100%", "100%"}, {"cafe.de", "cafe.de"},
		{"10.0.0.1", "name:10.0.0.1"}, {"2001:db8::/64", "name:2001:db8::/64"}, {"key:1", "name:key:1"},
		{"a\x00%\xff ", "name:a%00%25%FF%20"},
	} {
		if got := records.Name(c[0]); got != c[1] {
			t.Errorf("Name(%q) = %q, want %q", c[0], got, c[1])
		}
	}
}

func FuzzName(f *testing.F) {
	for i, name := range awkwardNames[1:] {
		f.Add(name, awkwardNames[i])
	}
	f.Fuzz(func(t *testing.T, name, other string) {
		user := records.Name(name)
		storable := utf8.ValidString(user) && !strings.Contains(user, "\x00") && !strings.HasSuffix(user, " ")
		if len(user) > 255 || !storable || records.IsAddress(user) {
			t.Errorf("Name(%q) = %q is not fit for the stores", name, user)
		}
		if records.Lookup(user) != user {
			t.Errorf("%q cannot be looked up as the records show it", user)
		}
		if name != other && user == records.Name(other) {
			t.Errorf("%q and %q are one user", name, other)
		}
	})
}
