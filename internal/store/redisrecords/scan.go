package redisrecords

import (
	"cmp"
	"context"
	"slices"

	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

// scanPages passes on what an HSCAN or ZSCAN finds, as pages of users that are each
// followed by their value. Redis may return a user twice; the repeat is left out.
func (s *shard) scanPages(ctx context.Context, scan, key string, page func(pairs []string) error) error {
	seen := make(map[string]bool)
	for cursor := "0"; ; {
		found, err := s.query(ctx, scan, key, cursor, "COUNT", decimal(readCount))
		if err != nil {
			return err
		}
		found, cursor = found[:len(found)-1], found[len(found)-1]
		var fresh []string
		for pair := range slices.Chunk(found, 2) {
			if !seen[pair[0]] {
				seen[pair[0]] = true
				fresh = append(fresh, pair...)
			}
		}
		if err := page(fresh); err != nil || cursor == "0" {
			return err
		}
	}
}

// scanHash yields each user of a hash, and their value.
func (s *shard) scanHash(ctx context.Context, key string, yield func(user, text string) error) error {
	return s.scanPages(ctx, "HSCAN", key, func(pairs []string) (err error) {
		for i := 0; err == nil && i < len(pairs); i += 2 {
			err = yield(pairs[i], pairs[i+1])
		}
		return err
	})
}

// scan yields the rows of all users within a filter.
func (s *shard) scan(ctx context.Context, f records.Filter, yield func(records.Row) error) error {
	switch {
	case f.Target != "":
		return s.scanTarget(ctx, f, yield)
	case f.AllTime():
		return s.scanTotals(ctx, yield)
	}
	minutes, err := s.minutes(ctx, minutesKey, f.From, f.To, noLimit)
	if err != nil {
		return err
	}
	lengths, err := s.lengths(ctx, minutes)
	if err != nil {
		return err
	}
	return s.scanMinutes(ctx, minutes, lengths, yield)
}

func (s *shard) minuteKeys(minutes []records.Row) []string {
	keys := make([]string, len(minutes))
	for i, m := range minutes {
		keys[i] = s.minuteKey(m.Minute)
	}
	return keys
}

// lengths returns the number of rows in each minute.
func (s *shard) lengths(ctx context.Context, minutes []records.Row) ([]int64, error) {
	keys, lengths := s.minuteKeys(minutes), make([]int64, len(minutes))
	err := s.queryAll(ctx, len(keys), func(i int) command { return command{name: "HLEN", key: keys[i]} }, func(i int, reply []string) {
		lengths[i], _ = cutNumber(reply[0])
	})
	return lengths, err
}

// scanMinutes yields all rows of some minutes. Small minutes are read together, and a large one in pages.
func (s *shard) scanMinutes(ctx context.Context, minutes []records.Row, lengths []int64, yield func(records.Row) error) (err error) {
	keys := s.minuteKeys(minutes)
	read := func(i int, user, counts string) error {
		if err == nil {
			err = yield(records.Row{User: user, Minute: minutes[i].Minute, Counts: parseCounts(counts)})
		}
		return err
	}
	for first, next := 0, 0; first < len(keys) && err == nil; first = next {
		for rows := int64(0); next < len(keys) && rows+lengths[next] <= 2*readCount; next++ {
			rows += lengths[next]
		}
		if next == first {
			next++
			err = s.scanHash(ctx, keys[first], func(user, counts string) error { return read(first, user, counts) })
			continue
		}
		whole := func(i int) command { return command{name: "HGETALL", key: keys[first+i]} }
		readErr := s.queryAll(ctx, next-first, whole, func(i int, pairs []string) {
			for pair := range slices.Chunk(pairs, 2) {
				_ = read(first+i, pair[0], pair[1]) // err has it
			}
		})
		err = cmp.Or(err, readErr)
	}
	return err
}

// scanIfShorter yields the rows of users in some minutes, if reading all rows of those is less
// work than looking each user up in each. It reports whether it was.
func (s *shard) scanIfShorter(ctx context.Context, minutes []records.Row, users []string, yield func(records.Row)) (bool, error) {
	lengths, err := s.lengths(ctx, minutes)
	var rows int64
	for _, length := range lengths {
		rows += length
	}
	if err != nil || rows > int64(len(users)*len(minutes)) {
		return false, err
	}
	users = slices.Sorted(slices.Values(users))
	return true, s.scanMinutes(ctx, minutes, lengths, func(r records.Row) error {
		if _, isAsked := slices.BinarySearch(users, r.User); isAsked {
			yield(r)
		}
		return nil
	})
}

func (s *shard) scanTotals(ctx context.Context, yield func(records.Row) error) error {
	return s.scanPages(ctx, "ZSCAN", s.keys[totalsKey], func(pairs []string) error {
		rows := parseScores(pairs, records.Clicks)
		err := s.fillRejected(ctx, rows)
		for i := 0; err == nil && i < len(rows); i++ {
			err = yield(rows[i])
		}
		return err
	})
}

func (s *store) Minutes(ctx context.Context, target string, yield func(records.Row) error) error {
	return s.export(ctx, records.Filter{Target: target, To: records.LastMinute}, yield)
}

func (s *store) Totals(ctx context.Context, target string, yield func(records.Row) error) error {
	return s.export(ctx, records.Filter{Target: target}, yield)
}

// export holds back the rows of the overflow user, which each shard has, and yields their sums at the end.
func (s *store) export(ctx context.Context, f records.Filter, yield func(records.Row) error) (err error) {
	var overflow []records.Row
	for i := 0; err == nil && i < shardCount; i++ {
		err = s.shards[i].scan(ctx, f, func(r records.Row) error {
			if r.User != records.Overflow {
				return yield(r)
			}
			overflow = append(overflow, r)
			return nil
		})
	}
	overflow = records.Sum(overflow, records.ByAll)
	for i := 0; err == nil && i < len(overflow); i++ {
		err = yield(overflow[i])
	}
	return err
}
