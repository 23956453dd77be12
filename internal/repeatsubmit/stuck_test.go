package repeatsubmit

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/repeatsubmit/label"
)

func (r *rig) stuck() []checker.StuckClaim {
	r.t.Helper()
	page, err := r.guards[0].Lists()[0].ListStuck(r.t.Context(), checker.Position{}, 10)
	equal(r.t, "error", err, nil)
	return page.Claims
}

func timesOut(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusGatewayTimeout) }

func TestAnUnknownOutcomeIsNamedAndListed(t *testing.T) {
	const key = "8e03978e-40d5-43e8-bc93-6894a57f9324"
	story(t, defaults(), func(r *rig) {
		equal(t, "the id of a success", r.post().is("201").Header().Get(idHeader), "")
		r.app = timesOut
		header := r.do("POST /pay/"+key+"/now?card=1", "", "Idempotency-Key: "+key, "Origin: https://a.test", loggedIn).Header()
		equal(t, "what a script may read", header.Get("Access-Control-Expose-Headers"), idHeader)

		stuck := r.stuck()
		if len(stuck) != 1 || !slices.Contains(r.guards[0].IDsOfKey("shop.test", key), stuck[0].ID) {
			t.Fatalf("the list has %+v, want the one claim of the key", stuck)
		}
		equal(t, "the id", header.Get(idHeader), stuck[0].ID.String())
		want := label.Label{Method: "POST", Path: "/pay/*/now", Started: time.Now().UTC(), Key: label.TagOf("shop.test", key)}
		equal(t, "the label", label.Decode(stuck[0].Label), want)
	})
}

func TestADryRunChangesNoAnswerAndIsMarked(t *testing.T) {
	config := defaults()
	config.DryRun = true
	story(t, config, func(r *rig) {
		r.app = timesOut
		equal(t, "the id", r.post().is("504").Header().Get(idHeader), "")
		equal(t, "the mark", label.Decode(r.stuck()[0].Label).DryRun, true)
	})
}

func TestTheMarkOfAnUndoIsNeverListed(t *testing.T) {
	story(t, defaults(), func(r *rig) {
		r.do("DELETE /like", "", loggedIn).is("201")
		for range 40 {
			equal(t, "stuck claims", len(r.stuck()), 0)
			time.Sleep(500 * time.Millisecond)
		}
	})
}
