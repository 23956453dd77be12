package redisclaims

import (
	"cmp"
	"context"
	_ "embed"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/redisconn"
)

//go:embed tidy.lua
var tidySource string

var tidyScript = redisconn.NewScript(tidySource, redisconn.AtLeastOnce)

// The verbs of tidy.lua.
const (
	verbSweep = "s"
	verbDrop  = "d"
)

const (
	// maxPages bounds the work on one queue in one pass.
	maxPages = 16
	// The search for strays runs once a day, and pauses for each claim.
	searchPause = 24 * time.Hour
	strayPause  = time.Millisecond
)

func (s *Store) tidy(verb, key string) (int64, error) {
	reply, err := s.conn.Run(redisconn.Call{Script: tidyScript, Prefix: s.prefix, Key: key, Params: verb})
	if err != nil {
		return 0, err
	}
	return redisconn.Number(reply, 0), nil
}

// clearDue removes the notes that are due from the earliest queues.
func (s *Store) clearDue(earliest []ranked) error {
	due := slices.DeleteFunc(earliest, func(r ranked) bool { return r.score > 0 })
	return each(due, func(r ranked) (err error) {
		cleared := pageSize
		for i := 0; i < maxPages && cleared == pageSize && err == nil; i++ {
			cleared, err = s.clearPage(r.queue)
		}
		return err
	})
}

// clearPage removes the due notes of a queue's first page, and returns their number. A
// pin's note goes only after its claim, so a node that dies half-way leaves nothing behind.
func (s *Store) clearPage(q queue) (int, error) {
	p, err := s.ledger.head(q)
	if err != nil {
		return 0, err
	}
	count := slices.IndexFunc(p.notes, func(n note) bool { return n.due > 0 })
	if count < 0 {
		count = len(p.notes)
	}
	if q.holdsPins() {
		if err := cmp.Or(each(p.notes[:count], s.sweep), s.sendNotes()); err != nil {
			return 0, err
		}
	}
	return count, s.ledger.remove(p, count)
}

// sweep deletes a pinned claim. One that was renewed or settled since gets a new note.
func (s *Store) sweep(n note) error {
	micros, err := s.tidy(verbSweep, s.keyOf(n.id))
	if micros > 0 {
		left := time.Duration(micros) * time.Microsecond
		s.addNotes(pinQueue(left), note{id: n.id, due: left})
	}
	return err
}

// dropResponses frees up to about the given bytes. It takes the oldest responses of the client
// that holds most, and of those that hold at least half as much, and at most half of each's.
func (s *Store) dropResponses(bytes int64) error {
	largest, _, err := s.ledger.list(verbLargest)
	if err != nil {
		return err
	}
	var cuts []ranked
	for _, r := range largest {
		if bytes <= 0 || r.score < largest[0].score/2 {
			break
		}
		cut := min(bytes, (r.score+1)/2)
		cuts = append(cuts, ranked{r.queue, cut})
		bytes -= cut
	}
	return each(cuts, func(cut ranked) (err error) {
		for i := 0; i < maxPages && cut.score > 0 && err == nil; i++ {
			cut.score, err = s.dropPage(cut.queue, cut.score)
		}
		return err
	})
}

// dropPage drops responses of a queue's first page, and returns how many bytes are still wanted.
func (s *Store) dropPage(q queue, wanted int64) (int64, error) {
	p, err := s.ledger.head(q)
	if err != nil {
		return 0, err
	}
	count := 0
	for ; count < len(p.notes) && wanted > 0; count++ {
		wanted -= p.notes[count].bytes
	}
	err = each(p.notes[:count], func(n note) error {
		bytes, err := s.tidy(verbDrop, s.keyOf(n.id))
		if bytes > 0 {
			s.dropped.Add(1)
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	if count < pageSize {
		wanted = 0
	}
	return wanted, s.ledger.remove(p, count)
}

// searchForStraysIfDue walks through all claims in the background, and deletes those whose
// time is over. That finds pinned claims whose notes a killed node or a failover has lost.
func (s *Store) searchForStraysIfDue() {
	if time.Since(s.searchedAt) < searchPause || !s.conn.MayEvictExpiring() {
		return
	}
	s.searchedAt = time.Now()
	go func() { _ = s.walk(s.sweepKeys) }() // tomorrow's search makes up for one that fails
}

func (s *Store) sweepKeys(_ context.Context, _ *redis.Client, keys []string) error {
	defer time.Sleep(time.Duration(len(keys)+1) * strayPause)
	return each(keys, func(key string) error {
		_, err := s.tidy(verbSweep, key)
		return err
	})
}
