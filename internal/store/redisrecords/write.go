package redisrecords

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

const (
	// mergeWork is the number of rows after which a merge takes no further part of the
	// journal. Redis serves no request while it applies them.
	mergeWork = 400
	// targetWork is how many more rows a row with a target counts as.
	targetWork = 5
)

func (s *store) Write(ctx context.Context, batch records.Batch) (result records.Result, err error) {
	var rows [shardCount][]records.Row
	for _, r := range batch.Rows {
		i, _ := placeOf(r.User)
		rows[i] = append(rows[i], r)
	}
	for i := range s.shards {
		shard, extra := &s.shards[i], extraKeys{writer: batch.Writer}
		isWritten := len(rows[i]) == 0
		if !isWritten && len(batch.Rows) > records.DirectRows {
			result.Unmerged = records.Everything
			isWritten, err = shard.appendToJournal(ctx, batch, rows[i])
		}
		if !isWritten && err == nil {
			_, err = shard.apply(ctx, extra, []any{"write", batch.Seq}, rows[i], batch.MaxRecords, &result)
		}
		if err != nil {
			return result, err
		}
	}
	return result, nil
}

// appendToJournal reports false if the journal is full.
func (s *shard) appendToJournal(ctx context.Context, batch records.Batch, rows []records.Row) (bool, error) {
	var entries [partCount][]byte
	for _, r := range rows {
		_, part := placeOf(r.User)
		entries[part] = records.AppendEntry(entries[part], r)
	}
	extra, args := extraKeys{writer: batch.Writer}, []any{"append", batch.Seq}
	for part, added := range entries {
		if added != nil {
			extra.parts, args = append(extra.parts, part), append(args, added)
		}
	}
	reply, err := s.run(ctx, extra, args...).Int64Slice()
	return err == nil && reply[0] == 1, err
}

// apply runs a command that adds rows to the records, and adds what it did to result.
// It reports false if the script has declined.
func (s *shard) apply(
	ctx context.Context, extra extraKeys, command []any, rows []records.Row, maxRecords int64, result *records.Result,
) (bool, error) {
	maxRecords = records.ShardCap(maxRecords, shardCount)
	extra.minutes = records.Sum(rows, records.ByMinute)
	args := append(slices.Grow(command, 1+6*len(rows)), maxRecords)
	for i := range rows {
		r, origin := &rows[i], ""
		if r.Target != "" {
			shares := records.OriginOf(*r)
			origin = fmt.Sprintf("%d %d", shares.User, shares.Address)
		}
		args = append(args, &r.User, (*int64)(&r.Minute), &r.Clicks, &r.Rejected, &r.Target, origin)
	}
	reply, err := s.run(ctx, extra, args...).Int64Slice()
	if err != nil || len(reply) == 0 {
		return false, err
	}
	result.Overflowed += reply[0]
	result.NearlyFull = result.NearlyFull || reply[1] > records.HighWater(maxRecords)
	return true, nil
}

// Merge numbers the parts of all shards from 1, and takes the next to merge as its position.
// Go adds up their entries, so that Redis changes each user's rows once.
func (s *store) Merge(ctx context.Context, position, maxRecords int64) (result records.Result, err error) {
	result.Unmerged = max(position, 1)
	shard := &s.shards[(result.Unmerged-1)/partCount]
	var extra extraKeys
	for part := int(result.Unmerged-1) % partCount; part < partCount; part++ {
		extra.parts = append(extra.parts, part)
	}
	reply, err := shard.run(ctx, extra, "journal").StringSlice()
	if err != nil {
		return result, err
	}
	rows, parts, err := sumSomeParts(reply[1:])
	if err != nil {
		return result, err
	}
	if len(rows) > 0 {
		lengths := reply[0]
		for _, entries := range parts {
			lengths += " " + strconv.Itoa(len(entries))
		}
		extra.parts = extra.parts[:len(parts)]
		isMerged, err := shard.apply(ctx, extra, []any{"merge", lengths}, rows, maxRecords, &result)
		if !isMerged {
			return result, err
		}
	}
	result.Unmerged = (result.Unmerged + int64(len(parts))) % (shardCount*partCount + 1)
	return result, nil
}

// sumSomeParts adds up the entries of as many parts as one merge should take, and returns those parts too.
func sumSomeParts(parts []string) (rows []records.Row, taken []string, err error) {
	work := 0
	for i, entries := range parts {
		var own []records.Row // no other part has their users
		if err := records.ReadEntries([]byte(entries), func(r records.Row) { own = append(own, r) }); err != nil {
			return nil, nil, err
		}
		for _, r := range records.Sum(own, records.ByAll) {
			rows = append(rows, r)
			work++
			if r.Target != "" {
				work += targetWork
			}
		}
		if work >= mergeWork {
			return rows, parts[:i+1], nil
		}
	}
	return rows, parts, nil
}

func (s *store) Erase(ctx context.Context, user string) error {
	for _, shard := range s.shardsOf(user) {
		minutes, err := shard.minutes(ctx, minutesKey, 0, records.LastMinute, noLimit)
		if err != nil {
			return err
		}
		// The extra minute makes the script run, and erase the total, for a user without minutes too.
		for chunk := range slices.Chunk(append(minutes, records.Row{}), minutesAtOnce) {
			for isLeft := true; isLeft; {
				again, err := shard.run(ctx, extraKeys{minutes: chunk}, "erase", user).Int64Slice()
				if err != nil {
					return err
				}
				isLeft = len(again) > 0
			}
		}
	}
	return nil
}
