package redisrecords

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

const (
	noLimit = -1
	// fewUsers are looked up in each minute without first asking whether reading all rows is less work.
	fewUsers = 16
)

// cutNumber reads the first of the numbers that the script joined with spaces.
func cutNumber(text string) (n int64, rest string) {
	first, rest, _ := strings.Cut(text, " ")
	n, _ = strconv.ParseInt(first, 10, 64) // a missing field counts as zero
	return n, rest
}

func parseCounts(text string) (c records.Counts) {
	c.Clicks, text = cutNumber(text)
	c.Rejected, _ = cutNumber(text)
	return c
}

// parseScore returns the count that a score stands for.
func parseScore(text string) int64 {
	negated, _ := strconv.ParseFloat(text, 64) // Redis formatted it, so it parses
	return -int64(negated)
}

// minutes returns up to limit of the minutes in [from, to), oldest first. They are those of
// minutesKey, with the shard's sums, or those of targetMinutesKey, without counts.
func (s *shard) minutes(ctx context.Context, key int, from, to records.Minute, limit int64) (rows []records.Row, err error) {
	members, err := s.query(ctx, "ZRANGEBYSCORE", s.keys[key], decimal(from), decimal(to-1), "LIMIT", "0", decimal(limit))
	for _, member := range members {
		minute, counts := cutNumber(member)
		rows = append(rows, records.Row{Minute: records.Minute(minute), Counts: parseCounts(counts)})
	}
	return rows, err
}

// parseScores reads users that are each followed by their score.
func parseScores(pairs []string, by records.Measure) (rows []records.Row) {
	for pair := range slices.Chunk(pairs, 2) {
		rows = append(rows, records.Row{User: pair[0], Counts: by.Counts(parseScore(pair[1]))})
	}
	return rows
}

// The orders of the totals, as the commands that read them.
const (
	largestFirst  = "ZRANGE"
	smallestFirst = "ZREVRANGE"
)

// ranked returns up to n users from an offset on, without the overflow user, and their clicks.
func (s *shard) ranked(ctx context.Context, order string, offset int64, n int) ([]records.Row, error) {
	// This reads n+1 users, since one of them may be the overflow user.
	pairs, err := s.query(ctx, order, s.keys[totalsKey], decimal(offset), decimal(offset+int64(n)), "WITHSCORES")
	rows := parseScores(pairs, records.Clicks)
	rows = slices.DeleteFunc(rows, func(r records.Row) bool { return r.User == records.Overflow })
	return rows[:min(n, len(rows))], err
}

// fields yields the value of each user who has one in each of some hashes, with the indexes of both.
func (s *shard) fields(ctx context.Context, hashes, users []string, yield func(hash, user int, text string)) error {
	chunks := slices.Collect(slices.Chunk(users, readCount))
	return s.queryAll(ctx, len(hashes)*len(chunks), func(i int) command {
		return command{"HMGET", hashes[i/len(chunks)], chunks[i%len(chunks)]}
	}, func(i int, texts []string) {
		for user, text := range texts {
			if text != "" {
				yield(i/len(chunks), i%len(chunks)*readCount+user, text)
			}
		}
	})
}

// fillRejected reads the number of rejections of each row's user.
func (s *shard) fillRejected(ctx context.Context, rows []records.Row) error {
	return s.fields(ctx, s.keys[rejectedKey:][:1], records.UsersOf(rows), func(_, user int, text string) {
		rows[user].Rejected, _ = cutNumber(text)
	})
}

// rowsOf yields the rows that some users have within a filter. With a target, the empty user has the sums of all.
func (s *shard) rowsOf(ctx context.Context, f records.Filter, users []string, yield func(records.Row)) error {
	switch {
	case f.Target != "":
		return s.targetRowsOf(ctx, f, users, yield)
	case f.AllTime():
		return s.totalsOf(ctx, users, yield)
	}
	minutes, err := s.minutes(ctx, minutesKey, f.From, f.To, noLimit)
	if err != nil {
		return err
	}
	hashes := s.minuteKeys(minutes)
	if len(users) > fewUsers {
		if isRead, err := s.scanIfShorter(ctx, minutes, users, yield); isRead || err != nil {
			return err
		}
	}
	return s.fields(ctx, hashes, users, func(minute, user int, text string) {
		yield(records.Row{User: users[user], Minute: minutes[minute].Minute, Counts: parseCounts(text)})
	})
}

