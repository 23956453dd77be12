package redisconn

import (
	"cmp"
	"context"
	"sync"

	"github.com/redis/go-redis/v9"
)

// Memory is how full Redis is. On a cluster it is the fullest primary's, times the
// number of primaries: keys spread evenly, so the cluster is full when one of them is.
type Memory struct {
	// Limit is maxmemory or, without one, the memory of the server's machine. It is
	// 0 if the server does not tell.
	Limit int64
	Used  int64
	// Evicts says that the server deletes keys to make room.
	Evicts bool
}

// ReadMemory asks the servers how full they are. One node of a cluster that does
// not answer is left out.
func (c *Conn) ReadMemory() (Memory, error) {
	ctx, cancel := c.WithTimeout(context.Background())
	defer cancel()
	var mu sync.Mutex
	var fullest Memory
	var servers int64
	err := c.EachPrimary(ctx, func(ctx context.Context, server *redis.Client) error {
		if !c.config.Cluster && c.main.info.Load().refusal != nil {
			return nil
		}
		fields, err := readInfoFields(ctx, server, "memory")
		limit := cmp.Or(fields.number("maxmemory"), fields.number("total_system_memory"))
		used := fields.number("used_memory") - fields.number("mem_not_counted_for_evict")
		m := Memory{Limit: limit, Used: used, Evicts: fields.evicts()}
		mu.Lock()
		defer mu.Unlock()
		servers++
		if m.Limit > 0 && (fullest.Limit == 0 || m.Limit-m.Used < fullest.Limit-fullest.Used) {
			fullest = m
		}
		if answered(err) {
			return nil
		}
		return err
	})
	if fullest.Limit == 0 {
		return Memory{}, c.annotate(err)
	}
	fullest.Limit *= servers
	fullest.Used *= servers
	return fullest, nil
}
