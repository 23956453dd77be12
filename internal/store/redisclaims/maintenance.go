package redisclaims

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// passPause is the least time between two passes. A node that is killed loses the
	// notes of pins of about that long.
	passPause = 50 * time.Millisecond
	// duePause lets notes that fall due one after another be handled together.
	duePause   = time.Second
	retryPause = time.Second
	// idlePause is how long a node without requests takes to notice what others left.
	idlePause = time.Minute
	// maxUnsentNotes bounds the notes that wait while the ledger cannot be reached.
	maxUnsentNotes = 1 << 18
	// A pass sends the notes of fewQueues clients, and of one more for each notesPerQueue that wait.
	fewQueues     = 16
	notesPerQueue = 2048
	// smallBacklog is the bytes of responses whose notes may wait on any server.
	smallBacklog = 1 << 20
)

// maintenance is the state of a store's work in the background. It sends the notes of new
// pins and responses to the ledger, deletes what is due, and drops responses to make room.
// Every node does this, and all of it is safe to do twice.
type maintenance struct {
	worker *worker
	// sending is held while notes are on their way, so that Destruct waits for those too.
	sending sync.Mutex

	mu      sync.Mutex
	unsent  map[queue][]note
	count   int   // of unsent notes
	bytes   int64 // of their responses
	stopped bool
}

// Start begins the work in the background, which otherwise begins when there is some.
func (s *Store) Start() {
	s.maintenance.worker.wake()
	s.watcher.worker.wake()
}

// Destruct sends the last notes, and ends the maintenance. The store still takes calls.
func (s *Store) Destruct() error {
	s.maintenance.mu.Lock()
	s.maintenance.stopped = true
	s.maintenance.mu.Unlock()
	_ = s.sendNotes()           // the search for strays makes up for lost ones
	s.maintenance.worker.wake() // to find that it is stopped
	_ = s.report()              // without this one the node counts as dead, which costs a search
	return nil
}

func (s *Store) stopped() bool {
	s.maintenance.mu.Lock()
	defer s.maintenance.mu.Unlock()
	return s.maintenance.stopped || s.conn.Retired()
}

// addNotes leaves notes for the next pass, and has that start soon.
func (s *Store) addNotes(q queue, notes ...note) {
	m := &s.maintenance
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.count < maxUnsentNotes {
		m.unsent[q] = append(m.unsent[q], notes...)
		m.tally(notes, 1)
	}
	m.worker.wake()
}

// maintain does a pass, and returns how long the next can wait.
func (s *Store) maintain() time.Duration {
	wait, err := s.pass()
	if err != nil { // the requests' own calls report an outage
		time.Sleep(retryPause)
		return 0
	}
	return s.maintenance.pause(wait)
}

// pass does a bounded amount of the work, and returns how long the rest can wait.
func (s *Store) pass() (wait time.Duration, err error) {
	if err := s.sendSomeNotes(); err != nil {
		return 0, err
	}
	earliest, responses, err := s.ledger.list(verbEarliest)
	if err != nil {
		return 0, err
	}
	s.searchForStraysIfDue()
	excess := s.quota.Excess(responses)
	switch {
	case excess > 0:
		return 0, cmp.Or(s.sendNotes(), s.dropResponses(excess), s.clearDue(earliest))
	case len(earliest) == 0:
		return idlePause, nil
	case earliest[0].score > 0:
		return min(idlePause, time.Duration(earliest[0].score)*time.Microsecond+duePause), nil
	}
	return 0, s.clearDue(earliest)
}

// sendNotes pushes all unsent notes to the ledger. Those that fail stay for the next pass.
func (s *Store) sendNotes() error { return s.sendNotesOver(0) }

// sendSomeNotes lets notes wait whose responses are little beside the server's free memory.
// Each client has a queue of its own, so under many clients each note would else cost a call.
func (s *Store) sendSomeNotes() error {
	used, capacity := s.quota.Usage()
	return s.sendNotesOver(max(smallBacklog, (capacity-used)/16))
}

// take returns the unsent notes. While their responses are less than backlog,
// it takes those of the pins and of a few clients.
func (m *maintenance) take(backlog int64) map[queue][]note {
	m.mu.Lock()
	defer m.mu.Unlock()
	takesAll, clients := m.bytes >= backlog, fewQueues+m.count/notesPerQueue
	taken := make(map[queue][]note)
	for q, notes := range m.unsent { // in a random order
		if !q.holdsPins() {
			clients--
		}
		if takesAll || q.holdsPins() || clients >= 0 {
			taken[q] = notes
			delete(m.unsent, q)
			m.tally(notes, -1)
		}
	}
	return taken
}

// pause returns how long the next pass can wait, which is not at all while notes are unsent.
func (m *maintenance) pause(wait time.Duration) time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.count > 0 {
		return 0
	}
	return wait
}

func (s *Store) sendNotesOver(backlog int64) error {
	m := &s.maintenance
	m.sending.Lock()
	defer m.sending.Unlock()
	var group errgroup.Group
	group.SetLimit(pageSize)
	for q, notes := range m.take(backlog) {
		group.Go(func() error {
			for len(notes) > 0 {
				count := min(len(notes), pageSize)
				if err := s.ledger.push(q, notes[:count]); err != nil {
					m.putBack(q, notes)
					return err
				}
				notes = notes[count:]
			}
			return nil
		})
	}
	return group.Wait()
}

func (m *maintenance) putBack(q queue, notes []note) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unsent[q] = slices.Concat(notes, m.unsent[q])
	m.tally(notes, 1)
}

// tally counts notes in, or with a sign of -1 out. It needs the lock.
func (m *maintenance) tally(notes []note, sign int) {
	m.count += sign * len(notes)
	for _, n := range notes {
		m.bytes += int64(sign) * n.bytes
	}
}

// each calls do for all items at once, so that their calls share round trips.
func each[T any](items []T, do func(T) error) error {
	var group errgroup.Group
	for _, item := range items {
		group.Go(func() error { return do(item) })
	}
	return group.Wait()
}
