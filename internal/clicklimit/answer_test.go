package clicklimit

import (
	"io"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/answer"
)

// echo answers 200 with the body in X-Body, and with the request's headers as its own.
func echo(w http.ResponseWriter, r *http.Request) {
	for name, values := range r.Header {
		w.Header()[name] = values
	}
	if r.Header["X-Sized"] != nil {
		w.Header().Set("Content-Length", strconv.Itoa(len(r.Header.Get("X-Body"))))
	}
	_, _ = io.WriteString(w, r.Header.Get("X-Body"))
}

func TestCountOnAHeaderOrJSON(t *testing.T) {
	for want, answers := range map[string][][]string{
		"200, 200, 200": {{`X-Body: {"ok":true}`}, {`X-Body: {"ok":true}`, "X-Sized: 1"}, {"X-Body: <p>"}, {"X-Result: good"}},
		"200, 429 limited": {
			{`X-Body: {"ok":false}`}, {`X-Body: {"ok":false}`, "X-Sized: 1"}, {"X-Result: wrong"},
			// What cannot be read counts.
			{`X-Body: {"ok":true}`, "Content-Encoding: dcb"}, {`X-Body: {"ok":`, "Content-Length: 99"},
		},
	} {
		for _, headers := range answers {
			story(t, func(r *rig) {
				config := limit("login", 1, time.Hour)
				config.Policy.Provisional, config.Policy.MaxConcurrent = true, 1
				config.CountOn.Headers = []answer.Header{{Name: "X-Result", Value: "wrong"}}
				config.CountOn.JSON = []answer.Member{{Path: "ok", Value: "false"}}
				r.add(config)
				r.app = echo
				r.expect(want, headers...)
			})
		}
	}
}

func TestResetOnClearsOnlyABudgetThatIsSurelyTheUsers(t *testing.T) {
	const good = `X-Body: {"ok":true}`
	story(t, func(r *rig) {
		config := byEmail(3)
		config.ResetOn.JSON = []answer.Member{{Path: "ok", Value: "true"}}
		r.add(config)
		r.app = echo
		r.submit("email=ann", "200, 200")
		r.submit("email=ann", "200", good)
		r.submit("email=ann", "200, 200")
		r.submit("email=eve&email=ann", "200", good)
		r.submit("email=ann", "429 limited", good)
		r.submit("name=eve", "200, 200, 200, 429 limited", good)
	})
}

func TestALaterRefusalResetsNothing(t *testing.T) {
	story(t, func(r *rig) {
		config := limit("hour", 2, time.Hour)
		config.ResetOn.Status = func(status int) bool { return status != http.StatusUnauthorized }
		r.add(config)
		r.add(limit("second", 1, time.Second))
		r.expect("401, 429 limited", "X-Status: 401")
		time.Sleep(time.Second)
		r.expect("401", "X-Status: 401")
		time.Sleep(time.Second)
		r.expect("429 limited")
	})
}
