package clicklimit

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/exchange/exchangetest"
)

func TestTheStricterLegacySetStays(t *testing.T) {
	const ours = "[10] [9] [946684860]" // a minute after the start of a synctest bubble
	for backend, want := range map[string]string{
		"":            ours,
		"100 50 30":   ours,
		"100 3 30":    "[100] [3] [30]",
		"100 3":       "[100] [3] []",
		"100":         ours,
		"100 many 30": ours,
		"100 9 30":    ours,
		"100 9 90":    "[100] [9] [90]",
	} {
		story(t, func(r *rig) {
			config := limit("a", 10, time.Minute)
			config.Headers = LegacyHeaders
			r.add(config)
			w := httptest.NewRecorder()
			x := exchangetest.New(w, exchangetest.Request(r.t.Context(), "GET /", ""), func(w http.ResponseWriter, _ *http.Request) {
				for i, value := range strings.Fields(backend) {
					w.Header().Add([]string{legacyLimit, legacyRemaining, legacyReset}[i], value)
				}
				w.WriteHeader(http.StatusOK)
			})
			err := r.limiters[0].Serve(x, new(Trail))
			h := w.Result().Header
			if got := fmt.Sprint(h[legacyLimit], h[legacyRemaining], h[legacyReset]); got != want || err != nil {
				r.t.Errorf("with %q from the backend: got %s, %v; want %s", backend, got, err, want)
			}
		})
	}
}

func TestABackendsResetIsReadInThreeSpellings(t *testing.T) {
	soon := time.Now().Unix() + 100
	for _, text := range []string{"100", decimal(soon), decimal(soon * 1000)} {
		if got := resetTime(text); got < soon || got > soon+30 {
			t.Errorf("%s gives %d, want %d", text, got, soon)
		}
	}
}
