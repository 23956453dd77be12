package repeatsubmit

import (
	"io"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/answer"
)

func releasingOnEnvelopes() Config {
	config := defaults()
	config.ReleaseOn.JSON = []answer.Member{{Path: "code", Value: "500"}}
	config.ReleaseOn.Headers = []answer.Header{{Name: "X-Failed"}}
	return config
}

func answers(status int, body, header string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set(header, strconv.Itoa(len(body)))
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func TestReleaseOnAHeaderOrJSON(t *testing.T) {
	for _, c := range []struct {
		status              int
		body, header, retry string
	}{
		{200, `{"code":500}`, "Content-Length", "200"},
		{200, `{"code":500}`, "X-Length", "200"},
		{200, `{"code":0}`, "Content-Length", "200 replayed"},
		{200, `{"code":500,`, "X-Length", "200 replayed"},
		{200, `{"code":0}`, "X-Failed", "200"},
		{422, `{"code":0}`, "X-Length", "422"},
		{503, `{"code":500}`, "X-Length", "503"},
		{503, `{"code":0}`, "X-Length", "409 outcome_unknown"},
		{503, `{"code":0}`, "Content-Length", "409 outcome_unknown"},
	} {
		story(t, releasingOnEnvelopes(), func(r *rig) {
			r.app = answers(c.status, c.body, c.header)
			r.post("Idempotency-Key: 1").is(strconv.Itoa(c.status))
			r.post("Idempotency-Key: 1").is(c.retry)
		})
	}
}

func TestAnEnvelopeReleasesBeforeItsResponseEnds(t *testing.T) {
	story(t, releasingOnEnvelopes(), func(r *rig) {
		r.app = func(w http.ResponseWriter, req *http.Request) {
			answers(200, `{"code":500}`, "X-Length")(w, req)
			time.Sleep(time.Second)
		}
		r.begin("POST /orders", "item=1")
		r.post().is("200")
	})
}

func TestADeleteThatFailsInItsEnvelopeUndoesNothing(t *testing.T) {
	for body, want := range map[string]string{`{"code":500}`: "409 duplicate", `{"code":0}`: "201"} {
		story(t, releasingOnEnvelopes(), func(r *rig) {
			r.post(loggedIn).is("201")
			time.Sleep(time.Second)
			r.app = answers(200, body, "X-Length")
			r.do("DELETE /orders", "", loggedIn).is("200")
			r.app = nil
			r.post(loggedIn).is(want)
		})
	}
}
