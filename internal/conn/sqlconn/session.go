package sqlconn

import (
	"context"
	"database/sql"
	"time"
)

// Args are the arguments of a statement, as database/sql takes them.
type Args = []any

// executor is a pool or one of its connections.
type executor interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	PrepareContext(ctx context.Context, query string) (*sql.Stmt, error)
}

// Session runs statements that mark their arguments with ?.
type Session struct {
	ctx     context.Context
	Dialect *Dialect
	db      executor
	schema  *Schema
	prefix  string
}

// rewrite gives a query the table prefix, and the database's marks for arguments.
func (s Session) rewrite(query string) string {
	if s.prefix != "" {
		query = s.schema.names().ReplaceAllString(query, s.prefix+"$0")
	}
	return s.Dialect.bind(query)
}

// Now returns the database's time since 1970, so that nodes need not agree on the
// time. It fails on a read-only server, whose rows may be out of date.
func (s Session) Now() (time.Duration, error) {
	var micros int64
	var readOnly bool
	err := s.QueryRow(s.Dialect.now).Scan(&micros, &readOnly)
	if readOnly {
		return 0, errReadOnly
	}
	return time.Duration(micros) * time.Microsecond, err
}

// Exec returns the number of rows that a statement changed.
func (s Session) Exec(query string, args ...any) (int64, error) {
	result, err := s.db.ExecContext(s.ctx, s.rewrite(query), args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// QueryRow runs a query for one row.
func (s Session) QueryRow(query string, args ...any) *sql.Row {
	return s.db.QueryRowContext(s.ctx, s.rewrite(query), args...)
}

// Each calls scan for every row of a query.
func (s Session) Each(query string, args Args, scan func(*sql.Rows) error) error {
	rows, err := s.db.QueryContext(s.ctx, s.rewrite(query), args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}
