package redisclaims

import (
	"sync"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/entry"
)

// beatPause is the time between two signs of life. watchlist.lua misses a node after three.
const beatPause = time.Second

// watcher is the state of this node's reports to the watchlist.
type watcher struct {
	// node is this store's name among the nodes.
	node   string
	worker *worker

	// reporting is held while a report is on its way, which keeps reports in order.
	reporting sync.Mutex
	beatAt    time.Time
	search    search

	mu     sync.Mutex
	unsent map[attempt]unsentUpdate
}

type unsentUpdate struct {
	left time.Duration
	// isFirst is set if the watchlist has not heard of the attempt.
	isFirst bool
}

// watch works out what a step means for the watchlist.
func (s *Store) watch(step *entry.Step, result entry.Result, err error) {
	own := attempt{step.Claim.ID, step.Claim.Owner}
	switch {
	case result.Record.IsStuck(): // whatever has kept it off the list, it is on it once it has blocked a retry
		s.queue(update{attempt{own.id, result.Record.Owner}, result.Record.Left})
	case step.Verb == entry.Settle && step.Outcome.State == checker.Unknown && step.Outcome.Keep > 0:
		stuck := update{own, step.Outcome.Keep}
		s.queue(stuck)
		if err == nil {
			_ = s.sendUpdates(stuck) // at once too, so that all nodes list it by the time its client hears of it
		}
	case !result.Changed:
	case step.Verb == entry.Confirm:
		s.queue(update{attempt: own})
	case step.Claim.TTL == 0: // it ends with its lease, and so is never stuck
	case step.Verb == entry.Settle:
		s.queue(update{attempt: own})
	case step.Verb == entry.Claim:
		s.enqueue(own, unsentUpdate{left: lifetimeOf(step), isFirst: true})
	default:
		s.queue(update{own, lifetimeOf(step)})
	}
}

// queue leaves an update for the next report.
func (s *Store) queue(u update) { s.enqueue(u.attempt, unsentUpdate{left: u.left}) }

func (s *Store) enqueue(a attempt, u unsentUpdate) {
	w := &s.watcher
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case u.left == 0 && w.unsent[a].isFirst:
		delete(w.unsent, a)
	case len(w.unsent) < maxUnsentNotes: // a node that cannot report counts as dead, and the search makes up for it
		w.unsent[a] = u
		w.worker.wake()
	}
}

// reportRegularly reports, and returns how long the next report can wait.
func (s *Store) reportRegularly() time.Duration {
	_ = s.report() // the requests' own calls report an outage
	return beatPause
}

// report sends the updates, and then says that this node is alive, or that it has stopped.
func (s *Store) report() error {
	if err := s.flushUpdates(); err != nil {
		return err
	}
	w := &s.watcher
	w.reporting.Lock()
	defer w.reporting.Unlock()
	switch {
	case s.stopped() && w.beatAt.IsZero():
		return nil
	case s.stopped():
		w.beatAt = time.Time{}
		_, err := s.runWatchlist(verbQuit+w.node, nil)
		return err
	case time.Since(w.beatAt) < beatPause && !w.search.hasEnded():
		return nil
	}
	w.beatAt = time.Now()
	return s.beat()
}

// flushUpdates sends the unsent updates. If that fails they stay, unless there are newer ones.
func (s *Store) flushUpdates() error {
	w := &s.watcher
	w.reporting.Lock()
	defer w.reporting.Unlock()
	w.mu.Lock()
	updates := make([]update, 0, len(w.unsent))
	for a, u := range w.unsent {
		updates = append(updates, update{a, u.left})
	}
	w.unsent = make(map[attempt]unsentUpdate)
	w.mu.Unlock()

	err := s.sendUpdates(updates...)
	if err == nil {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, u := range updates {
		if _, isReplaced := w.unsent[u.attempt]; !isReplaced && len(w.unsent) < maxUnsentNotes {
			w.unsent[u.attempt] = unsentUpdate{left: u.left}
		}
	}
	return err
}
