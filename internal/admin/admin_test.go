package admin_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/admin"
	"github.com/caddyrequestguard/caddy-requestguard/internal/admin/admintest"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// expect sends "METHOD path" or "METHOD path body", and looks for want in the status and body.
func expect(t *testing.T, s *admintest.Server, line, want string) {
	t.Helper()
	method, path, _ := strings.Cut(line, " ")
	path, sent, _ := strings.Cut(path, " ")
	request, err := http.NewRequest(method, "http://"+s.Address+admin.Prefix+path, strings.NewReader(sent))
	testenv.Must(t, err)
	response, err := http.DefaultClient.Do(request)
	testenv.Must(t, err)
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	if got := fmt.Sprintf("%d %s", response.StatusCode, body); !strings.Contains(got, want) {
		t.Errorf("%s: got %s, want %s", line, got, want)
	}
}

func TestClicksAndLimits(t *testing.T) {
	s := admintest.Start(t)
	s.Click("ann", 3)
	s.Click("=1+1", 1)
	expect(t, s, "GET zones", `"zone":"api","recorded":true`)
	expect(t, s, "GET clicks/api?user=ann", `"user":"ann","clicks":2,"rejected":1`)
	expect(t, s, "GET clicks/api/top?n=1", `[{"user":"ann","clicks":2,"rejected":1}]`)
	expect(t, s, "GET clicks/api/history?user=ann&from=1h&step=365d", `"clicks":2,"rejected":1`)
	expect(t, s, "GET clicks/api/export?totals", "api,'=1+1,1,0\n")
	expect(t, s, "GET limits/api?user=ann", `"banned":true`)
	expect(t, s, "DELETE limits/api?user=ann", `"banned":false`)
	expect(t, s, "DELETE clicks/api?user=ann", `"clicks":0,"rejected":0`)
	expect(t, s, "GET limits/api?user=2001:db8::1", `"user":"2001:db8::/64"`)
}

func TestTargetsAndPeriods(t *testing.T) {
	s := admintest.Start(t)
	expect(t, s, "GET clicks/api/targets", `200 {"targets":[]}`)
	s.ClickOn("/buy", "ann", 1)
	s.ClickOn("/like?token=1", "ann", 3)
	s.ClickOn("/buy", "bob", 2)
	for line, want := range map[string]string{
		"targets":                        `{"targets":[{"target":"/buy","clicks":3,"rejected":0},{"target":"/like","clicks":1,"rejected":2}]}`,
		"targets?user=bob":               `{"targets":[{"target":"/buy","clicks":2,"rejected":0}]}`,
		`targets {"user":"bob"}`:         `{"targets":[{"target":"/buy","clicks":2,"rejected":0}]}`,
		"targets?to=1h":                  `{"targets":[]}`,
		"top?target=/buy":                `[{"user":"bob","clicks":2,"rejected":0},{"user":"ann","clicks":1,"rejected":0}]`,
		"top?by=Rejected":                `{"users":[{"user":"ann","clicks":2,"rejected":2}]}`,
		"top?from=1h&n=1":                `{"users":[{"user":"ann","clicks":2,"rejected":2}]}`,
		"top?from=yesterday&to=now&n=1":  `{"users":[{"user":"ann",`,
		"top?to=2999-01-01+12:00&n=1":    `{"users":[{"user":"ann",`,
		"top?from=2h&to=1h":              `{"users":[]}`,
		"peaks?target=/buy":              `"users":2,"median":1,`,
		"export?totals&target=/like":     "rejected\napi,ann,1,2\n",
		"history?target=/like&step=365d": `"clicks":1,"rejected":2`,
		"history?from=2020-01-02&to=2020-01-03&step=1d&timezone=Asia/Shanghai": `"points":[{"time":"2020-01-02T00:00:00+08:00",`,
	} {
		expect(t, s, "GET clicks/api/"+line, want)
	}
}

func TestErasingSaysWhatItDid(t *testing.T) {
	s := admintest.Start(t)
	s.Click("ann", 3)
	s.Click("192.0.2.7", 1) // a name that looks like an address
	expect(t, s, `PUT overrides/api {"user":"ann","limit":[{"n":9,"window":"1m"}]}`, "200")
	expect(t, s, "GET users?user=ann", `"clicks":2,"rejected":1}]}`)
	expect(t, s, "DELETE users?user=ann", `"erased":{"clicks":2,"rejected":1,"budget":true,"ban":true,"override":true}`)
	expect(t, s, "DELETE users?user=ann", `"erased":{"clicks":0,"rejected":0,"budget":false,"ban":false,"override":false}`)
	expect(t, s, "DELETE clicks/api?user=192.0.2.7", `"erased":{"clicks":1,"rejected":0}`)
	expect(t, s, "GET clicks/api/targets", `{"targets":[]}`)
	expect(t, s, "GET overrides/api", `{"overrides":[]}`)
}

func TestReleasingAClaim(t *testing.T) {
	s, claim := admintest.Start(t), checker.Claim{ID: checker.ID{1}, Owner: 1}
	testenv.Must(t, s.Claims.Settle(t.Context(), claim, checker.Outcome{State: checker.Unknown, Keep: time.Hour}))
	path := "submissions/" + claim.ID.String()
	expect(t, s, "GET "+path, `"state":"unknown"`)
	expect(t, s, "GET "+path+"?type=redis", "404")
	expect(t, s, "DELETE "+path, `"state":"released"`)
	expect(t, s, "GET "+path, "404")
}

func TestMistakesAreNamed(t *testing.T) {
	s := admintest.Start(t)
	for line, want := range map[string]string{
		"GET nothing":                          `404 {"error":"no such path`,
		"POST zones":                           `405 {"error":"zones does not take POST`,
		"GET clicks/other?user=a":              "the zones are [api]",
		"GET clicks/api":                       `400 {"error":"name one user`,
		"GET clicks/api?usr=a":                 "unknown parameter",
		"GET clicks/api/top?n=0":               "n must be from 1",
		"GET clicks/api/history?from=tuesday":  "from must be like",
		"GET clicks/api/history?step=90s":      "whole minutes",
		"GET clicks/api/top?from=7":            "from must be like",
		"GET clicks/api/top?from=20300131":     "from must be like",
		"GET users":                            "name one user",
		"GET clicks/api/top?by=name":           "clicks or rejected",
		"GET clicks/api/top?target=(other)":    "other than (other)",
		"GET clicks/api/top?from=1h&to=2h":     "from must be before to",
		"GET clicks/api/history?timezone=Mars": "is unknown",
		"GET users?user=a&zone=other":          "the zones are [api]",
		"GET duplicates":                       "no repeat_submit",
		"GET submissions/12":                   "64 hex digits",
	} {
		expect(t, s, line, want)
	}
}
