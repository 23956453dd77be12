package field

import (
	"fmt"
	"strings"
	"testing"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
	"github.com/caddyrequestguard/caddy-requestguard/internal/exchange/exchangetest"
	"github.com/caddyrequestguard/caddy-requestguard/internal/fingerprint"
	"github.com/caddyrequestguard/caddy-requestguard/internal/httpbody/spool"
)

const (
	asJSON      = "Content-Type: application/json"
	asForm      = "Content-Type: application/x-www-form-urlencoded"
	asMultipart = "Content-Type: multipart/form-data; boundary=b"
)

func parts(headersAndValues ...string) string {
	const start = "--b\r\nContent-Disposition: form-data; "
	return start + strings.Join(headersAndValues, "\r\n"+start) + "\r\n--b--\r\n"
}

// read reads a field such as "json email", and folds it if it is in the body.
func read(t *testing.T, source, target, text string, headers ...string) (Found, error) {
	t.Helper()
	place, name, _ := strings.Cut(source, " ")
	f := Field{Place: fingerprint.Place(place), Name: name}
	f.Folds = f.InBody()
	x := exchangetest.New(nil, exchangetest.Request(t.Context(), "POST "+target, text, headers...), nil)
	var body spool.Body
	defer body.Free()
	if err := x.SpoolBody(&body, 1<<30, &spool.Room{Memory: quota.New(1 << 30), Disk: quota.New(1 << 30)}); err != nil {
		t.Fatal(err)
	}
	return f.Read(&x, &body)
}

func TestEverySpellingOfAnAccountIsOneValue(t *testing.T) {
	padding := strings.Repeat(" ", 5000)
	for _, c := range [][2]string{
		{asJSON, `{"email":"jörg@shop.io"}`},
		{asJSON, "\ufeff" + padding + `{"password":"x", "\u0065mail" : "J\u00d6RG\u0040shop.io"}` + "\r\n"},
		{asJSON, `{"email":"\t\u00a0jo\u0308rg@ｓhop.ıo\u0000` + padding + `"}`},
		{asJSON, `{"EMAIL":["jörg@shop.io"],"email":null,"other":{"email":"x"}}`},
		{asJSON, `{"email":"Jörg@shop.io","email":"jörg@shop.io","email":""}`},
		{asJSON, `{"file":"` + strings.Repeat("x", 2<<20) + `","email":"jörg@shop.io"}`},
		{asJSON + ";charset=UTF-8", `{"email":"jörg@shop.io"}`},
		{"Content-Type: text/plain", `{"email":"jörg@shop.io"}`},
		{"Accept: */*", `{"email":"jörg@shop.io"}`},
		{asForm, `{"email":"jörg@shop.io","password":"100%"}`},
		{asForm, "password=100%&%65mail=+J%C3%96RG%40shop.io%0D%0A"},
		{asForm + "; charset=ISO-8859-1", "email=%A0j%F6rg@shop.io"},
		{asForm, "+Email%5B0%5D=jörg@shop.io"},
		{asForm, "email%00x=jörg@shop.io"},
		{"Accept: */*", "email[]=jörg@shop.io"},
		{asMultipart, parts("name=file\r\n\r\n"+strings.Repeat("x", 2<<20), "name=\"email\"\r\n\r\n Jörg@shop.io")},
	} {
		for _, source := range []string{"json email", "form email"} {
			found, err := read(t, source, "/", c[1], c[0])
			if fmt.Sprint(found, err) != "{[jörg@shop.io] true} <nil>" {
				t.Errorf("%s in %.80q: got %q, %v", source, c, found.Values, err)
			}
		}
	}
}

