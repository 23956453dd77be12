package sqlconn

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// This file lets one statement do the work of a transaction, which PostgreSQL alone can.

// ErrRefused marks a statement that the server has answered with an error, and that therefore had no effect.
var ErrRefused = errors.New("the server refused the statement")

// WithClock starts a statement of TryStatement. It defines the table clock, whose one row has the
// column now: its argument, or if that is nil the microseconds since 1970. A statement that
// reads the table waits for no row, and counts as a transaction of ours for EndStalled.
const WithClock = "WITH clock AS (SELECT COALESCE(?::BIGINT, " + postgresMicros + ") AS now," +
	" set_config('lock_timeout', " + postgresNoWait + ", TRUE), pg_advisory_xact_lock_shared(" + postgresMark + "))"

// TryStatement runs one statement on PostgreSQL that writes, and commits itself.
func (c *Conn) TryStatement(ctx context.Context, schema *Schema, run func(Session) error) error {
	err := c.Read(ctx, schema, run) // a server has one pool for reads and writes
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.SeverityUnlocalized == "ERROR" {
		return fmt.Errorf("%w: %w", ErrRefused, err)
	}
	return err
}

// Unnest returns a table of PostgreSQL with the rows in args, which are as for Insert, and its arguments.
func Unnest(columns string, args Args) (string, Args) {
	width := countColumns(columns)
	marks := make([]string, width)
	arrays := make(Args, width)
	for i := range width {
		marks[i], arrays[i] = array(args[i:], width)
	}
	return "unnest(" + strings.Join(marks, ",") + ") AS given (" + columns + ")", arrays
}
