package redisconn

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// roundTrip is how to send runs to one server.
type roundTrip struct {
	config *Config
	server *redis.Client
	// acks is how many replicas must confirm the writes.
	acks int
	// mayEvictExpiring is passed on to the scripts.
	mayEvictExpiring bool
	// asking says that the server is a cluster node that may still be importing the slot.
	asking bool
}

// send leaves the outcome of each run in the run.
func (t roundTrip) send(ctx context.Context, runs []*scriptRun) {
	if len(runs) == 0 {
		return
	}
	if len(runs) == 1 && t.acks == 0 {
		_ = t.server.Process(ctx, runs[0].command(ctx, t))
		return
	}
	pipe := t.server.Pipeline()
	for _, run := range runs {
		if t.asking {
			pipe.Do(ctx, "asking")
		}
		_ = pipe.Process(ctx, run.command(ctx, t))
	}
	if t.acks == 0 {
		_, _ = pipe.Exec(ctx)
		return
	}
	deadline, _ := ctx.Deadline()
	wait := pipe.Do(ctx, "wait", t.acks, max(1, time.Until(deadline).Milliseconds()/2))
	_, _ = pipe.Exec(ctx)
	err := t.confirmation(wait)
	for _, run := range runs {
		run.unconfirmed = err
	}
}

// confirmation returns an error unless WAIT said that enough replicas have the writes.
func (t roundTrip) confirmation(wait *redis.Cmd) error {
	confirmed, err := wait.Int()
	switch {
	case err != nil && answered(err):
		return fmt.Errorf("redis refused WAIT, so no replica can confirm a claim; "+
			"allow WAIT or set replica_acks 0: %w", err)
	case err == nil && confirmed < t.acks:
		return fmt.Errorf("redis: %d of %d replicas confirmed the write", confirmed, t.acks)
	}
	return err
}

// follow sends a run on to the cluster node that its first server named.
func (t roundTrip) follow(ctx context.Context, cluster *redis.ClusterClient, run *scriptRun) {
	target := redirectTarget(run.cmd.Err())
	run.unconfirmed = nil
	_ = cluster.Process(ctx, sentOnce{run.command(ctx, t)}) // the error stays in the command
	if !run.batch[0].Durable || run.cmd.Err() != nil {
		return
	}
	// go-redis cannot follow a redirect with a WAIT, so the call is repeated with one.
	_ = cluster.ForEachShard(ctx, func(ctx context.Context, node *redis.Client) error {
		if node.Options().Addr != target {
			return nil
		}
		info, err := readServerInfo(ctx, node, new(serverInfo))
		if err != nil {
			run.unconfirmed = err
		} else if acks := info.acksNeeded(run.batch[0], t.config); acks > 0 {
			confirming := roundTrip{config: t.config, server: node, acks: acks, asking: true}
			confirming.mayEvictExpiring = info.mayEvictExpiring()
			confirming.send(ctx, []*scriptRun{run})
		}
		return nil
	})
}

// redirected reports that a cluster node refused a command without running it.
func redirected(err error) bool { return redirectTarget(err) != "" || redis.IsTryAgainError(err) }

// redirectTarget returns the address in a MOVED or ASK error.
func redirectTarget(err error) string {
	moved, _ := redis.IsMovedError(err)
	asked, _ := redis.IsAskError(err)
	return cmp.Or(moved, asked)
}

// sentOnce lets go-redis follow redirects but not resend after a broken connection.
type sentOnce struct{ *redis.Cmd }

func (sentOnce) NoRetry() bool { return true }
