package checkertest

import (
	"slices"
	"strings"
	"testing"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
)

// Lister tests what a checker.Lister adds to a Leaser. The store may hold other claims.
// It starts no subtests, so it can run in a synctest bubble.
func Lister(t *testing.T, store checker.Lister, clock Clock) {
	t.Helper()
	scenarios := []func(listing){
		anUnknownOutcomeIsListed, aLapsedLeaseIsListed, whatBlocksNothingIsNotListed,
		aRetryTakesThePlaceOfAStuckClaim, confirmEndsOnlyAStuckClaim, pagesHaveEachClaimOnce,
	}
	for _, keyed := range []bool{false, true} {
		for _, run := range scenarios {
			run(listing{scenario{t, store, clock, newID(), keyed}, store})
		}
	}
}

// listing is a scenario on a Lister.
type listing struct {
	scenario
	lister checker.Lister
}

// longLabel has the greatest length, and bytes that are no text.
var longLabel = "\x00\xff" + strings.Repeat("x", checker.MaxLabel-2)

func (l listing) labelled(label string) checker.Claim {
	c := l.attempt()
	c.Label = label
	return c
}

// all reads the whole list, in pages of three.
func (l listing) all() (claims []checker.StuckClaim) {
	l.Helper()
	const n = 3
	for after := (checker.Position{}); ; {
		page, err := l.lister.ListStuck(l.Context(), after, n)
		l.check(err)
		for _, c := range page.Claims {
			if c.Compare(after) <= 0 || !c.IsStuck() || len(page.Claims) > n {
				l.Fatalf("behind %v, a page of %d has %+v", after, len(page.Claims), c)
			}
			after = c.Position
		}
		claims = append(claims, page.Claims...)
		if len(page.Claims) < n {
			return claims
		}
	}
}

// lists checks that the scenario's ID is listed for just these claims.
func (l listing) lists(want ...checker.Claim) {
	l.Helper()
	got := slices.DeleteFunc(l.all(), func(c checker.StuckClaim) bool { return c.ID != l.id })
	isAlike := func(got checker.StuckClaim, want checker.Claim) bool {
		return got.Owner == want.Owner && got.Proof == want.Proof && got.Label == want.Label
	}
	if !slices.EqualFunc(got, want, isAlike) {
		l.Errorf("the list has %+v, want %+v", got, want)
	}
}

func (l listing) confirm(owner uint64, want bool) {
	l.Helper()
	confirmed, err := l.lister.Confirm(l.Context(), l.id, owner)
	l.check(err)
	if confirmed != want {
		l.Errorf("Confirm = %v, want %v", confirmed, want)
	}
}

func anUnknownOutcomeIsListed(l listing) {
	c := l.wins(l.labelled("at first"))
	l.lists()
	c.Label = longLabel
	l.settle(c, checker.Unknown, 4)
	l.lists(c)
	if record := l.shows(checker.Unknown); record.Label != c.Label || len(record.Response) > 0 {
		l.Errorf("Inspect shows the label %q and a response of %d bytes", record.Label, len(record.Response))
	}
	l.advance(4.5)
	l.lists()
}

func aLapsedLeaseIsListed(l listing) {
	c := l.wins(l.labelled(longLabel))
	l.advance(3)
	l.lists(c)
	for range 5 {
		l.renew(c, true)
		l.lists()
		l.advance(1)
	}
	l.advance(2)
	l.lists(c)
	l.settle(c, checker.Done, 4)
	l.lists()
}

func whatBlocksNothingIsNotListed(l listing) {
	l.settle(l.wins(l.labelled("kept for no time")), checker.Unknown, 0)
	l.lists()
	l.settle(l.wins(l.labelled("forgotten")), checker.Unknown, 4)
	_, err := l.store.Forget(l.Context(), l.id)
	l.check(err)
	l.lists()

	mark := l.attempt()
	mark.TTL = 0
	l.renew(l.wins(mark), true)
	for range 3 {
		l.lists()
		l.advance(1)
	}
}

func aRetryTakesThePlaceOfAStuckClaim(l listing) {
	l.settle(l.wins(l.labelled("first")), checker.Unknown, 4)
	retry := l.labelled("retry")
	retry.RetryUnknown = true
	l.wins(retry)
	l.lists()
	l.advance(3)
	l.lists(retry)
}

func confirmEndsOnlyAStuckClaim(l listing) {
	l.confirm(0, false)
	c := l.wins(l.labelled("slow"))
	l.confirm(c.Owner, false)
	l.advance(3)
	l.confirm(c.Owner+1, false)
	l.confirm(c.Owner, true)
	l.confirm(c.Owner, false)
	l.lists()
	l.renew(c, false)
	l.settle(c, checker.Released, 0)

	retry := l.attempt()
	retry.RetryUnknown = true
	record := l.loses(retry, checker.Done)
	if record.Proof != c.Proof || len(record.Response) > 0 || record.Left > 3*l.clock.Unit || record.Left < 2*l.clock.Unit {
		l.Errorf("a confirmed claim is %+v, want its proof, no response and three units left", record)
	}
	l.advance(3.5)
	c = l.wins(l.labelled("failed"))
	l.settle(c, checker.Unknown, 4)
	l.confirm(c.Owner, true)
	l.loses(retry, checker.Done)
}

func pagesHaveEachClaimOnce(l listing) {
	stuck := make(map[checker.ID]bool)
	for i := range 14 {
		l.id = newID()
		state := []checker.State{checker.Unknown, checker.Done}[i%2]
		l.settle(l.wins(l.labelled("one of many")), state, 40)
		stuck[l.id] = state == checker.Unknown
	}
	times := make(map[checker.ID]int)
	for _, c := range l.all() {
		times[c.ID]++
	}
	for id, isStuck := range stuck {
		if times[id] > 1 || (times[id] == 1) != isStuck {
			l.Errorf("a claim (stuck: %v) is listed %d times", isStuck, times[id])
		}
	}
}
