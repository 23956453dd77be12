package memstore

import (
	"cmp"
	"encoding/binary"
	"errors"
	"math"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/flat"
	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/periods"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/statefile"
)

// fileFormat is that of the records. A record is the whole state of one budget:
// its key as two big-endian words, and then these signed varints:
//
//   - its share, plus withCounters if it has those
//   - its expiry
//   - the end of its ban, or zero
//   - the number of its charges
//   - for each charge, the time since the previous one (or since zero) and the cost
//   - if it has counters, the period, use and limit of the day, the week and the month
//
// Times are milliseconds on the table's clock. They are rounded up, so that no
// charge or ban ends early.
var fileFormat = statefile.Format{Name: "budgets", Version: 1}

const (
	keyBytes     = 16
	withCounters = quota.ShareCount
)

var errBadRecord = errors.New("a budget cannot be read")

func millisecondsUp(t time.Duration) int64 {
	n := t.Milliseconds()
	if time.Duration(n)*time.Millisecond < t {
		n++
	}
	return n
}

func appendRecord(data []byte, key flat.Key, b *budget) []byte {
	data = binary.BigEndian.AppendUint64(data, key[0])
	data = binary.BigEndian.AppendUint64(data, key[1])
	var banEnd time.Duration
	if b.policy != nil {
		banEnd = b.policy.banEnd
	}
	l, counters, share := b.log(), b.counters(), int64(b.share())
	if counters != nil {
		share += withCounters
	}
	for _, n := range [...]int64{share, int64(b.expiry) * 1000, millisecondsUp(banEnd), int64(len(l.charges))} {
		data = binary.AppendVarint(data, n)
	}
	var previous int64
	for i, c := range l.charges {
		at := millisecondsUp(c.at)
		data = binary.AppendVarint(data, at-previous)
		data = binary.AppendVarint(data, l.since(i)-l.since(i+1))
		previous = at
	}
	if counters != nil {
		for _, c := range counters {
			data = binary.AppendVarint(binary.AppendVarint(binary.AppendVarint(data, c.Period), c.Used), c.Limit)
		}
	}
	return data
}

// recordReader reads the records in data, and adds shift to their times. Once
// err is set, what it returns means nothing.
type recordReader struct {
	data  []byte
	shift time.Duration
	err   error
}

// number reads a varint that must be from low to high.
func (r *recordReader) number(low, high int64) int64 {
	n, size := binary.Varint(r.data)
	if size <= 0 || n < low || n > high {
		r.err = errBadRecord
		return low
	}
	r.data = r.data[size:]
	return n
}

func (r *recordReader) duration() time.Duration {
	const limit = math.MaxInt64 / int64(time.Millisecond)
	return time.Duration(r.number(-limit, limit)) * time.Millisecond
}

func (r *recordReader) read() (key flat.Key, b budget) {
	if len(r.data) >= keyBytes {
		key = flat.Key{binary.BigEndian.Uint64(r.data), binary.BigEndian.Uint64(r.data[8:])}
		r.data = r.data[keyBytes:]
	}
	if key[0] == 0 {
		r.err = errBadRecord
	}
	share := r.number(0, withCounters+quota.ShareCount-1)
	b.tags = tags(share % withCounters)
	if expiry := r.duration(); expiry > 0 && expiry+r.shift > 0 {
		b.keepUntil(expiry + r.shift - 1)
	}
	if banEnd := r.duration(); banEnd > 0 && banEnd+r.shift > 0 {
		b.policy = &policyState{banEnd: banEnd + r.shift}
	}
	count := r.number(0, maxCharges)
	if count > 1 {
		b.array = make([]charge, 0, count)
	}
	at := r.shift
	for range count {
		at += r.duration()
		b.inline[0] = charge{at, b.total}
		b.total += r.number(1, math.MaxInt64)
		if b.array == nil {
			b.head = 1
		} else {
			b.array = append(b.array, b.inline[0])
		}
	}
	if share >= withCounters {
		b.policy = cmp.Or(b.policy, new(policyState))
		b.policy.counters = r.counters()
	}
	return key, b
}

func (r *recordReader) counters() *periods.Counters {
	counters := new(periods.Counters)
	for i := range counters {
		c := &counters[i]
		c.Period = r.number(0, math.MaxInt32)
		c.Used = r.number(0, math.MaxInt64)
		c.Limit = r.number(min(c.Used, 1), math.MaxInt64)
	}
	return counters
}
