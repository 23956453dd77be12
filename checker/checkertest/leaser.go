package checkertest

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
)

// Leaser tests a full store, and its responses if it is a checker.Replayer.
// It starts no subtests, so it can run in a synctest bubble.
func Leaser(t *testing.T, store checker.Leaser, clock Clock) {
	t.Helper()
	scenarios := []func(scenario){
		oneOfManyWins, guardsUntilItsTimeEnds, lingersWithoutGuarding, releaseLetsARetryRun,
		renewalKeepsItRunning, aLapsedLeaseIsUnknown, aFormerOwnerChangesNothing, callsAreSafeToRepeat,
		aLateClaimHasNoEffect, aLostRecordIsRestored, forgetReleases,
	}
	if _, ok := store.(checker.Replayer); ok {
		scenarios = append(scenarios, responsesComeBackWhole)
	}
	for _, keyed := range []bool{false, true} {
		for _, run := range scenarios {
			run(scenario{t, store, clock, newID(), keyed})
		}
	}
}

// scenario is one part of the suite. It has an ID to itself.
type scenario struct {
	*testing.T
	store checker.Leaser
	clock Clock
	id    checker.ID
	keyed bool
}

// attempt returns a claim of a new owner, with a lease of 2 units and a TTL of 4.
func (s scenario) attempt() checker.Claim {
	return checker.Claim{
		ID: s.id, Owner: rand.Uint64(), Proof: checker.Proof{0: 1, 31: 2},
		Lease: 2 * s.clock.Unit, TTL: 4 * s.clock.Unit, Keyed: s.keyed, Client: "192.0.2.1",
	}
}

func (s scenario) advance(units float64) {
	s.clock.Advance(time.Duration(units * float64(s.clock.Unit)))
}

func (s scenario) check(err error) {
	s.Helper()
	if err != nil {
		s.Error(err)
	}
}

func (s scenario) wins(c checker.Claim) checker.Claim {
	s.Helper()
	record, err := s.store.Claim(s.Context(), c)
	s.check(err)
	if !record.HeldBy(c) {
		s.Errorf("the claim lost to a %v record, want it to win", record.State)
	}
	return c
}

func (s scenario) loses(c checker.Claim, want checker.State) checker.Record {
	s.Helper()
	record, err := s.store.Claim(s.Context(), c)
	s.check(err)
	if record.HeldBy(c) || record.State != want {
		s.Errorf("the claim found a %v record (won: %v), want a loss to a %v one", record.State, record.HeldBy(c), want)
	}
	return record
}

func (s scenario) settle(c checker.Claim, state checker.State, units time.Duration) {
	s.Helper()
	s.check(s.store.Settle(s.Context(), c, checker.Outcome{State: state, Keep: units * s.clock.Unit}))
}

func (s scenario) renew(c checker.Claim, want bool) {
	s.Helper()
	held, err := s.store.Renew(s.Context(), c)
	s.check(err)
	if held != want {
		s.Errorf("Renew = %v, want %v", held, want)
	}
}

func (s scenario) shows(want checker.State) checker.Record {
	s.Helper()
	record, err := s.store.Inspect(s.Context(), s.id)
	s.check(err)
	if record.State != want {
		s.Errorf("Inspect shows %v, want %v", record.State, want)
	}
	return record
}

func oneOfManyWins(s scenario) {
	for _, when := range []string{"a new id", "a released id"} {
		winners := race(func() bool {
			c := s.attempt()
			record, err := s.store.Claim(s.Context(), c)
			s.check(err)
			return record.HeldBy(c)
		})
		if winners != 1 {
			s.Errorf("%d concurrent claims won %s, want 1", winners, when)
		}
		winner := s.attempt()
		winner.Owner = s.shows(checker.Running).Owner
		s.settle(winner, checker.Released, 0)
	}
}

