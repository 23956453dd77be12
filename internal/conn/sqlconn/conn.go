// Package sqlconn connects to SQLite, PostgreSQL or MySQL and hides their
// differences from the stores.
package sqlconn

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/lazy"
)

// Options are the settings of a Conn besides its DSN.
type Options struct {
	// Prefix goes before the name of every table and index, with an underscore.
	Prefix string
	// FileLost is called when a SQLite file was deleted or replaced while it was
	// open. err is nil if the file is in order again.
	FileLost func(path string, err error)
}

// Conn is a pool of connections to one database. It connects at its first use,
// and is safe for concurrent use.
type Conn struct {
	Dialect *Dialect
	// Location is the same for DSNs that name the same tables.
	Location string

	path   string
	prefix string
	pools  *lazy.Handle[*pools]
	// writers admits transactions in order of arrival. database/sql alone picks a
	// random waiter, which could starve one behind SQLite's single writer.
	writers *semaphore.Weighted
	// successes counts the calls that worked, which tells a slow server from a silent one.
	successes atomic.Int64
	// metReadOnly is set if a call has found its server read-only since the last that worked.
	metReadOnly atomic.Bool
	// These two keep a burst of failures from becoming a burst of repairs.
	reconnecting, endingStalled rate.Sometimes
}

// New checks the DSN and opens nothing.
func New(dsn string) (*Conn, error) { return NewWithOptions(dsn, Options{}) }

// NewWithOptions is New with further settings.
func NewWithOptions(dsn string, options Options) (*Conn, error) {
	source, err := parseDSN(dsn)
	if err != nil {
		return nil, err
	}
	prefix, err := TablePrefix(options.Prefix)
	if err != nil {
		return nil, err
	}
	return &Conn{
		Dialect:       source.dialect,
		Location:      source.location + " " + prefix,
		path:          source.path,
		prefix:        prefix,
		pools:         lazy.New(func() *pools { return newPools(source, options.FileLost) }),
		writers:       semaphore.NewWeighted(int64(source.dialect.Writers)),
		reconnecting:  rate.Sometimes{Interval: time.Second},
		endingStalled: rate.Sometimes{Interval: time.Second},
	}, nil
}

// Destruct closes the connection once nothing uses it.
func (c *Conn) Destruct() error {
	c.pools.Retire()
	return nil
}

// Retired reports whether Destruct was called.
func (c *Conn) Retired() bool { return c.pools.Retired() }

// Path returns the file of a SQLite database, and "" for a server.
func (c *Conn) Path() string { return c.path }

// Read runs queries on one connection, outside a transaction.
func (c *Conn) Read(ctx context.Context, schema *Schema, read func(Session) error) error {
	return c.use(ctx, schema, func(p *pools) error {
		conn, err := c.connection(ctx, p.reader)
		if err != nil {
			return err
		}
		defer conn.Close()
		return read(c.session(ctx, schema, conn))
	})
}

// Write runs a transaction, and commits it if write returns nil. It waits a few
// seconds for a lock, which is longer than a stalled node can keep one.
func (c *Conn) Write(ctx context.Context, schema *Schema, write func(Session) error) error {
	err := c.use(ctx, schema, func(p *pools) error {
		if err := c.writers.Acquire(ctx, 1); err != nil {
			return err
		}
		defer c.writers.Release(1)
		return c.transact(ctx, schema, p.writer, c.Dialect.begin, func(tx Session) error {
			if c.Dialect == MySQL { // which lets a privileged account write to a read-only server
				if _, err := tx.Now(); err != nil {
					return err
				}
			}
			return write(tx)
		})
	})
	if errors.Is(err, ErrLocked) || errors.Is(err, context.DeadlineExceeded) {
		c.EndStalled()
	}
	return err
}

// TryWrite is like Write, but on a server it returns ErrLocked at once where
// Write would wait for a row.
func (c *Conn) TryWrite(ctx context.Context, schema *Schema, write func(Session) error) error {
	if c.Dialect == SQLite {
		return c.Write(ctx, schema, write)
	}
	return c.use(ctx, schema, func(p *pools) error {
		return c.transact(ctx, schema, p.writer, c.Dialect.beginNoWait, write)
	})
}

// InsertMissing adds the rows whose id is not in the table yet, and returns their
// number. It is one statement that commits itself, so a node that stalls afterwards
// holds no lock. Like TryWrite, it does not wait for rows. It is for servers only.
func (c *Conn) InsertMissing(ctx context.Context, schema *Schema, table, columns string, args Args) (int64, error) {
	var inserted int64
	err := c.use(ctx, schema, func(p *pools) error {
		conn, err := c.connection(ctx, p.writer)
		if err != nil {
			return err
		}
		defer conn.Close()
		db := c.session(ctx, schema, conn)
		statement, args := db.insertStatement(table, columns, args)
		inserted, err = db.Exec(statement+c.Dialect.skipExisting, args...)
		return err
	})
	return inserted, err
}

func (c *Conn) session(ctx context.Context, schema *Schema, db executor) Session {
	return Session{ctx: ctx, Dialect: c.Dialect, db: db, schema: schema, prefix: c.prefix}
}

// use runs a function on the pools, after it has made sure of the schema's tables.
func (c *Conn) use(ctx context.Context, schema *Schema, use func(*pools) error) error {
	p := c.pools.Acquire()
	defer c.pools.Release()
	if err := p.gate.Acquire(ctx, 1); err != nil {
		return err
	}
	defer p.gate.Release(1)
	successes := c.successes.Load()
	err := c.ensure(ctx, p, schema)
	if err == nil {
		err = use(p)
	}
	switch {
	case err == nil:
		c.successes.Add(1)
		if c.metReadOnly.Load() && c.metReadOnly.Swap(false) {
			closeIdle(p.writer) // some may still lead to the former primary
		}
		return nil
	case isLockConflict(err):
		return fmt.Errorf("%w: %w", ErrLocked, err)
	case ctx.Err() == nil:
		p.ready.Delete(schema) // the database may have been replaced by an empty one
	case !errors.Is(err, ctx.Err()):
		err = errors.Join(ctx.Err(), err)
	}
	silent := errors.Is(err, context.DeadlineExceeded) && c.successes.Load() == successes
	if isReadOnly(err) {
		c.metReadOnly.Store(true)
	}
	if c.Dialect != SQLite && (silent || isReadOnly(err)) {
		// The server's name may have moved, and only a new connection looks it up again.
		c.reconnecting.Do(func() { closeIdle(p.writer) })
	}
	return err
}

// ensure creates the schema's tables, unless they are known to exist.
func (c *Conn) ensure(ctx context.Context, p *pools, schema *Schema) error {
	if p.isReady(schema) {
		return nil
	}
	if err := p.creating.Acquire(ctx, 1); err != nil {
		return err
	}
	defer p.creating.Release(1)
	if p.isReady(schema) {
		return nil
	}
	if c.path != "" && p.file == nil {
		if err := p.openFile(); err != nil {
			return err
		}
	}
	if err := schema.ensure(c.session(ctx, schema, p.reader), c.session(ctx, schema, p.writer)); err != nil {
		return err
	}
	p.ready.Store(schema, true)
	return nil
}

// closeIdle closes the connections of a server's pool that are not in use.
func closeIdle(db *sql.DB) {
	db.SetMaxIdleConns(0)
	db.SetMaxIdleConns(serverConnections)
}
