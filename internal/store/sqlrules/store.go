// Package sqlrules is the rules.Store for a SQLite file. The first write that adds
// something creates the file, so a node without rules or bans needs no writable directory.
package sqlrules

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/sqlconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/rules"
)

// The column ends holds microseconds since 1970.
var schema = &sqlconn.Schema{
	Name:    "rules",
	Version: 1,
	Tables: []string{
		"rule_heads (zone {name} NOT NULL PRIMARY KEY, generation {name} NOT NULL, version BIGINT NOT NULL)",
		`rule_entries (zone {name} NOT NULL, id {name} NOT NULL, value {name} NOT NULL, version BIGINT NOT NULL,
			ends BIGINT NOT NULL, PRIMARY KEY (zone, id))`,
		"ban_index (zone {name} NOT NULL, user_id {name} NOT NULL, ends BIGINT NOT NULL, PRIMARY KEY (zone, user_id))",
	},
	Indexes: []string{
		"rule_entries_by_version ON rule_entries (zone, version)",
		"ban_index_by_end ON ban_index (zone, ends, user_id)",
	},
}

type store struct {
	conn *sqlconn.Conn
	zone string
	// hasSeenFile stays set, since the connection goes on using a file that was deleted.
	hasSeenFile atomic.Bool
}

// New returns the store of a zone. Zones can share a file.
func New(conn *sqlconn.Conn, zone string) rules.Store { return &store{conn: conn, zone: zone} }

func (s *store) hasFile() bool {
	if !s.hasSeenFile.Load() {
		if _, err := os.Stat(s.conn.Path()); err == nil {
			s.hasSeenFile.Store(true)
		}
	}
	return s.hasSeenFile.Load()
}

// read does nothing while there is no file.
func (s *store) read(ctx context.Context, read func(sqlconn.Session) error) error {
	if !s.hasFile() {
		return nil
	}
	return s.annotate(s.conn.Read(ctx, schema, read))
}

// remove is write for a transaction that has nothing to do while there is no file.
func (s *store) remove(ctx context.Context, remove func(sqlconn.Session) error) error {
	if !s.hasFile() {
		return nil
	}
	return s.write(ctx, remove)
}

func (s *store) write(ctx context.Context, write func(sqlconn.Session) error) error {
	return s.annotate(s.conn.Write(ctx, schema, write))
}

func (s *store) annotate(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", s.conn.Path(), err)
}

// Scrub serves rules.Zone.Scrub.
func (s *store) Scrub(ctx context.Context) error {
	if !s.hasFile() {
		return nil
	}
	return s.annotate(s.conn.Scrub(ctx, schema))
}

// EraseEverywhere deletes the rules and bans of users from all zones of a file, and scrubs it. It leaves
// no removal for a Zone to read, so it is for the zones that no node follows any more.
func EraseEverywhere(ctx context.Context, conn *sqlconn.Conn, users []string) error {
	s := &store{conn: conn}
	err := s.remove(ctx, func(tx sqlconn.Session) (err error) {
		for _, statement := range []string{
			"DELETE FROM rule_entries WHERE json_extract(NULLIF(value, ''), '$.user') = ?",
			"DELETE FROM ban_index WHERE user_id = ?",
		} {
			for i := 0; i < len(users) && err == nil; i++ {
				_, err = tx.Exec(statement, users[i])
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	return s.Scrub(ctx)
}

func (s *store) Put(ctx context.Context, entry rules.Entry) error {
	if entry.Value != "" {
		return s.write(ctx, func(tx sqlconn.Session) error { return s.put(tx, entry) })
	}
	return s.remove(ctx, func(tx sqlconn.Session) error {
		deleted, err := tx.Exec("DELETE FROM rule_entries WHERE zone = ? AND id = ?", s.zone, entry.ID)
		if err != nil || deleted == 0 {
			return err
		}
		return s.put(tx, entry)
	})
}

func (s *store) put(tx sqlconn.Session, entry rules.Entry) error {
	var version int64
	err := tx.QueryRow(`INSERT INTO rule_heads (zone, generation, version) VALUES (?, ?, 1)
		ON CONFLICT DO UPDATE SET version = version + 1 RETURNING version`, s.zone, rand.Text()).Scan(&version)
	if err != nil {
		return err
	}
	_, err = tx.Exec("REPLACE INTO rule_entries (zone, id, value, version, ends) VALUES (?, ?, ?, ?, ?)",
		s.zone, entry.ID, entry.Value, version, int64(entry.End))
	return err
}

func (s *store) Changes(ctx context.Context, after int64, n int) (changes rules.Changes, err error) {
	err = s.read(ctx, func(db sqlconn.Session) error {
		head := db.QueryRow("SELECT generation, version FROM rule_heads WHERE zone = ?", s.zone)
		err := head.Scan(&changes.Generation, &changes.Latest)
		if errors.Is(err, sql.ErrNoRows) {
			return nil
		}
		if err != nil || changes.Latest <= after {
			return err
		}
		const query = "SELECT id, value, version FROM rule_entries WHERE zone = ? AND version > ? ORDER BY version LIMIT ?"
		return db.Each(query, sqlconn.Args{s.zone, after, n}, func(row *sql.Rows) error {
			var entry rules.Entry
			err := row.Scan(&entry.ID, &entry.Value, &entry.Version)
			changes.Entries = append(changes.Entries, entry)
			return err
		})
	})
	return changes, err
}

func (s *store) Index(ctx context.Context, bans []rules.Item) error {
	var args sqlconn.Args
	for _, ban := range bans {
		args = append(args, s.zone, ban.User, int64(ban.End))
	}
	return s.write(ctx, func(tx sqlconn.Session) error {
		const keepLatest = " ON CONFLICT DO UPDATE SET ends = MAX(ends, excluded.ends)"
		return tx.Insert("ban_index", "zone, user_id, ends", args, keepLatest)
	})
}

func (s *store) Unindex(ctx context.Context, user string) error {
	return s.remove(ctx, func(tx sqlconn.Session) error {
		_, err := tx.Exec("DELETE FROM ban_index WHERE zone = ? AND user_id = ?", s.zone, user)
		return err
	})
}

func (s *store) Indexed(ctx context.Context, after rules.Item, now rules.Moment, n int) (bans []rules.Item, err error) {
	const query = `SELECT user_id, ends FROM ban_index WHERE zone = ? AND ends > ? AND (ends, user_id) < (?, ?)
		ORDER BY ends DESC, user_id DESC LIMIT ?`
	args := sqlconn.Args{s.zone, int64(now), int64(after.End), after.User, n}
	err = s.read(ctx, func(db sqlconn.Session) error {
		return db.Each(query, args, func(row *sql.Rows) error {
			var ban rules.Item
			err := row.Scan(&ban.User, &ban.End)
			bans = append(bans, ban)
			return err
		})
	})
	return bans, err
}

func (s *store) Prune(ctx context.Context, before rules.Moment, n int) (more bool, err error) {
	err = s.remove(ctx, func(tx sqlconn.Session) error {
		for _, table := range []string{"rule_entries", "ban_index"} {
			ended := "SELECT rowid FROM " + table + " WHERE zone = ? AND ends < ? LIMIT ?"
			deleted, err := tx.Exec("DELETE FROM "+table+" WHERE rowid IN ("+ended+")", s.zone, int64(before), n)
			if err != nil {
				return err
			}
			more = more || deleted == int64(n)
		}
		return nil
	})
	return more, err
}
