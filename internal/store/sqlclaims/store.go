// Package sqlclaims keeps claims in SQLite, PostgreSQL or MySQL. The primary key
// decides who was first, and concurrent calls share their statements.
//
// A call is made of three operations: read a row without a lock, insert a row that
// is missing, and update a row in a transaction. None of them waits for a row that
// another node holds. Such a call tries again by itself, and the rest of its batch goes on.
// On PostgreSQL most calls take a shorter way, which is in direct.go.
package sqlclaims

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/batch"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/sqlconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/entry"
)

var schema = &sqlconn.Schema{
	Name:    "repeat_submit",
	Version: 1,
	Tables: []string{
		`repeat_submit_claims (id {key} NOT NULL PRIMARY KEY, state SMALLINT NOT NULL, owner BIGINT NOT NULL,
			proof {key} NOT NULL, has_response BOOLEAN NOT NULL, client_share INTEGER NOT NULL,
			lease_end BIGINT NOT NULL, guard_end BIGINT NOT NULL, kept_until BIGINT NOT NULL)`,
		`repeat_submit_responses (seq {serial}, id {key} NOT NULL UNIQUE, owner BIGINT NOT NULL,
			response {bytes} NOT NULL)`,
	},
	Indexes: []string{"repeat_submit_claims_expiry ON repeat_submit_claims (kept_until)"},
}

const (
	// A call that is held up pauses for this long, and twice as long each further time.
	firstRetryPause = time.Millisecond
	maxRetryPause   = 128 * time.Millisecond
	// batchedTries is how often a call may fail with its whole batch before it is sent alone.
	batchedTries = 2
	// largeResponse is the size above which a response goes with largeUpdates.
	largeResponse = 64 << 10
)

// errSkipped means that the batch went on without this call, because its row was locked or is gone.
var errSkipped = errors.New("another transaction holds the row of this key")

// Store is a checker.Replayer and a checker.Lister. Its maintenance stops when its connection is retired.
type Store struct {
	entry.Steps
	// Now replaces the database's clock in tests.
	Now func() time.Time

	conn    *sqlconn.Conn
	timeout time.Duration
	reads   batch.Batcher[checker.ID, snapshot]
	inserts batch.Batcher[row, bool]
	updates batch.Batcher[entry.Step, answer]
	// largeUpdates carry the large responses, one batch at a time and with a circuit
	// breaker of their own, so that a flood of them neither delays nor fails the rest.
	largeUpdates  batch.Batcher[entry.Step, answer]
	directClaims  batch.Batcher[row, snapshot]
	directSettles batch.Batcher[row, bool]

	quota       quotaState
	maintaining atomic.Bool
	upgrade     upgrade
}

// answer is the result of a step. A response is read afterwards, outside any transaction.
type answer struct {
	entry.Result
	hasResponse bool
	err         error
}

// unchanged is the answer to a step that leaves a row as it is.
func unchanged(r *row, step *entry.Step, now time.Duration) answer {
	return answer{Result: entry.Result{Record: r.record(now)}, hasResponse: r.Replays(step, now)}
}

var changed = answer{Result: entry.Result{Changed: true}}

// New returns a store whose calls take at most timeout.
func New(conn *sqlconn.Conn, timeout time.Duration) *Store {
	s := &Store{conn: conn, timeout: timeout}
	s.Steps = s.do
	breaker := &batch.Breaker{Probe: s.probe, Retired: conn.Retired}
	writers := conn.Dialect.Batches
	s.reads = batch.Batcher[checker.ID, snapshot]{Send: s.read, Timeout: timeout, Parallel: max(2, writers), Breaker: breaker}
	s.inserts = batch.Batcher[row, bool]{Send: s.insert, Timeout: timeout, Parallel: writers, Breaker: breaker}
	s.updates = batch.Batcher[entry.Step, answer]{Send: s.update, Timeout: timeout, Parallel: writers, Breaker: breaker}
	s.directClaims = batch.Batcher[row, snapshot]{Send: s.claimAll, Timeout: timeout, Parallel: writers, Breaker: breaker}
	s.directSettles = batch.Batcher[row, bool]{Send: s.settleAll, Timeout: timeout, Parallel: writers, Breaker: breaker}
	breaker = &batch.Breaker{Probe: s.probe, Retired: conn.Retired}
	s.largeUpdates = batch.Batcher[entry.Step, answer]{Send: s.update, Timeout: timeout, Parallel: 1, Breaker: breaker}
	return s
}

// Open connects and creates the tables, which the first call would do otherwise.
func (s *Store) Open(ctx context.Context) error {
	s.scheduleMaintenance()
	return s.conn.Write(ctx, schema, func(tx sqlconn.Session) error {
		_, err := tx.Exec("DELETE FROM repeat_submit_claims WHERE 1 = 0") // shows that we may write
		return err
	})
}

// probe tells the circuit breaker whether the database is back.
func (s *Store) probe() error {
	ctx, cancel := context.WithTimeout(context.Background(), max(s.timeout, 3*time.Second))
	defer cancel()
	return s.Open(ctx)
}

// do runs a step, and returns within the timeout however many operations it needs.
func (s *Store) do(ctx context.Context, step entry.Step) (entry.Result, error) {
	s.scheduleMaintenance()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.timeout)
	defer cancel()
	done := make(chan answer, 1)
	go func() { done <- s.retry(ctx, step) }()
	select {
	case a := <-done:
		if a.hasResponse {
			a.Record.Response, a.err = s.response(ctx, step.Claim.ID, a.Record.Owner)
		}
		return a.Result, a.err
	case <-ctx.Done():
		return entry.Result{}, ctx.Err()
	}
}

