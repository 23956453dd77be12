package rules

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// errDiverged says that the store no longer has all that a mirror has read from it.
var errDiverged = errors.New("the store has lost changes")

// mirror is a node's copy of a zone's rules. One goroutine at a time may update it, while any may read it.
type mirror struct {
	// size lets a request skip the lock in a zone without rules.
	size atomic.Int64

	mu        sync.RWMutex
	bySubject map[Subject]*Rule
	byID      map[string]*Rule

	// generation and version say how far the mirror has read.
	generation string
	version    int64
	created    time.Time
}

func newMirror() *mirror {
	return &mirror{bySubject: make(map[Subject]*Rule), byID: make(map[string]*Rule), created: time.Now()}
}

// update reads the changes that the mirror lacks.
func (m *mirror) update(ctx context.Context, store Store) error {
	for {
		changes, err := store.Changes(ctx, m.version, pageSize)
		if err != nil {
			return err
		}
		if m.version > 0 && (changes.Generation != m.generation || changes.Latest < m.version) {
			return errDiverged
		}
		m.generation = changes.Generation
		for _, entry := range changes.Entries {
			if err := m.apply(entry); err != nil {
				return err
			}
		}
		if len(changes.Entries) < pageSize {
			return nil
		}
	}
}

func (m *mirror) apply(entry Entry) error {
	rule := new(Rule) // which has ended, as a removal has
	if entry.Value != "" {
		if err := json.Unmarshal([]byte(entry.Value), rule); err != nil {
			return fmt.Errorf("the rule %s cannot be read: %w", entry.ID, err)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if rule.End > Now() {
		m.byID[entry.ID], m.bySubject[rule.Subject] = rule, rule
	} else if old := m.byID[entry.ID]; old != nil {
		delete(m.byID, entry.ID)
		delete(m.bySubject, old.Subject)
	}
	m.size.Store(int64(len(m.byID)))
	m.version = entry.Version
	return nil
}

// find returns a rule that is in force, or nil.
func (m *mirror) find(subject Subject) *Rule {
	if m.size.Load() == 0 {
		return nil
	}
	m.mu.RLock()
	rule := m.bySubject[subject]
	m.mu.RUnlock()
	if rule == nil || rule.End <= Now() {
		return nil
	}
	return rule
}

// inForce yields the rules that have not ended.
func (m *mirror) inForce(yield func(*Rule) bool) {
	now := Now()
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, rule := range m.byID {
		if rule.End > now && !yield(rule) {
			return
		}
	}
}

// isFull reports whether MaxRules are in force.
func (m *mirror) isFull() bool {
	if m.size.Load() < MaxRules {
		return false
	}
	count := 0
	for range m.inForce {
		count++
	}
	return count >= MaxRules
}
