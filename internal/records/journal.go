package records

import (
	"context"
	"encoding/binary"
	"errors"
	"math"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
)

// DirectRows is the largest batch that goes straight to the records. Changing the rows
// of thousands of users each second would cost more than serving them. So a larger batch
// is appended to the store's journal, and those of several seconds are merged in one pass.
const DirectRows = 1000

var errDamagedJournal = errors.New("the journal of the click records is damaged")

// AppendEntry adds a row to a part of a journal. An entry is three varints (the
// minute, clicks and rejections), and then the user after its length. If that length is
// inverted, and so negative, the share follows, and the target after its length.
func AppendEntry(entries []byte, r Row) []byte {
	length := int64(len(r.User))
	if r.Target != "" {
		length = ^length
	}
	for _, n := range [...]int64{int64(r.Minute), r.Clicks, r.Rejected, length} {
		entries = binary.AppendVarint(entries, n)
	}
	entries = append(entries, r.User...)
	if r.Target == "" {
		return entries
	}
	entries = binary.AppendVarint(entries, int64(r.Share))
	entries = binary.AppendVarint(entries, int64(len(r.Target)))
	return append(entries, r.Target...)
}

// ReadEntries yields the rows that AppendEntry has written.
func ReadEntries(entries []byte, yield func(Row)) error {
	for in := (entryReader{bytes: entries, text: string(entries)}); in.at < len(entries); {
		r := Row{Minute: Minute(in.number()), Counts: Counts{Clicks: in.number(), Rejected: in.number()}}
		if length := in.number(); length >= 0 {
			r.User = in.next(length)
		} else {
			r.User = in.next(^length)
			r.Share = quota.Share(in.number())
			r.Target = in.next(in.number())
		}
		if in.isDamaged {
			return errDamagedJournal
		}
		yield(r)
	}
	return nil
}

// CountsInEntries returns what some entries add to a user's total.
func CountsInEntries(entries []byte, user string) (sum Counts, err error) {
	err = ReadEntries(entries, func(r Row) {
		if r.User == user {
			sum.Add(r.Counts)
		}
	})
	return sum, err
}

// entryReader has the entries as text too, so that all their names share one allocation.
type entryReader struct {
	bytes     []byte
	text      string
	at        int
	isDamaged bool
}

func (in *entryReader) number() int64 {
	n, size := binary.Varint(in.bytes[in.at:])
	if size <= 0 {
		in.isDamaged = true
		return 0
	}
	in.at += size
	return n
}

func (in *entryReader) next(length int64) string {
	if length < 0 || length > int64(len(in.text)-in.at) {
		in.isDamaged = true
		return ""
	}
	in.at += int(length)
	return in.text[in.at-int(length) : in.at]
}

// MergeAll empties the journal of a store that no Buffer writes to. It applies no cap.
func MergeAll(ctx context.Context, store Store) (err error) {
	for result := (Result{Unmerged: Everything}); result.Unmerged != 0 && err == nil; {
		result, err = store.Merge(ctx, result.Unmerged, math.MaxInt32)
	}
	return err
}
