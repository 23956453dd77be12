package redisrecords

import (
	"context"
	_ "embed"
	"slices"

	"github.com/redis/go-redis/v9"
)

//go:embed query.lua
var querySource string

var queryScript = redis.NewScript(querySource)

// readCount is about the most members that one script reads, since Redis serves no one else meanwhile.
const readCount = 1000

// command is one that reads a key of a shard.
type command struct {
	name, key string
	args      []string
}

// queryAll runs n commands, and gives read each reply. They run in a script that names the shard's first
// key. Some proxies send a script, and so its data, to the server of that key alone, whatever the hash tag.
func (s *shard) queryAll(ctx context.Context, n int, commandOf func(int) command, read func(int, []string)) error {
	for first, next := 0, 0; first < n; first = next {
		keys, args := slices.Clone(s.keys[:1]), []any{}
		for ; next < n && len(args) < 2*readCount; next++ {
			c := commandOf(next)
			keys, args = append(keys, c.key), append(args, c.name, len(c.args))
			for i := range c.args {
				args = append(args, &c.args[i])
			}
		}
		replies, err := s.eval(ctx, queryScript, keys, args).Slice()
		if err != nil {
			return err
		}
		for i, reply := range replies {
			var texts []string
			for _, text := range reply.([]any) {
				texts = append(texts, text.(string))
			}
			read(first+i, texts)
		}
	}
	return nil
}

// query runs one command.
func (s *shard) query(ctx context.Context, name, key string, args ...string) (reply []string, err error) {
	only := func(int) command { return command{name, key, args} }
	err = s.queryAll(ctx, 1, only, func(_ int, texts []string) { reply = texts })
	return reply, err
}

func (s *shard) eval(ctx context.Context, script *redis.Script, keys []string, args []any) *redis.Cmd {
	reply := redis.NewCmd(ctx)
	err := s.conn.Use(keys[0], func(client redis.UniversalClient) error {
		reply = script.Run(ctx, client, keys, args...)
		return reply.Err()
	})
	reply.SetErr(err)
	return reply
}
