// Package redisrules is the rules.Store for Redis. rules.lua describes its keys.
package redisrules

import (
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"fmt"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/redisconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/rules"
)

//go:embed rules.lua
var source string

var script = redis.NewScript(source)

type store struct {
	conn *redisconn.Conn
	// keys are those of the script.
	keys []string
}

// New returns the store of a zone, whose keys start with prefix.
func New(conn *redisconn.Conn, prefix, zone string) rules.Store {
	base := fmt.Sprintf("%s:rules1:{%s}:", prefix, zone)
	return &store{conn, []string{base + "head", base + "values", base + "versions", base + "ends", base + "index"}}
}

// run runs the script. Reads go through it too, since some proxies keep a script's data on the server of its first key.
func (s *store) run(ctx context.Context, args ...any) (reply []string, err error) {
	ctx, cancel := s.conn.WithTimeout(ctx)
	defer cancel()
	err = s.conn.Use(s.keys[0], func(client redis.UniversalClient) error {
		reply, err = script.Run(ctx, client, s.keys, args...).StringSlice()
		return err
	})
	return reply, err
}

func (s *store) Put(ctx context.Context, entry rules.Entry) error {
	_, err := s.run(ctx, "put", entry.ID, entry.Value, int64(entry.End), rand.Text())
	return err
}

func (s *store) Changes(ctx context.Context, after int64, n int) (changes rules.Changes, err error) {
	reply, err := s.run(ctx, "changes", after, n)
	if err != nil {
		return changes, err
	}
	changes.Generation = reply[0]
	changes.Latest, err = strconv.ParseInt(reply[1], 10, 64)
	for fields := range slices.Chunk(reply[2:], 3) {
		version, versionErr := strconv.ParseInt(fields[1], 10, 64)
		err = cmp.Or(err, versionErr)
		changes.Entries = append(changes.Entries, rules.Entry{ID: fields[0], Version: version, Value: fields[2]})
	}
	return changes, err
}

func (s *store) Index(ctx context.Context, bans []rules.Item) error {
	last := slices.MinFunc(bans, rules.Compare)
	args := []any{"index", last.End.Left().Milliseconds() + 1}
	for _, ban := range bans {
		args = append(args, int64(ban.End), ban.User)
	}
	_, err := s.run(ctx, args...)
	return err
}

func (s *store) Unindex(ctx context.Context, user string) error {
	_, err := s.run(ctx, "unindex", user)
	return err
}

func (s *store) Indexed(ctx context.Context, after rules.Item, now rules.Moment, n int) (bans []rules.Item, err error) {
	reply, err := s.run(ctx, "indexed", int64(after.End), int64(now), n)
	for pair := range slices.Chunk(reply, 2) {
		end, _ := strconv.ParseFloat(pair[1], 64) // Redis formatted it, so it parses
		ban := rules.Item{User: pair[0], End: rules.Moment(end)}
		if len(bans) < n && rules.Compare(ban, after) > 0 {
			bans = append(bans, ban)
		}
	}
	return bans, err
}

func (s *store) Prune(ctx context.Context, before rules.Moment, n int) (more bool, err error) {
	removed, err := s.run(ctx, "prune", int64(before), n)
	return len(removed) == n, err
}
