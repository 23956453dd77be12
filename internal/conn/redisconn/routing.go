package redisconn

import (
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// One address may hide several servers. Some such endpoints refuse a script whose
// keys are in different slots. Others send it to the server of its first key, where
// the other keys would be missed, and they may ignore hash tags too. Nothing in
// INFO tells them from a single server. This file holds what keeps calls right there.

const (
	// A test's result is renewed after routingTestPause, and void after routingTestLife.
	routingTestPause = 10 * time.Second
	routingTestLife  = 15 * time.Second
	// routingTestKeys is so many that some belong to even a small second server.
	routingTestKeys = 128
)

const markKeys = `for _, key in ipairs(KEYS) do redis.call('SET', key, '', 'PX', '5000') end return #KEYS`

// routingTest finds out whether one run of a script may serve unrelated keys.
// Until it has passed, each call gets a run of its own, which is right everywhere.
type routingTest struct {
	startedAt atomic.Pointer[time.Time]
	passedAt  atomic.Pointer[time.Time]
	// misrouted is set for good once the endpoint has put a key on the wrong server.
	misrouted atomic.Bool
}

func (r *routingTest) passed() bool {
	at := r.passedAt.Load()
	return at != nil && time.Since(*at) < routingTestLife && !r.misrouted.Load()
}

// renew runs the test in the background, unless it has run lately.
func (r *routingTest) renew(conn *Conn, prefix string) {
	last := r.startedAt.Load()
	if last != nil && time.Since(*last) < routingTestPause || r.misrouted.Load() {
		return
	}
	if strings.Contains(prefix, "{") {
		return // a hash tag would put all the test's keys into one slot
	}
	won := r.startedAt.CompareAndSwap(last, new(time.Now()))
	if won {
		go r.run(conn, prefix)
	}
}

// run writes many keys in one script, and then asks for each key by itself.
// Only a single server finds them all.
func (r *routingTest) run(conn *Conn, prefix string) {
	client := conn.client.Acquire()
	defer conn.client.Release()
	ctx, cancel := conn.WithTimeout(context.Background())
	defer cancel()
	keys := make([]string, routingTestKeys)
	prefix += ":probe:" + rand.Text()
	for i := range keys {
		keys[i] = prefix + strconv.Itoa(i)
	}
	if err := client.Eval(ctx, markKeys, keys).Err(); err != nil {
		return
	}
	deletions, err := client.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		for _, key := range keys {
			pipe.Del(ctx, key)
		}
		return nil
	})
	missed := func(cmd redis.Cmder) bool { return cmd.(*redis.IntCmd).Val() == 0 }
	switch {
	case err != nil:
	case slices.ContainsFunc(deletions, missed):
		r.misrouted.Store(true)
	default:
		r.passedAt.Store(new(time.Now()))
	}
}

// crossedSlots reports that the server refused a run, because its keys are in different slots.
func crossedSlots(err error) bool {
	return err != nil && answered(err) && strings.Contains(err.Error(), "CROSSSLOT")
}

const runOnSecondKey = `return redis.call(ARGV[1], KEYS[2], (table.unpack or unpack)(ARGV, 2))`

// routeBy is a hook for commands on keys that have the hash tag of another key,
// the first. It turns each into a script that names the first key first, so that it
// reaches the server where such scripts wrote, even if the endpoint ignores hash tags.
type routeBy struct {
	noHook
	first string
	// family is the first key up to the end of its hash tag.
	family string
}

// routedBy returns a client whose commands on the family of a key go where that key is.
func routedBy(client redis.UniversalClient, key string) redis.UniversalClient {
	single, ok := client.(*redis.Client)
	tagEnd := strings.LastIndex(key, "}")
	if !ok || tagEnd < 0 {
		return client
	}
	routed := single.WithTimeout(single.Options().ReadTimeout) // a copy that shares the connections
	routed.AddHook(routeBy{first: key, family: key[:tagEnd+1]})
	return routed
}

func (h routeBy) route(cmd redis.Cmder) redis.Cmder {
	args := cmd.Args()
	if len(args) < 2 {
		return cmd
	}
	key, _ := args[1].(string)
	if key == h.first || !strings.HasPrefix(key, h.family) {
		return cmd
	}
	return withArgs{cmd, append([]any{"eval", runOnSecondKey, 2, h.first, key, args[0]}, args[2:]...)}
}

func (h routeBy) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { return next(ctx, h.route(cmd)) }
}

func (h routeBy) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		routed := make([]redis.Cmder, len(cmds))
		for i, cmd := range cmds {
			routed[i] = h.route(cmd)
		}
		return next(ctx, routed)
	}
}

// withArgs sends other arguments, and reads the reply into the original command.
type withArgs struct {
	redis.Cmder
	args []any
}

func (c withArgs) Args() []any { return c.args }