func guardsUntilItsTimeEnds(s scenario) {
	s.shows(checker.None)
	first := s.wins(s.attempt())
	s.advance(1)
	s.settle(first, checker.Done, 4)
	s.advance(3)
	other := s.attempt()
	other.Proof = checker.Proof{}
	record := s.loses(other, checker.Done)
	if record.Owner != first.Owner || record.Proof != first.Proof || record.Left <= 0 || record.Left > s.clock.Unit {
		s.Errorf("a duplicate sees %+v, want the first's owner and proof, and at most %v left", record, s.clock.Unit)
	}
	s.advance(1.5)
	s.wins(s.attempt())
}

func lingersWithoutGuarding(s scenario) {
	s.settle(s.wins(s.attempt()), checker.Done, 0)
	if record := s.shows(checker.Done); record.Left != 0 {
		s.Errorf("a record kept for no time has %v left", record.Left)
	}
	s.wins(s.attempt())
}

func releaseLetsARetryRun(s scenario) {
	s.settle(s.wins(s.attempt()), checker.Released, 4)
	s.wins(s.attempt())
}

func renewalKeepsItRunning(s scenario) {
	first := s.wins(s.attempt())
	for range 7 {
		s.advance(1)
		s.renew(first, true)
	}
	retry := s.attempt()
	retry.RetryUnknown = true
	s.loses(retry, checker.Running)
}

func aLapsedLeaseIsUnknown(s scenario) {
	s.wins(s.attempt())
	s.advance(3)
	s.loses(s.attempt(), checker.Unknown)
	stranger := s.attempt()
	stranger.RetryUnknown, stranger.Proof[31] = true, 9
	s.loses(stranger, checker.Unknown)
	s.advance(3.5)
	s.settle(s.wins(s.attempt()), checker.Unknown, 4)
	s.loses(s.attempt(), checker.Unknown)
	retry := s.attempt()
	retry.RetryUnknown = true
	s.wins(retry)
}

func aFormerOwnerChangesNothing(s scenario) {
	former := s.wins(s.attempt())
	s.advance(3)
	retry := s.attempt()
	retry.RetryUnknown = true
	s.wins(retry)
	s.renew(former, false)
	s.settle(former, checker.Released, 0)
	s.settle(former, checker.Done, 4)
	if !s.shows(checker.Running).HeldBy(retry) {
		s.Error("a former owner changed the record")
	}
}

func callsAreSafeToRepeat(s scenario) {
	first := s.wins(s.wins(s.attempt()))
	s.settle(first, checker.Done, 4)
	s.settle(first, checker.Released, 0)
	s.renew(first, false)
	s.loses(first, checker.Done)
}

func aLateClaimHasNoEffect(s scenario) {
	late := s.attempt()
	s.settle(late, checker.Released, 4)
	s.loses(late, checker.Released)
	s.wins(s.attempt())
}

func aLostRecordIsRestored(s scenario) {
	s.renew(s.attempt(), true)
	s.loses(s.attempt(), checker.Running)
}

func forgetReleases(s scenario) {
	first := s.wins(s.attempt())
	for _, want := range []bool{true, false} {
		guarded, err := s.store.Forget(s.Context(), s.id)
		s.check(err)
		if guarded != want {
			s.Errorf("Forget = %v, want %v", guarded, want)
		}
	}
	s.renew(first, false)
	s.settle(first, checker.Done, 4)
	s.wins(s.attempt())
}

func responsesComeBackWhole(s scenario) {
	for _, size := range []int{1, 4038, 4039, 4040, 1 << 20, 0} {
		response := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(response)
		outcome := checker.Outcome{State: checker.Done, Keep: 2 * s.clock.Unit, Response: response}
		s.check(s.store.Settle(s.Context(), s.wins(s.attempt()), outcome))
		for _, record := range []checker.Record{s.loses(s.attempt(), checker.Done), s.shows(checker.Done)} {
			if !bytes.Equal(record.Response, response) {
				s.Errorf("a response of %d bytes came back changed, with %d", size, len(record.Response))
			}
		}
		s.advance(2.5)
	}
}
