package clicklimit

import (
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/exchange/exchangetest"
	"github.com/caddyrequestguard/caddy-requestguard/internal/field"
	"github.com/caddyrequestguard/caddy-requestguard/internal/fingerprint"
)

func byEmail(n int64) Config {
	config := limit("login", n, time.Hour)
	email := field.Field{Place: fingerprint.InForm, Name: "email", Folds: true}
	config.Field = &UserField{Field: email, IsSecret: true, MaxBody: 100}
	return config
}

// submit is expect for a form.
func (r *rig) submit(form, answers string, headers ...string) {
	r.t.Helper()
	for want := range strings.SplitSeq(answers, ", ") {
		w := httptest.NewRecorder()
		r.serve(w, exchangetest.Request(r.t.Context(), "POST /", form, headers...), new(Trail), 0)
		if got := exchangetest.Summary(w); got != want {
			r.t.Errorf("%s: got %s, want %s", form, got, want)
		}
	}
}

func TestAFieldNamesTheBudget(t *testing.T) {
	story(t, func(r *rig) {
		r.add(byEmail(2))
		r.submit("email=ann", "200")
		r.submit("email=+ANN", "200, 429 limited", "X-Forwarded-For: 192.0.2.9")
		r.submit("email=bob", "200")
		r.submit("name=ann", "200, 200, 429 limited")
		r.submit("name=ann", "200", "X-Forwarded-For: 192.0.2.9")
		if used := r.node.Bodies.Memory.Used() + r.node.Bodies.Disk.Used(); used != 0 {
			t.Errorf("%d bytes of bodies are still held", used)
		}
	})
}

func TestEachValueOfAFieldIsChargedOrNone(t *testing.T) {
	story(t, func(r *rig) {
		r.add(byEmail(1))
		r.submit("email=ann&email=bob", "200")
		r.submit("email=bob", "429 limited")
		r.submit("email=eve&email=ann", "429 limited")
		r.submit("email=ann&email=eve", "429 limited")
		r.submit("email=eve", "200")
	})
}

func TestAFieldThatCannotBeReadIsRefused(t *testing.T) {
	for dryRun, want := range map[bool][2]string{false: {"400 field_unreadable", "413 body_too_large"}, true: {"200", "200"}} {
		story(t, func(r *rig) {
			config := byEmail(1)
			config.DryRun = dryRun
			r.add(limit("address", 1, time.Hour))
			r.add(config)
			r.submit(`{"email":`, want[0])
			r.submit(strings.Repeat("&", 100)+"email=ann", want[1], "X-Forwarded-For: 192.0.2.9")
			if !dryRun { // so the address has its charge back
				r.submit("email=ann", "200")
			}
		})
	}
}