func TestAllValuesAreFound(t *testing.T) {
	for _, c := range []struct{ source, target, body, header, want string }{
		{"header x-user", "/", "", "X-User: Ann", "{[Ann] true}"},
		{"header Host", "/", "", "X-User: Ann", "{[shop.test] true}"},
		{"cookie sid", "/", "", `Cookie: a=1; sid="%41nn"; sid=Bob`, "{[Ann Bob] false}"},
		{"query user", "/?user=%41nn&user=Ann&user=Bob", "", asForm, "{[Ann Bob] false}"},
		{"json user.email", "/", `{"user":{"email":"a"},"email":"b"}`, asJSON, "{[a] true}"},
		{"json $.user.email", "/", `{"user.email":"a"}`, asJSON, "{[a] true}"},
		{"json user.email", "/", "user[email]=a", asForm, "{[a] true}"},
		{"form user[email]", "/", `{"user":{"email":"a"}}`, asJSON, "{[a] true}"},
		{"json to.1", "/", `{"to":["a","b"]}`, asJSON, "{[b] true}"},
		{"json phone", "/", `{"phone":1.38e10,"phone":"13800000000"}`, asJSON, "{[13800000000] true}"},
		{"json id", "/", `{"id":9007199254740993}`, asJSON, "{[9007199254740993] true}"},
		{"json email", "/", `{"email":"a","Email":"b"}{"email":"c"}`, asJSON, "{[a b c] false}"},
		{"json email", "/", `[{"email":"a"},{"email":"b"}]`, asJSON, "{[a b] false}"},
		{"json email", "/", `{"email":"a","x":"&email=b&"}`, asForm, "{[a b] false}"},
		{"form email", "/?email=b", "email=a", asForm, "{[a b] false}"},
		{"form email", "/?email=b", "", asForm, "{[b] false}"},
		{"form email", "/", parts("name=email\r\n\r\na", "name=email\r\n\r\nb"), asMultipart, "{[a b] false}"},
		{"form user", "/", "user[password]=secret", asForm, "{[] false}"},
		{"json email", "/", "", asJSON, "{[] false}"},
	} {
		found, err := read(t, c.source, c.target, c.body, c.header)
		if fmt.Sprint(found) != c.want || err != nil {
			t.Errorf("%v: got %v, %v", c, found, err)
		}
	}
}

func TestWhatCannotBeReadIsAnError(t *testing.T) {
	long := strings.Repeat(" ", fingerprint.MaxValue) + "a"
	for _, c := range []struct {
		want          error
		body, headers string
	}{
		{errJSON, `{"email":"a",}`, asJSON},
		{errJSON, `{"email":"a"} x`, asForm},
		{errJSON, `/**/{"email":"a"}`, asJSON},
		{errJSON, strings.Repeat("[", 5000), asJSON},
		{errNotText, `{"email":{"$gt":""}}`, asJSON},
		{errNotText, `{"email":"` + long + `"}`, asJSON},
		{errNotText, parts("name=email\r\n\r\n" + long), asMultipart},
		{errTooMany, `{"email":["a","b","c","d","e"]}`, asJSON},
		{errEscape, "email=%u0061", asForm},
		{errFormat, "<email>a</email>", "Content-Type: application/xml"},
		{errFormat, "\xff\xfe{\x00}\x00", asForm},
		{errCharset, "email=a", asForm + "; charset=cp037"},
		{errType, "email=a", asForm + "\n" + asJSON},
		{errType, "email=a", asMultipart + "; boundary=c"},
		{errEncoded, "email=a", asForm + "\nContent-Encoding: gzip"},
		{errEncoded, parts("name=email\r\nContent-Transfer-Encoding: base64\r\n\r\nYQ=="), asMultipart},
		{errMultipart, parts("name=x; name=email\r\n\r\na"), asMultipart},
		{errMultipart, strings.TrimSuffix(parts("name=email\r\n\r\na"), "--b--\r\n"), asMultipart},
		{errLongForm, strings.Repeat("&", maxForm) + "email=a", asForm},
	} {
		found, err := read(t, "json email", "/", c.body, strings.Split(c.headers, "\n")...)
		if fmt.Sprint(err) != c.want.Error() {
			t.Errorf("%.80q: got %.80q, %v; want %v", c.body, found.Values, err, c.want)
		}
	}
}
