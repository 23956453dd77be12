package cors

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/exchange/exchangetest"
)

const app = "https://app.test"

// site is a guard and its backend.
type site struct {
	*testing.T
	grants Grants
}

func (s *site) watch(w http.ResponseWriter, line, origin string) *Watcher {
	r := exchangetest.Request(s.Context(), line, "", "Origin: "+origin)
	if r.Method == http.MethodOptions {
		r.Header.Set("Access-Control-Request-Method", "POST")
	}
	return s.grants.Watch(exchangetest.New(w, r, nil))
}

// answers lets the backend answer app. grant is the allowed origin, and then "true" if credentials are allowed.
func (s *site) answers(line string, status int, grant ...string) {
	w := s.watch(httptest.NewRecorder(), line, app)
	defer w.Finish()
	for i, value := range grant {
		w.Header().Set([]string{allowOrigin, allowCredentials}[i], value)
	}
	if status != 0 {
		w.WriteHeader(status)
	}
}

func (s *site) refusalGrants(line, origin, want string) {
	s.Helper()
	w := s.watch(httptest.NewRecorder(), line, origin)
	ShareRefusal(w)
	w.WriteHeader(http.StatusTooManyRequests)
	if got := strings.TrimSpace(w.Header().Get(allowOrigin) + " " + w.Header().Get(allowCredentials)); got != want {
		s.Errorf("the refusal of %s from %s grants %q, want %q", line, origin, got, want)
	}
}

func TestARefusalGrantsWhatTheBackendDid(t *testing.T) {
	for grant, want := range map[string]string{
		"*": "*", "* true": "*", app: app, app + " true": app + " true", app + " True": app, "https://other.test true": "", "": "",
	} {
		s := &site{T: t}
		s.answers("GET /a?page=1", http.StatusOK, strings.Fields(grant)...)
		s.refusalGrants("GET /a?page=2", app, want)
	}
}

func TestAGrantHoldsNowhereElse(t *testing.T) {
	s := &site{T: t}
	s.answers("GET /a", http.StatusOK, app, "true")
	s.refusalGrants("GET /a", "https://other.test", "")
	s.refusalGrants("GET /a/b", app, "")
	s.refusalGrants("POST /a", app, "")
}

func TestAPreflightGrantsForTheMethodThatItAsksAbout(t *testing.T) {
	for status, want := range map[int]string{http.StatusNoContent: app, 0: app, http.StatusForbidden: ""} {
		s := &site{T: t}
		s.answers("OPTIONS /a", status, app)
		s.refusalGrants("POST /a", app, want)
		s.refusalGrants("GET /a", app, "")
	}
}

func TestAGrantEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &site{T: t}
		s.answers("GET /a", http.StatusOK, app)
		s.answers("GET /a", http.StatusBadGateway)
		s.refusalGrants("GET /a", app, app)
		s.answers("GET /a", http.StatusOK)
		s.refusalGrants("GET /a", app, "")

		s.answers("GET /a", http.StatusOK, app)
		time.Sleep(grantTTL - time.Second)
		s.refusalGrants("GET /a", app, app) // which does not renew it
		time.Sleep(2 * time.Second)
		s.refusalGrants("GET /a", app, "")
	})
}

func TestTheSitesOwnGrantStays(t *testing.T) {
	s := &site{T: t}
	s.answers("GET /a", http.StatusOK, app, "true")
	w := httptest.NewRecorder()
	w.Header().Set(allowOrigin, "*")
	ShareRefusal(s.watch(w, "GET /a", app))
	if h := w.Header(); h.Get(allowOrigin) != "*" || h[allowCredentials] != nil || h.Get(exposeHeaders) != exposed {
		t.Errorf("got %v", h)
	}
}
