package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

const (
	// formWindow and scriptWindow are how long after the first POST's end its
	// answer is promised to a duplicate, less an allowance for the way to Caddy.
	formWindow   = 4 * time.Second
	scriptWindow = 700 * time.Millisecond
)

var visitCount atomic.Int64

// visit is one try at a scenario. It has a host name of its own, so it starts without cookies.
type visit struct {
	scenario
	browser *browser
	link    *link
	host    string
}

// run checks a scenario. A busy machine can hold up a click until the form has gone or
// the time-to-live is over. Such a visit is not the scenario, so it is made again.
func (s scenario) run(t *testing.T, b *browser, targets []string) {
	for margin := 500 * time.Millisecond; margin < 10*time.Second; margin *= 2 {
		v := s.newVisit(t, b, targets, margin)
		v.prepare(t, b, "http://"+v.host+":"+v.link.port)
		v.clickRepeatedly(t)
		pageErr := v.awaitEnd(t)
		posts := v.link.postLog()
		if posts[len(posts)-1].sent.After(v.firstEnd().Add(formWindow)) {
			t.Logf("again, since a click came too late:\n%v", v.link)
			continue
		}
		v.check(t, pageErr)
		if t.Failed() {
			t.Logf("the exchanges:\n%v", v.link)
			return
		}
		if len(posts) >= s.minPosts() {
			t.Logf("%d POSTs in %v", len(posts), posts[len(posts)-1].sent.Sub(posts[0].sent).Round(time.Millisecond))
			return
		}
		t.Logf("again, since only %d of %d POSTs were sent:\n%v", len(posts), s.minPosts(), v.link)
	}
	t.Error("the browser never sent the scenario's POSTs in time")
}

// newVisit makes slow answers outlast the clicks by margin.
func (s scenario) newVisit(t *testing.T, b *browser, targets []string, margin time.Duration) *visit {
	name := fmt.Sprint("visit", visitCount.Add(1))
	s.flow = s.named(name)
	v := &visit{scenario: s, browser: b, host: name + "." + s.app + ".localhost"}
	if s.needsLogin {
		v.logIn(t, targets)
	}

	v.link = &link{targets: targets, latency: s.latency}
	slowness := time.Duration(s.clicks-1)*s.gap + margin
	switch s.slow {
	case "post":
		v.link.postDelay = slowness
	case "page":
		v.link.pageDelay = slowness
	case "both":
		v.link.postDelay, v.link.pageDelay = slowness, margin
	}
	v.link.start(t)
	return v
}

// logIn goes over a link of its own, which is fast and leaves the visit's log clean.
func (v *visit) logIn(t *testing.T, targets []string) {
	l := (&link{targets: targets}).start(t)
	djangoLogin.prepare(t, v.browser, "http://"+v.host+":"+l.port)
	v.browser.click(t)
	v.browser.awaitText(t, djangoLogin.success)
}

func (v *visit) clickRepeatedly(t *testing.T) {
	next := time.Now().Add(v.gap)
	v.browser.click(t)
	// A busy browser would merge clicks that it has not yet acted on into one POST.
	eventually(t, "the first POST", func() bool { return len(v.link.postLog()) > 0 })
	for click := 2; click <= v.clicks; click++ {
		time.Sleep(time.Until(next))
		next = time.Now().Add(v.gap)
		v.browser.clickIfStillThere(t)
		if v.maxPosts == 0 {
			v.awaitPosts(min(click, v.minPosts()))
		}
	}
}

// awaitPosts gives the browser a moment to send that many POSTs.
func (v *visit) awaitPosts(count int) {
	for deadline := time.Now().Add(time.Second); len(v.link.postLog()) < count && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
	}
}

// awaitEnd waits until all is answered and the success page shows. It returns an
// error if the browser has come to rest on another page.
func (v *visit) awaitEnd(t *testing.T) error {
	for rests := 0; ; rests++ {
		testenv.Eventually(t, time.Minute, v.link.checkIdle)
		err := v.browser.shows(v.success)
		if (err == nil && v.link.checkIdle() == nil) || rests > 200 {
			return err
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// firstEnd is the earliest time at which the first POST can have ended in the application.
func (v *visit) firstEnd() time.Time {
	first := v.link.postLog()[0]
	if first.status == 0 {
		return first.sent.Add(v.link.postDelay)
	}
	return first.ended
}

func (v *visit) check(t *testing.T, pageErr error) {
	if pageErr != nil {
		t.Error(pageErr)
	}
	count := get("/count?name="+url.QueryEscape(v.row), "Host: "+v.host)
	equal(t, "rows", count.send(t.Context(), client, "http://"+v.link.targets[0]).body, "1")

	// A late script may be refused and still end well, if another click's answer has moved the page on.
	for i, post := range v.link.postLog() {
		late := v.readsData && post.sent.After(v.firstEnd().Add(scriptWindow))
		if post.status >= http.StatusBadRequest && (!late || post.status != http.StatusConflict) {
			t.Errorf("POST %d got %d", i+1, post.status)
		}
	}
}
