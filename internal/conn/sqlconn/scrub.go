package sqlconn

import (
	"context"
	"database/sql/driver"
	"fmt"
)

const scrubTries = 3

// Scrub rewrites a SQLite file and empties its log, so that no byte of a deleted row is
// left in them. Less will not do: a page that was split keeps old copies of its rows.
// Writes wait meanwhile. A server frees deleted rows in its own time, so there it does nothing.
func (c *Conn) Scrub(ctx context.Context, schema *Schema) error {
	if c.Dialect != SQLite {
		return nil
	}
	err := c.use(ctx, schema, func(p *pools) error {
		conn, err := p.writer.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		// The copy that VACUUM makes must not be in memory. Its connection is dropped, and that setting with it.
		defer conn.Raw(func(any) error { return driver.ErrBadConn }) //nolint:errcheck // it returns that error
		return execAll(ctx, conn, "PRAGMA temp_store = FILE", "VACUUM")
	})
	// Each try waits two seconds for readers to end. Writes go on between the tries.
	isBusy := true
	for try := 0; isBusy && err == nil && try < scrubTries; try++ {
		err = c.use(ctx, schema, func(p *pools) error {
			var frames, copied int64
			return p.writer.QueryRowContext(ctx, "PRAGMA wal_checkpoint(TRUNCATE)").Scan(&isBusy, &frames, &copied)
		})
	}
	if isBusy && err == nil {
		return fmt.Errorf("%s still has old bytes, since a long query is reading it; try again when that has ended", c.path)
	}
	return err
}
