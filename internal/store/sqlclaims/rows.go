package sqlclaims

import (
	"bytes"
	"database/sql"
	"slices"
	"strings"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/sqlconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/entry"
)

const claimColumns = "id, state, owner, proof, has_response, client_share, lease_end, guard_end, kept_until"

// row is a row of repeat_submit_claims. That of an open claim has its label at the
// end of the column proof, and openOffset added to the column kept_until.
type row struct {
	entry.Entry
	id    checker.ID
	label string
	// exists reports that a query has found the row.
	exists bool
	// changed reports that it has to be written, and with it the response if it has one.
	changed  bool
	response []byte
}

// rows have distinct ids, in order. All nodes insert in that order, so they cannot deadlock.
type rows []row

// sorted keeps the first row of each id.
func sorted(rs rows) rows {
	slices.SortStableFunc(rs, func(a, b row) int { return bytes.Compare(a.id[:], b.id[:]) })
	return slices.CompactFunc(rs, func(a, b row) bool { return a.id == b.id })
}

// emptyRows returns a row for the id of each item.
func emptyRows[T any](items []T, idOf func(T) checker.ID) rows {
	rs := make(rows, len(items))
	for i, item := range items {
		rs[i].id = idOf(item)
	}
	return sorted(rs)
}

func (rs rows) find(id checker.ID) *row {
	i, _ := slices.BinarySearchFunc(rs, id, func(r row, id checker.ID) int { return bytes.Compare(r.id[:], id[:]) })
	return &rs[i]
}

func (r *row) appendTo(args sqlconn.Args) sqlconn.Args {
	proof, keptUntil := r.Proof[:], r.KeptUntil().Microseconds()
	if r.IsOpen() {
		proof = append(proof, r.label...)
		keptUntil += openOffset
	}
	return append(args, r.id[:], int64(r.State), int64(r.Owner), proof, r.HasResponse, int64(r.Share),
		r.LeaseEnd.Microseconds(), r.End.Microseconds(), keptUntil)
}

// record returns the row as callers see it, without its response.
func (r *row) record(now time.Duration) checker.Record {
	record := r.Record(now)
	if record.State == checker.Unknown {
		record.Label = r.label
	}
	return record
}

// read fills in the rows that exist.
func (rs rows) read(db sqlconn.Session) error {
	query, args := rs.query(db)
	return db.Each(query, args, rs.scan)
}

// lock fills in and locks the rows that exist, except those that another transaction holds.
func (rs rows) lock(tx sqlconn.Session) error {
	query, args := rs.query(tx)
	return tx.Each(tx.Dialect.SkipLocked(query), args, rs.scan)
}

func (rs rows) ids() sqlconn.Args {
	ids := make(sqlconn.Args, len(rs))
	for i := range rs {
		ids[i] = rs[i].id[:]
	}
	return ids
}

func (rs rows) query(db sqlconn.Session) (string, sqlconn.Args) {
	condition, args := db.OneOf("id", rs.ids())
	return "SELECT " + claimColumns + " FROM repeat_submit_claims WHERE " + condition, args
}

func (rs rows) scan(result *sql.Rows) error {
	r, err := scanRow(result)
	if err == nil {
		*rs.find(r.id) = r
	}
	return err
}

// scanRow reads the claimColumns, and any further columns into more.
func scanRow(result *sql.Rows, more ...any) (row, error) {
	var id, proof sql.RawBytes
	// database/sql would convert a number of any other type by way of text.
	var state, owner, share, leaseEnd, end, keptUntil int64
	r := row{exists: true}
	columns := sqlconn.Args{&id, &state, &owner, &proof, &r.HasResponse, &share, &leaseEnd, &end, &keptUntil}
	err := result.Scan(append(columns, more...)...)
	r.State, r.Owner, r.Share = checker.State(state), uint64(owner), uint16(share)
	r.LeaseEnd, r.End = time.Duration(leaseEnd)*time.Microsecond, time.Duration(end)*time.Microsecond
	copy(r.id[:], id)
	labelAt := copy(r.Proof[:], proof)
	r.label = string(proof[labelAt:])
	return r, err
}

// save writes the rows that changed, and their responses.
func (rs rows) save(tx sqlconn.Session) error {
	var claims, responses sqlconn.Args
	for i := range rs {
		r := &rs[i]
		if !r.changed {
			continue
		}
		claims = r.appendTo(claims)
		if r.HasResponse {
			responses = append(responses, r.id[:], int64(r.Owner), r.response)
		}
	}
	overwrite := tx.Dialect.Overwrite("id", strings.Split(claimColumns, ", ")[1:]...)
	if err := tx.Insert("repeat_submit_claims", claimColumns, claims, overwrite); err != nil {
		return err
	}
	overwrite = tx.Dialect.Overwrite("id", "owner", "response")
	return tx.Insert("repeat_submit_responses", "id, owner, response", responses, overwrite)
}
