package sqlconn

import (
	"context"
	"database/sql"
	"time"
)

const (
	// serverConnections is the size of the pool for PostgreSQL or MySQL. They are opened as needed.
	serverConnections = 16
	// connectTimeout bounds the making of a connection to a server.
	connectTimeout = 3 * time.Second
	// shrinkTime is how long a pool stays smaller after the server has refused it a connection.
	shrinkTime   = 10 * time.Second
	refusalPause = 50 * time.Millisecond
)

// connection takes a connection from a pool. If the caller gives up while a new one is
// being made, that still joins the pool. Otherwise a server that is slow to connect,
// as a busy one is, would fail call after call, each of them in the middle of a login.
func (c *Conn) connection(ctx context.Context, db *sql.DB) (*sql.Conn, error) {
	if c.Dialect == SQLite {
		return db.Conn(ctx)
	}
	type result struct {
		conn *sql.Conn
		err  error
	}
	results := make(chan result)
	go func() {
		limit := connectTimeout
		if deadline, ok := ctx.Deadline(); ok {
			limit = max(limit, time.Until(deadline))
		}
		connecting, cancel := context.WithTimeout(context.Background(), limit)
		defer cancel()
		conn, err := db.Conn(connecting)
		for isTooManyConnections(err) && shrink(db) {
			time.Sleep(refusalPause) // what counted as open may have been another login that is refused too
			conn, err = db.Conn(connecting)
		}
		select {
		case results <- result{conn, err}:
		case <-ctx.Done():
			if err == nil {
				_ = conn.Close() // which puts it back into the pool
			}
		}
	}()
	select {
	case r := <-results:
		return r.conn, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// shrink makes callers wait for the connections that a pool has, since the server
// gives it no more. It reports whether there are any.
func shrink(db *sql.DB) bool {
	open := db.Stats().OpenConnections
	if open == 0 {
		return false
	}
	db.SetMaxOpenConns(open)
	time.AfterFunc(shrinkTime, func() { limited(db, serverConnections) })
	return true
}
