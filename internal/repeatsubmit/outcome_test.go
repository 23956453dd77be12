package repeatsubmit

import (
	"net/http"
	"net/url"
	"testing"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/exchange"
)

func TestOutcome(t *testing.T) {
	const done, released, unknown = checker.Done, checker.Released, checker.Unknown
	answered := func(status int) exchange.Delivery { return exchange.Delivery{Status: status} }
	on5xx := func(status int) bool { return status >= 500 }
	for name, c := range map[string]struct {
		end       ending
		releaseOn func(int) bool
		want      checker.State
	}{
		"success":                {end: ending{Status: 201}, want: done},
		"a redirect":             {end: ending{Status: 302}, want: done},
		"a refusal":              {end: ending{Status: 422}, want: released},
		"a failure":              {end: ending{Status: 500}, want: done},
		"a proxy further on":     {end: ending{Status: 504}, want: unknown},
		"a bare 503":             {end: ending{Status: 503}, want: unknown},
		"come back later":        {end: ending{Status: 503, Header: http.Header{"Retry-After": {"1"}}}, want: released},
		"a maintenance page":     {end: ending{ErrorStatus: 503, Header: http.Header{"Retry-After": {"1"}}}, want: released},
		"moved for good":         {end: ending{Status: 308}, want: released},
		"a missing slash":        {end: ending{Status: 307, Header: http.Header{"Location": {"/Orders/"}}}, want: released},
		"the same with a prefix": {end: ending{Status: 307, Header: http.Header{"Location": {"/api/orders/"}}}, want: released},
		"a 307 after the work":   {end: ending{Status: 307, Header: http.Header{"Location": {"/thanks"}}}, want: done},
		"a conflict":             {end: ending{Status: 409}, want: released},
		"Inertia's success":      {end: ending{Status: 409, Header: http.Header{"X-Inertia-Location": {"/"}}}, want: done},
		"a panic":                {end: ending{Panicked: true}, want: unknown},
		"cancelled":              {end: ending{Status: 499}, want: unknown},
		"the server's own 404":   {end: ending{ErrorStatus: 404}, want: released},
		"a refused dial":         {end: ending{ErrorStatus: 502, Delivery: exchange.Delivery{NeverSent: true}}, want: released},
		"a timeout":              {end: ending{ErrorStatus: 504}, releaseOn: on5xx, want: unknown},
		"a timeout shown as 404": {end: ending{Status: 404, Delivery: exchange.Delivery{Unanswered: true}}, want: unknown},
		"a 500 shown as 404":     {end: ending{Status: 404, Delivery: answered(500)}, want: done},
		"a 500 turned to error":  {end: ending{ErrorStatus: 405, Delivery: answered(500)}, want: done},
		"a 400 shown as 200":     {end: ending{Status: 200, Delivery: answered(400)}, want: released},
		"a second backend's 404": {end: ending{Status: 404, Delivery: exchange.Delivery{Status: 404, SeveralAnswers: true}}, want: done},
		"release_on 5xx, 500":    {end: ending{Status: 500}, releaseOn: on5xx, want: released},
		"release_on 5xx, 400":    {end: ending{Status: 400}, releaseOn: on5xx, want: done},
		"a forged token":         {end: ending{Status: 401, UnverifiedCaller: true}, releaseOn: on5xx, want: released},
	} {
		c.end.URL, c.end.OriginalURL = &url.URL{Path: "/orders"}, &url.URL{Path: "/api/orders"}
		if got := outcomeOf(c.end, c.releaseOn); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
