// Package redisrecords is the records.Store for Redis. It spreads a zone's users
// over shards, so that a cluster can put them on different nodes. keys.lua
// describes the keys of a shard, and one script makes all changes to them.
package redisrecords

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"
	"github.com/redis/go-redis/v9"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/redisconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/redisquota"
)

var (
	//go:embed keys.lua
	keysSource string
	//go:embed ranking.lua
	rankingSource string
	//go:embed targets.lua
	targetsSource string
	//go:embed records.lua
	recordsSource string

	targetBounds = fmt.Sprintf("%d, %d, %d, %d",
		records.MaxTargets, quota.Open(records.MaxTargets), quota.Small(records.MaxTargets), records.MaxTargetsOfUser)
	script = redis.NewScript(
		keysSource + rankingSource + strings.Replace(targetsSource, "--[[bounds]]", targetBounds, 1) + recordsSource)
)

const (
	// shardCount and partCount, the number of parts of a shard's journal, belong to the stored format.
	shardCount = 8
	partCount  = 16
	// minutesAtOnce keeps each script short, since Redis serves no one else while it runs.
	minutesAtOnce = 200
	// recordBytes is about what Redis needs for a total or a minute row, on average.
	recordBytes = 200
)

type store struct {
	shards [shardCount]shard
	quota  *redisquota.Quota
}

type shard struct {
	conn  *redisconn.Conn
	index int
	// base, journalBase and targetBase start its keys, with a hash tag that puts them in one slot.
	base, journalBase, targetBase string
	// keys are the first ones of every script, but for the end of the writer's.
	keys []string
}

// The places of some keys in shard.keys.
const (
	totalsKey        = 0
	rejectedKey      = 1
	minutesKey       = 2
	writerKey        = 4
	activeKey        = 5
	targetTotalsKey  = 10
	targetUsersKey   = 11
	targetMinutesKey = 14
)

// New returns the store of a zone, whose keys start with prefix.
func New(conn *redisconn.Conn, prefix, zone string) records.Store {
	s := &store{quota: redisquota.New(conn)}
	for i := range s.shards {
		start := func(format string) string { return fmt.Sprintf("%s:%s:{%s:%d}:", prefix, format, zone, i) }
		clicks, ranks, targets := start("clicks1"), start("ranks1"), start("targets1")
		s.shards[i] = shard{conn: conn, index: i, base: clicks, journalBase: start("journal1"), targetBase: targets}
		s.shards[i].keys = []string{
			clicks + "totals", clicks + "rejected", clicks + "minutes", clicks + "rows",
			clicks + "writer:", clicks + "active", clicks + "state",
			ranks + "clicks", ranks + "rejected", ranks + "crossed",
			targets + "totals", targets + "users", targets + "origins", targets + "shares", targets + "minutes",
		}
	}
	return s
}

// MaxRecords implements records.Bounded. It leaves half of the server to others.
func (s *store) MaxRecords() int64 { return s.quota.Limit() / 2 / recordBytes }

// placeOf returns the shard of a user, and the part of its journal.
func placeOf(user string) (shard, part int) {
	hash := xxhash.Sum64String(user)
	return int(hash % shardCount), int(hash / shardCount % partCount)
}

// holds reports whether the shard has a user's records. Each shard has an overflow
// user of its own, and "" stands for all users.
func (s *shard) holds(user string) bool {
	index, _ := placeOf(user)
	return index == s.index || user == "" || user == records.Overflow
}

// shardsOf returns the shards that hold a user.
func (s *store) shardsOf(user string) (shards []*shard) {
	for i := range s.shards {
		if s.shards[i].holds(user) {
			shards = append(shards, &s.shards[i])
		}
	}
	return shards
}

func (s *shard) minuteKey(m records.Minute) string { return s.base + "minute:" + decimal(m) }

func (s *shard) targetKey(m records.Minute) string { return s.targetBase + "counts:" + decimal(m) }

func decimal[N ~int | ~int64](n N) string { return strconv.FormatInt(int64(n), 10) }

// extraKeys are those that a run of the script needs beyond the shard's own.
type extraKeys struct {
	writer string
	// minutes are rows of which only the Minute matters.
	minutes []records.Row
	// parts are those of the journal.
	parts []int
}

// run runs a command of the script.
func (s *shard) run(ctx context.Context, extra extraKeys, args ...any) *redis.Cmd {
	keys := slices.Clone(s.keys)
	keys[writerKey] += extra.writer
	for _, m := range extra.minutes {
		keys = append(keys, s.minuteKey(m.Minute), s.targetKey(m.Minute))
	}
	for _, part := range extra.parts {
		keys = append(keys, s.journalBase+"part:"+decimal(part))
	}
	return s.eval(ctx, script, keys, args)
}

// withTexts returns the arguments of a command that takes a list.
func withTexts(command string, texts []string) []any {
	args := []any{command}
	for _, text := range texts {
		args = append(args, text)
	}
	return args
}