// call is a step on its way through the operations.
type call struct {
	entry.Step
	// readFirst starts with a read. That is all that a step needs if it changes nothing.
	readFirst bool
	// lockFailures counts the operations that a lock has failed as a whole.
	lockFailures int
	// inserted reports that the claim is stored, but that its lease must be written again.
	inserted bool
}

// retry tries a step until nothing holds it up, or its time is nearly over.
func (s *Store) retry(ctx context.Context, step entry.Step) answer {
	c := call{Step: step}
	if a := s.tryDirectly(&c); !errors.Is(a.err, errSkipped) {
		return a
	}
	// A Settle nearly always changes a row that exists. SQLite has no row locks to avoid.
	c.readFirst = step.Verb == entry.Inspect || step.Verb != entry.Settle && s.conn.Dialect != sqlconn.SQLite
	deadline, _ := ctx.Deadline()
	for pause := firstRetryPause; ; pause = min(2*pause, maxRetryPause) {
		a := s.try(ctx, &c)
		if errors.Is(a.err, sqlconn.ErrLocked) {
			c.lockFailures++
		} else if !errors.Is(a.err, errSkipped) && !errors.Is(a.err, errEvicting) {
			return c.finish(a)
		}
		late := time.Until(deadline) < 2*pause
		if late || pause == maxRetryPause {
			s.conn.EndStalled()
		}
		if late {
			return c.finish(answer{err: notSent(a.err)})
		}
		time.Sleep(pause)
		c.readFirst = true
	}
}

// notSent marks the failure of a call that has written nothing.
func notSent(err error) error {
	if errors.Is(err, batch.ErrNotSent) {
		return err
	}
	return fmt.Errorf("%w: %w", batch.ErrNotSent, err)
}

// finish keeps an error from saying that nothing was sent, if an earlier operation has stored the claim.
func (c *call) finish(a answer) answer {
	if c.inserted && errors.Is(a.err, batch.ErrNotSent) {
		a.err = errors.New(a.err.Error())
	}
	return a
}

// try takes a call through the operations once.
func (s *Store) try(ctx context.Context, c *call) answer {
	if c.readFirst {
		stored, err := s.reads.Do(c.Claim.ID, 0)
		if err != nil {
			return answer{err: notSent(err)}
		}
		next := stored.Entry
		if !next.Apply(&c.Step, stored.now) {
			return unchanged(&stored.row, &c.Step, stored.now)
		}
		if !stored.exists {
			return s.create(ctx, c, next, stored.now)
		}
	}
	updates := &s.updates
	if len(c.Outcome.Response) > largeResponse {
		updates = &s.largeUpdates
	}
	a, err := send(ctx, updates, c, c.Step)
	if err != nil {
		return answer{err: err}
	}
	return a
}

// create stores the first entry of an id. It answers errSkipped if more is left to do.
func (s *Store) create(ctx context.Context, c *call, next entry.Entry, now time.Duration) answer {
	if next.HasResponse {
		// A claim and its response are written in one transaction, which needs a row to lock.
		next = entry.Entry{LeaseEnd: now + checker.Linger}
	} else if err := s.admitClaim(&next, c.Claim.Client); err != nil {
		return answer{err: err}
	}
	began := s.localTime()
	won, err := send(ctx, &s.inserts, c, row{Entry: next, id: c.Claim.ID, label: c.Claim.Label})
	switch {
	case err != nil:
		return answer{err: err}
	case !won || next.State == checker.None:
		return answer{err: errSkipped}
	case next.State == checker.Running && s.tookTooLong(began, c):
		c.inserted = true
		return answer{err: errSkipped}
	}
	return changed
}

// send runs one operation for a call, in a batch or alone.
func send[In, Out any](ctx context.Context, batcher *batch.Batcher[In, Out], c *call, in In) (out Out, err error) {
	if ctx.Err() != nil {
		return out, ctx.Err()
	}
	if c.lockFailures < batchedTries {
		return batcher.Do(in, len(c.Outcome.Response))
	}
	results, err := batcher.Send(ctx, []In{in})
	if err != nil {
		return out, err
	}
	return results[0], nil
}

// tookTooLong reports whether an insert has used up much of the lease, which was worked out before it.
func (s *Store) tookTooLong(began time.Time, c *call) bool {
	return s.localTime().Sub(began) > c.Claim.Lease/10
}

func (s *Store) localTime() time.Time {
	if s.Now != nil {
		return s.Now()
	}
	return time.Now()
}

// now reads the database's clock. That of SQLite is this machine's.
func (s *Store) now(db sqlconn.Session) (time.Duration, error) {
	if s.Now != nil || db.Dialect == sqlconn.SQLite {
		return time.Duration(s.localTime().UnixNano()).Truncate(time.Microsecond), nil
	}
	return db.Now()
}

// response reads a claim's stored response. It returns nil if that was dropped.
func (s *Store) response(ctx context.Context, id checker.ID, owner uint64) (response []byte, err error) {
	err = s.conn.Read(ctx, schema, func(db sqlconn.Session) error {
		const query = "SELECT response FROM repeat_submit_responses WHERE id = ? AND owner = ?"
		return db.Each(query, sqlconn.Args{id[:], int64(owner)}, func(row *sql.Rows) error { return row.Scan(&response) })
	})
	return response, err
}
