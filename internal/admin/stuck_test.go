package admin_test

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/admin"
	"github.com/caddyrequestguard/caddy-requestguard/internal/admin/admintest"
	"github.com/caddyrequestguard/caddy-requestguard/internal/repeatsubmit/label"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

func TestStuckRequestsComeInPages(t *testing.T) {
	s := admintest.Start(t)
	var want, got []string
	for i := range byte(7) {
		want = append(want, s.Stick(checker.ID{i}, label.Label{Method: "POST"}))
		s.Stick(checker.ID{i, 1}, label.Label{IsAlias: true})
	}
	for after, pages := "", 1; ; pages++ {
		response, err := http.Get("http://" + s.Address + admin.Prefix + "submissions?state=unknown&n=3&after=" + after)
		testenv.Must(t, err)
		var page admin.SubmissionList
		testenv.Must(t, json.NewDecoder(response.Body).Decode(&page))
		testenv.Must(t, response.Body.Close())
		for _, one := range page.Submissions {
			got = append(got, one.ID)
		}
		if after = page.Next; after == "" {
			if pages != 3 || !slices.Equal(got, want) {
				t.Errorf("%d pages have %v, want 3 with %v", pages, got, want)
			}
			return
		}
	}
}

func TestFindingAKey(t *testing.T) {
	s := admintest.Start(t)
	id := s.Stick(checker.ID{1}, label.Label{Method: "POST", Path: "/pay", Key: label.TagOf("shop.test", "k1")})
	expect(t, s, `GET submissions?host=SHOP.test:443 {"key": "k1"}`, `[{"id":"`+id+`","method":"POST","path":"/pay"`)
	expect(t, s, `GET submissions?host=other.test {"key": "k1"}`, `{"submissions":[]}`)
	expect(t, s, `GET submissions?host=shop.test {"key": "k2"}`, `{"submissions":[]}`)

	finished := checker.Claim{ID: s.IDsOfKey("shop.test", "k2")[0]}
	testenv.Must(t, s.Claims.Settle(t.Context(), finished, checker.Outcome{State: checker.Done, Keep: time.Hour}))
	expect(t, s, `GET submissions?host=shop.test {"key": "k2"}`, `"state":"done"`)
	expect(t, s, `GET submissions?host=shop.test&state=unknown {"key": "k2"}`, `{"submissions":[]}`)
}

func TestAClaimIsResolvedWithItsTwin(t *testing.T) {
	for line, want := range map[string]string{`PUT {"state": "done"}`: `"state":"done"`, "DELETE ": "404"} {
		s := admintest.Start(t)
		own := s.Stick(checker.ID{1}, label.Label{Twin: checker.ID{2}})
		alias := s.Stick(checker.ID{2}, label.Label{Twin: checker.ID{1}, IsAlias: true})
		method, body, _ := strings.Cut(line, " ")
		expect(t, s, method+" submissions/"+own+" "+body, "200")
		expect(t, s, "GET submissions/"+own, want)
		expect(t, s, "GET submissions/"+alias, want)
		expect(t, s, "GET submissions?state=unknown", `{"submissions":[]}`)
	}
}

func TestMistakesWithSubmissionsAreNamed(t *testing.T) {
	s := admintest.Start(t)
	running := checker.Claim{ID: checker.ID{1}, Owner: 1, Lease: time.Hour, TTL: time.Hour}
	_, err := s.Claims.Claim(t.Context(), running)
	testenv.Must(t, err)
	put := "PUT submissions/" + running.ID.String()
	for line, want := range map[string]string{
		"GET submissions":                            `400 {"error":"write ?state=unknown`,
		"GET submissions?state=done":                 `400 {"error":"write ?state=unknown`,
		"GET submissions?state=unknown&n=1001":       "n must be from 1 to 1000",
		"GET submissions?state=unknown&after=abc":    "after must be",
		"GET submissions?state=unknown&type=redis":   `404 {"error":"no repeat_submit has a store of the type`,
		"GET submissions?host=a&key=k":               "Caddy logs this URL",
		"GET submissions?host=a":                     "takes ?host= and the body",
		`GET submissions {"key": "k"}`:               "takes ?host= and the body",
		`GET submissions?host=a&n=1 {"key": "k"}`:    "have no pages",
		`GET submissions?host=a&state=x {"key":"k"}`: "state can only be unknown",
		put:                            "the body must be",
		put + ` {"state": "released"}`: "use DELETE",
		put + ` {"state": "done"}`:     `409 {"error":"the request is running`,
	} {
		expect(t, s, line, want)
	}
}
