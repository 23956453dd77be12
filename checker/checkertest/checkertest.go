// Package checkertest checks a store against the contract of package checker.
// Call Checker or Leaser from a test of your store.
package checkertest

import (
	"crypto/rand"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
)

// Clock lets the suite move a store's time.
type Clock struct {
	// Advance moves the store's clock on. It may be time.Sleep.
	Advance func(time.Duration)
	// Unit is the suite's shortest span. With a real clock it must be far
	// longer than a call to the store, and at most a second.
	Unit time.Duration
}

func newID() (id checker.ID) {
	_, _ = rand.Read(id[:]) // never fails
	return id
}

// race makes 64 attempts at once, and returns how many of them won.
func race(attempt func() bool) int64 {
	var winners atomic.Int64
	var group sync.WaitGroup
	for range 64 {
		group.Go(func() {
			if attempt() {
				winners.Add(1)
			}
		})
	}
	group.Wait()
	return winners.Load()
}

// Checker tests a checker.Checker. It starts no subtests, so it can run
// in a synctest bubble.
func Checker(t *testing.T, store checker.Checker, clock Clock) {
	t.Helper()
	isDuplicate := func(id checker.ID) bool {
		duplicate, err := store.IsDuplicate(t.Context(), id, 4*clock.Unit)
		if err != nil {
			t.Error(err)
		}
		return duplicate
	}
	id := newID()
	if n := race(func() bool { return !isDuplicate(id) }); n != 1 {
		t.Errorf("%d concurrent calls were first, want 1", n)
	}
	other := id
	other[len(other)-1]++
	if isDuplicate(other) {
		t.Error("an id that differs in its last byte was a duplicate")
	}
	clock.Advance(3 * clock.Unit)
	if !isDuplicate(id) {
		t.Error("an id was forgotten before its time")
	}
	clock.Advance(2 * clock.Unit)
	if isDuplicate(id) {
		t.Error("an id outlived its time; duplicates must not extend it")
	}
}
