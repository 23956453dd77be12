package problem

import (
	"cmp"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"html/template"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/caddyrequestguard/caddy-requestguard/internal/exchange"
)

//go:embed page.html
var pageSource string

var page = template.Must(template.New("").Parse(pageSource))

// forgetForm replaces the page's entry in the browser's history with a plain
// link, so that reloading it does not submit the form again.
const forgetForm = `history.replaceState(null, "", document.getElementById("onward").href)`

// pagePolicy takes the place of a site's own policy, which may forbid that script.
var pagePolicy = func() string {
	sum := sha256.Sum256([]byte(forgetForm))
	return "default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}()

type pageView struct {
	Words                           *translation
	Title, Detail, Wait, ID, Onward string
	Script                          template.JS
}

// writePage writes in the client's language. message is the site's own text, which stays as it is.
func writePage(x *exchange.Exchange, reason *Reason, refusal exchange.Refusal, message string) {
	header := x.W.Header()
	words := translations.choose(exchange.FirstValue(x.R.Header, "Accept-Language"))
	translated := words.Reasons[reason.Code]
	view := pageView{
		Words:  words,
		Title:  cmp.Or(translated.Title, reason.Title),
		Detail: cmp.Or(message, translated.Detail, refusal.Detail),
		ID:     refusal.ID,
	}
	if refusal.ID != "" { // a duplicate is not to be tried again
		view.Onward, view.Script = onward(x.R), forgetForm
		header["Content-Security-Policy"] = []string{pagePolicy}
	} else if refusal.RetryAfter > 0 {
		view.Wait = words.sayWait(refusal.RetryAfter)
	}
	header["Content-Type"] = []string{"text/html; charset=utf-8"}
	header["Content-Language"] = []string{words.Tag.String()}
	header["Vary"] = append(slices.Clip(header["Vary"]), "Accept-Language")
	x.W.WriteHeader(refusal.Status)
	_ = page.Execute(x.W, view) // a client that has left needs no answer
}

// onward returns the page that the form was on, if that is of this site, and else the home page.
func onward(r *http.Request) string {
	from, err := url.Parse(r.Referer())
	if err != nil || !strings.EqualFold(from.Host, r.Host) {
		return "/"
	}
	return "/" + strings.TrimLeft(from.RequestURI(), `/\`) // two slashes would name another host
}
