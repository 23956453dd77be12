package problem

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/exchange/exchangetest"
)

func write(t *testing.T, p *Problem, headers ...string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	x := exchangetest.New(w, exchangetest.Request(t.Context(), "POST /", "", headers...), nil)
	if err := (Writer{Status: http.StatusConflict}).Write(&x, p); err != nil {
		t.Fatal(err)
	}
	return w
}

func TestWhoGetsAPage(t *testing.T) {
	for accept, want := range map[string]bool{
		"text/html": true, "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,*/*;q=0.8": true,
		"*/*": false, "application/json": false, "text/html, image/gif, image/jpeg, *; q=.2, */*; q=.2": false,
	} {
		contentType := write(t, &Problem{Reason: Duplicate}, "Accept: "+accept).Header().Get("Content-Type")
		if strings.HasPrefix(contentType, "text/html") != want {
			t.Errorf("%s gets %s", accept, contentType)
		}
	}
}

func TestTheDocument(t *testing.T) {
	got := write(t, &Problem{Reason: InProgress, Detail: "a", Wait: 1100 * time.Millisecond, ID: "b"}).Body.String()
	want := `{"type":"urn:request-guard:in_progress","title":"Already in progress","status":409,"detail":"a",` +
		`"retry_after":2,"id":"b","error":{"code":"in_progress","message":"a"}}` + "\n"
	if got != want {
		t.Errorf("got %s", got)
	}
}

func TestTheWayOnwardStaysOnTheSite(t *testing.T) {
	for referer, want := range map[string]string{
		"http://shop.test/cart?a=1&b=2": "/cart?a=1&amp;b=2", "http://other.test/cart": "/", "": "/",
		"http://shop.test//other.test/": "/other.test/", `http://shop.test/?"><b>`: "/?%22%3e%3cb%3e",
	} {
		page := write(t, &Problem{Reason: Duplicate, ID: "1"}, "Accept: text/html", "Referer: "+referer).Body.String()
		if !strings.Contains(page, `href="`+want+`"`) || !strings.Contains(page, "<script>"+forgetForm+"</script>") {
			t.Errorf("%s gives %s", referer, page)
		}
	}
}
