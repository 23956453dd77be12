package sqlconn

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"time"
)

// transact runs a transaction that the statements in begin open. database/sql's own
// transactions cannot set timeouts as they begin, and their COMMIT takes no deadline.
func (c *Conn) transact(ctx context.Context, schema *Schema, db *sql.DB, begin []string, do func(Session) error) error {
	conn, err := c.connection(ctx, db)
	if err != nil {
		return err
	}
	reusable := false
	defer func() {
		if !reusable { // closing it ends the transaction
			_ = conn.Raw(func(any) error { return driver.ErrBadConn })
		}
		_ = conn.Close()
	}()

	err = execAll(ctx, conn, begin...)
	if err == nil {
		err = do(c.session(ctx, schema, conn))
	}
	if err == nil {
		err = execAll(ctx, conn, "COMMIT")
	}
	if err != nil && execAll(ctx, conn, "ROLLBACK") != nil {
		return err
	}
	reusable = execAll(ctx, conn, c.Dialect.reset...) == nil
	return err
}

func execAll(ctx context.Context, conn *sql.Conn, statements ...string) error {
	for _, statement := range statements {
		if _, err := conn.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// EndStalled ends, in the background, the transactions of nodes that have stalled.
// Call it when a lock does not go away. The server ends most of them by itself, but
// PostgreSQL has no timeout for a client that stops in the middle of a message.
func (c *Conn) EndStalled() {
	if c.Dialect != Postgres {
		return
	}
	c.endingStalled.Do(func() { go c.endStalled() })
}

func (c *Conn) endStalled() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	p := c.pools.Acquire()
	defer c.pools.Release()
	_, _ = p.writer.ExecContext(ctx, postgresEndStalled) // the next caller that meets the lock tries again
}
