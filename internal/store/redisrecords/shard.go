package redisrecords

import (
	"context"

	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

func (s *store) Shards() []records.Shard {
	shards := make([]records.Shard, shardCount)
	for i := range s.shards {
		shards[i] = &s.shards[i]
	}
	return shards
}

func (s *shard) Size(ctx context.Context) (records.Size, error) {
	n, err := s.run(ctx, extraKeys{}, "size").Int64Slice()
	if err != nil {
		return records.Size{}, err
	}
	return records.Size{Users: n[0], MinuteRows: n[1], TargetTotals: n[2], TargetMinuteRows: n[3], Targets: n[4]}, nil
}

// Prune drops whole minutes. One that is in the recent ranking leaves that first.
func (s *shard) Prune(ctx context.Context, before records.Minute, rows int64) (bool, error) {
	oldest, err := s.minutes(ctx, minutesKey, 0, before, minutesAtOnce)
	if err != nil || len(oldest) == 0 {
		return false, err
	}
	ranked, err := s.run(ctx, extraKeys{minutes: oldest}, "prune", rows).Int64Slice()
	if len(ranked) > 0 {
		_, err = s.Slide(ctx, records.Minute(ranked[0])+1)
	}
	return true, err
}

// Slide runs the script twice, since the first run tells which key the second needs.
func (s *shard) Slide(ctx context.Context, from records.Minute) (bool, error) {
	var extra extraKeys
	for range 2 {
		next, err := s.run(ctx, extra, "slide", int64(from)).Int64Slice()
		if err != nil || next[0] < 0 {
			return false, err
		}
		extra.minutes = []records.Row{{Minute: records.Minute(next[0])}}
	}
	return true, nil
}

func (s *shard) Smallest(ctx context.Context, after records.Cursor, n int) ([]records.Row, error) {
	rows, err := s.ranked(ctx, smallestFirst, after.Skipped, n)
	if err != nil {
		return nil, err
	}
	err = s.activeMinutes(ctx, records.UsersOf(rows), func(user int, minute records.Minute) {
		rows[user].Minute = max(rows[user].Minute, minute)
	})
	if err != nil {
		return nil, err
	}
	return rows, s.fillRejected(ctx, rows)
}

// activeMinutes yields, with the index of each user, the last few minutes in which they have a row.
func (s *shard) activeMinutes(ctx context.Context, users []string, yield func(int, records.Minute)) error {
	return s.fields(ctx, s.keys[activeKey:][:1], users, func(_, user int, list string) {
		for list != "" {
			var minute int64
			minute, list = cutNumber(list)
			yield(user, records.Minute(minute))
		}
	})
}

// Fold moves a user's rows in their last few minutes, which is all that a small
// user has. Any earlier ones stay under the user's name until they are pruned.
func (s *shard) Fold(ctx context.Context, users []string) (int64, error) {
	var minutes []records.Row
	err := s.activeMinutes(ctx, users, func(_ int, minute records.Minute) {
		minutes = append(minutes, records.Row{Minute: minute})
	})
	if err != nil {
		return 0, err
	}
	extra := extraKeys{minutes: records.Sum(minutes, records.ByMinute)}
	reply, err := s.run(ctx, extra, withTexts("fold", users)...).Int64Slice()
	if err != nil {
		return 0, err
	}
	return reply[0], nil
}
