package sqlconn

import (
	"context"
	"slices"
	"strings"
	"time"
)

// Insert writes many rows with few statements. args holds the first row's values,
// then the second's, and so on. A value is a string, []byte, bool, int, int64 or Dialect.Time.
func (s Session) Insert(table, columns string, args Args, onConflict string) error {
	size := countColumns(columns) * s.Dialect.rowsPerInsert
	if s.Dialect != Postgres && len(args) >= 2*size {
		statement, _ := s.insertStatement(table, columns, args[:size])
		prepared, err := s.db.PrepareContext(s.ctx, s.rewrite(statement+onConflict))
		if err != nil {
			return err
		}
		defer prepared.Close()
		// SQLite's driver starts a goroutine for each statement that has a context to watch.
		ctx := s.ctx
		if s.Dialect == SQLite {
			ctx = context.WithoutCancel(ctx)
		}
		for ; len(args) >= size && s.ctx.Err() == nil; args = args[size:] {
			if _, err := prepared.ExecContext(ctx, args[:size]...); err != nil {
				return err
			}
		}
	}
	for chunk := range slices.Chunk(args, size) {
		statement, args := s.insertStatement(table, columns, chunk)
		if _, err := s.Exec(statement+onConflict, args...); err != nil {
			return err
		}
	}
	return nil
}

// insertStatement returns one INSERT for all the rows in args, and its arguments.
func (s Session) insertStatement(table, columns string, args Args) (string, Args) {
	width := countColumns(columns)
	head := "INSERT INTO " + table + " (" + columns + ") "
	if s.Dialect != Postgres {
		return head + "VALUES " + strings.Repeat(list(width)+",", len(args)/width-1) + list(width), args
	}
	given, arrays := Unnest(columns, args)
	return head + "SELECT * FROM " + given, arrays
}

func countColumns(columns string) int { return strings.Count(columns, ",") + 1 }

// OneOf returns the condition that a column holds one of some values, and its arguments.
func (s Session) OneOf(column string, values Args) (string, Args) {
	if s.Dialect == Postgres && len(values) > 1 {
		mark, all := array(values, 1)
		return column + " = ANY(" + mark + ")", Args{all}
	}
	return column + " IN " + list(len(values)), values
}

// Delete removes the rows with the given ids.
func (s Session) Delete(table string, ids Args) error {
	condition, args := s.OneOf("id", ids)
	_, err := s.Exec("DELETE FROM "+table+" WHERE "+condition, args...)
	return err
}

// list returns the marks for n arguments, in parentheses.
func list(n int) string { return "(" + strings.Repeat("?,", n-1) + "?)" }

// array makes one argument of every step-th value. PostgreSQL parses and plans
// that much faster than an argument for each.
func array(values Args, step int) (mark string, arg any) {
	switch values[0].(type) {
	case string:
		return "?::TEXT[]", every[string](values, step)
	case []byte:
		return "?::BYTEA[]", every[[]byte](values, step)
	case bool:
		return "?::BOOLEAN[]", every[bool](values, step)
	case time.Time:
		return "?::TIMESTAMPTZ[]", every[time.Time](values, step)
	case int:
		return "?::BIGINT[]", every[int](values, step)
	default:
		return "?::BIGINT[]", every[int64](values, step)
	}
}

// every returns every step-th value, starting with the first.
func every[T any](values Args, step int) []T {
	picked := make([]T, 0, len(values)/step+1)
	for i := 0; i < len(values); i += step {
		picked = append(picked, values[i].(T))
	}
	return picked
}