func (s *shard) totalsOf(ctx context.Context, users []string, yield func(records.Row)) error {
	var rows []records.Row
	err := s.queryAll(ctx, len(users), func(i int) command {
		return command{"ZSCORE", s.keys[totalsKey], users[i:][:1]}
	}, func(i int, score []string) {
		if score[0] != "" {
			rows = append(rows, records.Row{User: users[i], Counts: records.Counts{Clicks: parseScore(score[0])}})
		}
	})
	if err == nil {
		err = s.fillRejected(ctx, rows)
	}
	for _, r := range rows {
		yield(r)
	}
	return err
}

func (s *store) Total(ctx context.Context, user, writer string) (total records.Counts, seq int64, err error) {
	_, part := placeOf(user)
	for _, shard := range s.shardsOf(user) {
		reply, err := shard.run(ctx, extraKeys{writer: writer, parts: []int{part}}, "total", user).StringSlice()
		if err != nil {
			return total, 0, err
		}
		waiting, err := records.CountsInEntries([]byte(reply[2]), user)
		if err != nil {
			return total, 0, err
		}
		total.Add(parseCounts(reply[0]))
		total.Add(waiting)
		seq, _ = cutNumber(reply[1])
	}
	return total, seq, nil
}

func (s *store) Leaders(ctx context.Context, q records.TopQuery) (leaders []records.Row, isRanked bool, err error) {
	for i := range s.shards {
		rows, isRanked, err := s.shards[i].leaders(ctx, q)
		if !isRanked || err != nil {
			return nil, false, err
		}
		leaders = append(leaders, rows...)
	}
	return q.Rank(leaders), true, nil
}

// leaders takes the recent ranking if that covers the filter, and else the totals.
func (s *shard) leaders(ctx context.Context, q records.TopQuery) (rows []records.Row, isRanked bool, err error) {
	if !q.AllTime() {
		reply, err := s.run(ctx, extraKeys{}, "leaders", int(q.By), q.N, int64(q.From)).StringSlice()
		if !errors.Is(err, redis.Nil) {
			return parseScores(reply, q.By), true, err
		}
	}
	switch {
	case q.By == records.Clicks:
		rows, err = s.ranked(ctx, largestFirst, 0, q.N)
	case q.Filter != records.Filter{}:
		return nil, false, nil
	default: // only the users with rejections are read
		err = s.scanHash(ctx, s.keys[rejectedKey], func(user, text string) error {
			if n, _ := cutNumber(text); user != records.Overflow {
				rows = q.Gather(rows, records.Row{User: user, Counts: q.By.Counts(n)})
			}
			return nil
		})
	}
	return rows, true, err
}

// Summaries holds those of one shard in memory at a time. Each shard has a part of the overflow user.
func (s *store) Summaries(ctx context.Context, f records.Filter, users []string, yield func(records.Summary)) (err error) {
	summaries := make(map[string]*records.Summary)
	add := func(r records.Row) {
		if summaries[r.User] == nil {
			summaries[r.User] = &records.Summary{Row: records.ByUser(r)}
		}
		summary := summaries[r.User]
		summary.Add(r.Counts)
		if !f.AllTime() {
			summary.Peak = max(summary.Peak, r.Requests())
		}
	}
	for i := range s.shards {
		shard := &s.shards[i]
		if users == nil {
			err = shard.scan(ctx, f, func(r records.Row) error { add(r); return nil })
		} else {
			own := slices.DeleteFunc(slices.Clone(users), func(user string) bool { return !shard.holds(user) })
			err = shard.rowsOf(ctx, f, own, add)
		}
		if err != nil {
			return err
		}
		for user, summary := range summaries {
			if user != records.Overflow || i == shardCount-1 {
				yield(*summary)
				delete(summaries, user)
			}
		}
	}
	return nil
}

func (s *store) History(ctx context.Context, f records.Filter, yield func(records.Row)) (err error) {
	for _, shard := range s.shardsOf(f.User) {
		var sums []records.Row
		if f.User == "" && f.Target == "" {
			sums, err = shard.minutes(ctx, minutesKey, f.From, f.To, noLimit)
		} else {
			err = shard.rowsOf(ctx, f, []string{f.User}, yield)
		}
		if err != nil {
			return err
		}
		for _, r := range sums {
			yield(r)
		}
	}
	return nil
}
