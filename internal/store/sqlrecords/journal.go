package sqlrecords

import (
	"context"
	"database/sql"
	"slices"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/sqlconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

// A row of click_journal is a block of entries of neighbouring users, so a user's total needs few of them.
const (
	blockRows   = 256
	mergeBlocks = 32 // for each transaction
	// maxJournal blocks hold two million entries. Past it, all batches go straight to the tables.
	maxJournal = 8192
)

func (s *store) appendToJournal(tx sqlconn.Session, st *state, rows []records.Row) error {
	var args sqlconn.Args
	for block := range slices.Chunk(rows, blockRows) {
		entries := make([]byte, 0, 24*len(block))
		for _, r := range block {
			entries = records.AppendEntry(entries, r)
		}
		args = append(args, s.zone, []byte(block[0].User), []byte(block[len(block)-1].User), entries)
		st.journal++
	}
	return tx.Insert("click_journal", "zone, first_user, last_user, entries", args, "")
}

// Merge takes as its position the last id of the blocks to merge.
func (s *store) Merge(ctx context.Context, upTo, maxRecords int64) (result records.Result, err error) {
	if upTo == records.Everything {
		err = s.conn.Read(ctx, schema, func(db sqlconn.Session) error {
			return db.QueryRow("SELECT COALESCE(MAX(id), 0) FROM click_journal WHERE zone = ?", s.zone).Scan(&upTo)
		})
		if err != nil || upTo == 0 {
			return result, err
		}
	}
	err = s.change(ctx, func(tx sqlconn.Session, st *state) error {
		var ids sqlconn.Args
		var rows []records.Row
		const query = "SELECT id, entries FROM click_journal WHERE zone = ? AND id <= ? ORDER BY first_user LIMIT ?"
		err := tx.Each(query, sqlconn.Args{s.zone, upTo, mergeBlocks}, func(row *sql.Rows) error {
			var id int64
			var entries []byte
			if err := row.Scan(&id, &entries); err != nil {
				return err
			}
			ids = append(ids, id)
			return records.ReadEntries(entries, func(r records.Row) { rows = append(rows, r) })
		})
		if err != nil || len(ids) == 0 {
			return err
		}
		result, err = s.apply(tx, st, records.Sum(rows, records.ByAll), maxRecords)
		if err != nil {
			return err
		}
		st.journal -= int64(len(ids))
		if len(ids) == mergeBlocks {
			result.Unmerged = upTo
		}
		return tx.Delete("click_journal", ids)
	})
	return result, err
}
