package redisrecords

import (
	"context"
	"slices"
	"strings"

	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

// separator parts the user, the target and the counts in a member of the sets of targets.lua. No name holds it.
const separator = "\x00"

// parseMembers reads members that are joined by the separator too.
func parseMembers(text string, minute records.Minute) (rows []records.Row) {
	if text == "" {
		return nil
	}
	for parts := range slices.Chunk(strings.Split(text, separator), 3) {
		rows = append(rows, records.Row{User: parts[0], Minute: minute, Target: parts[1], Counts: parseCounts(parts[2])})
	}
	return rows
}

// startingWith returns the range of the members whose first parts are those of start.
func startingWith(start string) []string {
	return []string{"[" + start + separator, "(" + start + "\x01"}
}

// targetSet is a set of the counts of targets. Its minute is zero for that of all time.
type targetSet struct {
	key    string
	minute records.Minute
}

// targetSets returns those within a filter.
func (s *shard) targetSets(ctx context.Context, f records.Filter) (sets []targetSet, err error) {
	if f.AllTime() {
		return []targetSet{{key: s.keys[targetTotalsKey]}}, nil
	}
	minutes, err := s.minutes(ctx, targetMinutesKey, f.From, f.To, noLimit)
	for _, m := range minutes {
		sets = append(sets, targetSet{key: s.targetKey(m.Minute), minute: m.Minute})
	}
	return sets, err
}

// targetRowsOf is rowsOf for a filter with a target.
func (s *shard) targetRowsOf(ctx context.Context, f records.Filter, users []string, yield func(records.Row)) error {
	sets, err := s.targetSets(ctx, f)
	if err != nil {
		return err
	}
	return s.queryAll(ctx, len(sets)*len(users), func(i int) command {
		return command{"ZRANGEBYLEX", sets[i/len(users)].key, startingWith(users[i%len(users)] + separator + f.Target)}
	}, func(i int, members []string) {
		for _, r := range parseMembers(strings.Join(members, separator), sets[i/len(users)].minute) {
			yield(r)
		}
	})
}

// eachPage reads the members of a set between the two ends of a span, page by page.
func (s *shard) eachPage(ctx context.Context, key string, span []string, page func([]string) error) error {
	for {
		members, err := s.query(ctx, "ZRANGEBYLEX", key, span[0], span[1], "LIMIT", "0", decimal(readCount))
		if err == nil {
			err = page(members)
		}
		if err != nil || len(members) < readCount {
			return err
		}
		// The counts at the end of a member may change meanwhile, so the next page starts after all that it could have.
		last := members[len(members)-1]
		if strings.Count(last, separator) == 2 {
			last = last[:strings.LastIndex(last, separator)] + "\x01"
		}
		span[0] = "(" + last
	}
}

// scanTarget is scan for a filter with a target. It reads only the minutes in which that was clicked.
func (s *shard) scanTarget(ctx context.Context, f records.Filter, yield func(records.Row) error) (err error) {
	yieldAll := func(rows []records.Row) (err error) {
		for i := 0; err == nil && i < len(rows); i++ {
			if rows[i].Target == f.Target && rows[i].User != "" {
				err = yield(rows[i])
			}
		}
		return err
	}
	if f.AllTime() {
		return s.eachPage(ctx, s.keys[targetUsersKey], startingWith(f.Target), func(members []string) error {
			var rows []records.Row
			users := make([]string, len(members))
			for i, member := range members {
				users[i] = member[len(f.Target+separator):]
			}
			err := s.targetRowsOf(ctx, f, users, func(r records.Row) { rows = append(rows, r) })
			if err != nil {
				return err
			}
			return yieldAll(rows)
		})
	}
	var minutes []records.Minute
	err = s.targetRowsOf(ctx, f, []string{""}, func(sum records.Row) { minutes = append(minutes, sum.Minute) })
	for i := 0; err == nil && i < len(minutes); i++ {
		err = s.eachPage(ctx, s.targetKey(minutes[i]), []string{"-", "+"}, func(members []string) error {
			return yieldAll(parseMembers(strings.Join(members, separator), minutes[i]))
		})
	}
	return err
}

func (s *shard) Targets(ctx context.Context, f records.Filter) (targets []records.Row, whole records.Counts, err error) {
	if !s.holds(f.User) {
		return nil, whole, nil
	}
	var minutes []records.Row
	if !f.AllTime() {
		minutes, err = s.minutes(ctx, minutesKey, f.From, f.To, noLimit)
	}
	sums := make(map[string]records.Counts)
	for more := f.AllTime() || len(minutes) > 0; more && err == nil; more = len(minutes) > 0 {
		extra := extraKeys{minutes: minutes[:min(len(minutes), minutesAtOnce)]}
		reply, err := s.run(ctx, extra, "targets", f.User).StringSlice()
		if err != nil {
			return nil, whole, err
		}
		read, _ := cutNumber(reply[0])
		minutes = minutes[read:]
		whole.Add(parseCounts(reply[1]))
		for _, r := range parseMembers(reply[2], 0) {
			r.Add(sums[r.Target])
			sums[r.Target] = r.Counts
		}
	}
	for target, counts := range sums {
		targets = append(targets, records.Row{Target: target, Counts: counts})
	}
	return targets, whole, err
}

// PruneTargets drops whole minutes.
func (s *shard) PruneTargets(ctx context.Context, before records.Minute, rows int64) (bool, error) {
	oldest, err := s.minutes(ctx, targetMinutesKey, 0, before, minutesAtOnce)
	if err != nil || len(oldest) == 0 {
		return false, err
	}
	return true, s.run(ctx, extraKeys{minutes: oldest}, "prune_targets", rows).Err()
}

func (s *shard) DropTargets(ctx context.Context, targets []string) error {
	return s.run(ctx, extraKeys{}, withTexts("drop_targets", targets)...).Err()
}
