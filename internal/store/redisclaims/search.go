package redisclaims

import (
	"context"
	"encoding/hex"
	"errors"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/entry"
)

// A node's part in the search for unreported claims, as watchlist.lua spells it.
const (
	notSearching = '-'
	searching    = 's'
	finished     = 'f'
)

const (
	// scanCount is about how many keys a walk reads at a time.
	scanCount = 256
	// searchRetryPause follows a search that has failed, as when a server of a cluster is down.
	searchRetryPause = 10 * time.Second
)

// search is this node's part in the search for claims that were never reported.
type search struct{ part atomic.Int32 }

func (s *search) hasEnded() bool { return s.part.Load() == finished }

// beat says that this node is alive, and begins a search if it is chosen to.
func (s *Store) beat() error {
	part := &s.watcher.search.part
	part.CompareAndSwap(0, notSearching)
	sent := part.Load()
	reply, err := s.runWatchlist(verbBeat+s.watcher.node, []byte{byte(sent)})
	switch {
	case err != nil:
	case reply[0] == searching:
		part.Store(searching)
		go s.searchForOpenClaims()
	case sent == finished:
		part.Store(notSearching)
	}
	return err
}

// searchForOpenClaims puts every open claim on the watchlist. If this node stops
// before the end, the search counts as dead, and another node begins anew.
func (s *Store) searchForOpenClaims() {
	for s.walk(s.watchKeys) != nil {
		if s.stopped() {
			return
		}
		time.Sleep(searchRetryPause)
	}
	s.watcher.search.part.Store(finished)
	s.watcher.worker.wake()
}

// watchKeys puts the open claims among some keys on the watchlist. It then pauses
// for as long as that took, to leave the server to the requests.
func (s *Store) watchKeys(ctx context.Context, server *redis.Client, keys []string) error {
	began := time.Now()
	pipe := server.Pipeline()
	states := make([]*redis.StringCmd, len(keys))
	for i, key := range keys {
		states[i] = pipe.GetRange(ctx, key, 0, 0)
	}
	_, _ = pipe.Exec(ctx) // a key whose state could not be read gets a closer look
	var candidates []checker.ID
	for i, key := range keys {
		state := states[i].Val()
		isClosed := state != "" && (checker.State(state[0]) == checker.Done || checker.State(state[0]) == checker.Released)
		id, err := hex.DecodeString(strings.TrimPrefix(key, s.keyPrefix))
		if !isClosed && err == nil && len(id) == len(checker.ID{}) {
			candidates = append(candidates, checker.ID(id))
		}
	}
	err := each(candidates, func(id checker.ID) error {
		result, err := s.run(ctx, inspection(id))
		if err != nil || !isOpen(result.Record) {
			return err
		}
		return s.sendUpdates(update{attempt{id, result.Record.Owner}, result.Record.Left})
	})
	time.Sleep(time.Since(began))
	return err
}

func inspection(id checker.ID) entry.Step {
	return entry.Step{Verb: entry.Inspect, Claim: checker.Claim{ID: id}}
}

var (
	globCharacters = regexp.MustCompile(`[*?\[\]\\]`)
	errStopped     = errors.New("no config uses the store any more")
)

// walk calls visit with the keys of all claims, a few at a time. It leaves out
// a server that does not take SCAN, as some proxies do not.
func (s *Store) walk(visit func(ctx context.Context, server *redis.Client, keys []string) error) error {
	pattern := globCharacters.ReplaceAllString(s.keyPrefix, `\$0`) + "*"
	return s.conn.EachPrimary(context.Background(), func(ctx context.Context, server *redis.Client) error {
		for cursor := uint64(0); !s.stopped(); {
			keys, next, err := server.Scan(ctx, cursor, pattern, scanCount).Result()
			if err != nil && cursor == 0 && s.refusesScan(ctx, server) {
				return nil
			}
			if err == nil {
				err = visit(ctx, server, keys)
			}
			if err != nil || next == 0 {
				return err
			}
			cursor = next
		}
		return errStopped
	})
}

// refusesScan tells a server without SCAN from one that is down. A proxy may just close the connection.
func (s *Store) refusesScan(ctx context.Context, server *redis.Client) bool {
	err := server.Exists(ctx, s.prefix).Err()
	return err == nil && server.Scan(ctx, 0, "", 1).Err() != nil
}
