package redisconn

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/batch"
)

// pipeline sends the calls for one server, many in each round trip.
type pipeline struct {
	conn    *Conn
	breaker batch.Breaker
	// Calls that may wait for a replica have batches of their own, so that no other call does.
	plain, durable batch.Batcher[Call, result]
	info           atomic.Pointer[serverInfo]
	routing        routingTest
	// lastKey leads the probe to the server, or to its successor after a failover.
	lastKey atomic.Pointer[string]
}

func newPipeline(conn *Conn, key string) *pipeline {
	p := &pipeline{conn: conn}
	p.lastKey.Store(&key)
	p.info.Store(new(serverInfo))
	p.breaker.Probe = p.probe
	p.breaker.Retired = conn.Retired
	for _, batcher := range []*batch.Batcher[Call, result]{&p.plain, &p.durable} {
		batcher.Send = p.send
		batcher.Timeout = conn.config.Timeout
		batcher.Parallel = maxRoundTrips
		batcher.Breaker = &p.breaker
	}
	return p
}

func (p *pipeline) do(call Call) (result, error) {
	// On a cluster, a call may be redirected to a server that has replicas.
	if info := p.info.Load(); call.Durable && !p.conn.config.Cluster && !info.staleFor(call) {
		call.Durable = info.acksNeeded(call, &p.conn.config) > 0
	}
	if call.Durable {
		return p.durable.Do(call, len(call.Arg))
	}
	return p.plain.Do(call, len(call.Arg))
}

// probe tells the breaker whether the server answers.
func (p *pipeline) probe() error {
	client := p.conn.client.Acquire()
	defer p.conn.client.Release()
	ctx, cancel := p.conn.WithTimeout(context.Background())
	defer cancel()
	if cluster, ok := client.(*redis.ClusterClient); ok {
		cluster.ReloadState(ctx)
	}
	server, err := serverOf(ctx, client, *p.lastKey.Load())
	if err != nil {
		return err
	}
	// Idle connections may all lead to a server that is gone. One after the other,
	// each would cost a timeout before a new one is tried.
	var pings errgroup.Group
	for range max(1, server.PoolStats().IdleConns) {
		pings.Go(func() error {
			if err := server.Ping(ctx).Err(); !answered(err) {
				return err
			}
			return nil
		})
	}
	return pings.Wait()
}

// send runs a batch of calls, which are all durable or all not. Every failure is in
// the results, but that of a server that takes no more connections.
func (p *pipeline) send(ctx context.Context, calls []Call) ([]result, error) {
	client := p.conn.client.Acquire()
	defer p.conn.client.Release()
	p.lastKey.Store(new(calls[0].Key))
	trip, err := p.prepare(ctx, client, calls[0])
	if redis.IsMaxClientsError(err) {
		return nil, fmt.Errorf("%w: %w", batch.ErrNoConnection, err)
	}
	if err != nil {
		p.observe(calls[0], err)
		return slices.Repeat([]result{{err: &notSentError{err}}}, len(calls)), nil
	}

	runs := p.group(calls)
	trip.send(ctx, runs)
	if noneGotAConnection(runs) {
		return nil, fmt.Errorf("%w: %w", batch.ErrNoConnection, runs[0].cmd.Err())
	}
	runs, again := p.secondTries(ctx, runs)
	trip.send(ctx, again)
	results := make([]result, len(calls))
	var silence error
	for _, run := range runs {
		if cluster, ok := client.(*redis.ClusterClient); ok && redirected(run.cmd.Err()) {
			trip.follow(ctx, cluster, run)
		}
		if !answered(run.cmd.Err()) {
			silence = run.cmd.Err()
		}
		run.deliver(results)
	}
	p.observe(calls[0], silence)
	return results, nil
}

// noneGotAConnection reports whether Redis refused every run before it read anything. Behind
// a proxy, one server may refuse its runs while another has done its own, which must not be sent again.
func noneGotAConnection(runs []*scriptRun) bool {
	return !slices.ContainsFunc(runs, func(run *scriptRun) bool { return !redis.IsMaxClientsError(run.cmd.Err()) })
}

// prepare finds the server of a call, and reads its INFO if that is due.
func (p *pipeline) prepare(ctx context.Context, client redis.UniversalClient, call Call) (roundTrip, error) {
	server, err := serverOf(ctx, client, call.Key)
	if err != nil {
		return roundTrip{}, err
	}
	config, info := &p.conn.config, p.info.Load()
	if info.staleFor(call) {
		info, err = readServerInfo(ctx, server, info)
		if err != nil {
			return roundTrip{}, err
		}
		p.conn.mayEvictExpiring.CompareAndSwap(false, info.mayEvictExpiring())
		previous := p.info.Swap(info)
		warning := info.warning(config)
		if warning != "" && warning != previous.warning(config) && config.Warn != nil {
			config.Warn(warning)
		}
	}
	acks := info.acksNeeded(call, config)
	return roundTrip{config: config, server: server, acks: acks, mayEvictExpiring: info.mayEvictExpiring()}, nil
}

// observe tells the breaker of a failure. A call that waits for replicas can time out
// on a healthy server, and must not make other calls fail, so then a probe decides.
func (p *pipeline) observe(call Call, err error) {
	if err == nil {
		return
	}
	if p.info.Load().acksNeeded(call, &p.conn.config) == 0 {
		p.breaker.Observe(err)
		return
	}
	go func() { p.breaker.Observe(p.probe()) }()
}

// group puts the calls of each script into one run, if the server has shown that it
// holds every key. Otherwise, as on a cluster, each call gets a run of its own.
func (p *pipeline) group(calls []Call) []*scriptRun {
	var share bool
	if len(calls) > 1 && !p.conn.config.Cluster {
		p.routing.renew(p.conn, calls[0].Prefix)
		share = p.routing.passed()
	}
	var runs []*scriptRun
	for i, call := range calls {
		at := -1
		if share {
			at = slices.IndexFunc(runs, func(run *scriptRun) bool { return run.script == call.Script })
		}
		if at < 0 {
			at = len(runs)
			runs = append(runs, &scriptRun{script: call.Script, batch: calls})
		}
		runs[at].indexes = append(runs[at].indexes, i)
	}
	return runs
}

// secondTries returns the runs that now stand for a batch, and those of them to send
// again. A shared run that the server refused for its slots is split into single calls.
func (p *pipeline) secondTries(ctx context.Context, sent []*scriptRun) (runs, again []*scriptRun) {
	runs = make([]*scriptRun, 0, len(sent))
	for _, run := range sent {
		switch {
		case len(run.indexes) > 1 && crossedSlots(run.cmd.Err()):
			p.routing.passedAt.Store(nil)
			singles := run.split()
			runs = append(runs, singles...)
			again = append(again, singles...)
		case run.worthResending(ctx):
			runs = append(runs, run)
			again = append(again, run)
		default:
			runs = append(runs, run)
		}
	}
	return runs, again
}

// worthResending reports whether the server did not know the script, or the
// connection broke under a script that is safe to repeat.
func (run *scriptRun) worthResending(ctx context.Context) bool {
	err := run.cmd.Err()
	if answered(err) {
		return errors.Is(err, redis.ErrNoScript) || redis.HasErrorPrefix(err, "NOSCRIPT")
	}
	return run.script.delivery == AtLeastOnce && ctx.Err() == nil
}

// answered reports whether the server replied, even if with an error.
func answered(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok || err == nil
}
