// Package redisconn connects to a Redis server, Cluster or Sentinel group, and
// runs the scripts of concurrent callers in shared round trips. It adapts to what
// the server shows of itself: its replicas, its eviction policy and its routing.
package redisconn

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/batch"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/lazy"
)

// Conn dials at its first use. It is safe for concurrent use.
type Conn struct {
	config Config
	url    *redis.Options
	client *lazy.Handle[redis.UniversalClient]

	// main is the pipeline to a single server. On a cluster only its breaker
	// is used, until knowsSlots says that the map of the slots has been loaded.
	main       *pipeline
	knowsSlots atomic.Bool
	// nodes maps the address of each cluster node to a *pipeline of its own, so
	// that a node that is down does not stop the calls to the others.
	nodes sync.Map

	mayEvictExpiring atomic.Bool
}

// New checks the config and opens nothing.
func New(config Config) (*Conn, error) {
	config.Timeout = cmp.Or(config.Timeout, DefaultTimeout)
	url, err := parseURL(cmp.Or(config.URL, DefaultURL))
	if err != nil {
		return nil, err
	}
	open, err := config.clientFactory(url)
	if err != nil {
		return nil, err
	}
	c := &Conn{config: config, url: url}
	c.client = lazy.New(func() redis.UniversalClient {
		c.knowsSlots.Store(false)
		return open()
	})
	c.main = newPipeline(c, "")
	return c, nil
}

// Destruct closes the connection once nothing uses it.
func (c *Conn) Destruct() error {
	c.client.Retire()
	return nil
}

// Retired reports whether Destruct was called.
func (c *Conn) Retired() bool { return c.client.Retired() }

// MayEvictExpiring reports whether a script has ever been told that its server may evict
// keys that have an expiry.
func (c *Conn) MayEvictExpiring() bool { return c.mayEvictExpiring.Load() }

// Run makes one call, atomically, within the connection's timeout.
func (c *Conn) Run(call Call) (string, error) {
	p, err := c.pipelineOf(call.Key)
	if err != nil {
		return "", c.annotate(err)
	}
	result, err := p.do(call)
	return result.value, c.annotate(cmp.Or(err, result.err))
}

// annotate adds the server's name to an error, since many say only that time ran out.
func (c *Conn) annotate(err error) error {
	if err == nil {
		return nil
	}
	if c.config.usesTLS(c.url) {
		return fmt.Errorf("%s over TLS: %w", c.url.Addr, err)
	}
	return fmt.Errorf("%s: %w", c.url.Addr, err)
}

// Ping checks that the server that holds key can be reached and logged in to.
func (c *Conn) Ping(key string) error {
	return c.Use(key, func(client redis.UniversalClient) error {
		ctx, cancel := c.WithTimeout(context.Background())
		defer cancel()
		server, err := serverOf(ctx, client, key)
		if err != nil {
			return err
		}
		// A user who may not ping has still logged in.
		if err := server.Ping(ctx).Err(); !redis.IsPermissionError(err) {
			return err
		}
		return nil
	})
}

// Use lends out the client for commands on the server that holds key, unless
// that server is known to be down. A script must have key as its first key. Any other
// command takes one key: that one, or one with its hash tag. On a cluster go-redis
// may resend them.
func (c *Conn) Use(key string, use func(redis.UniversalClient) error) (err error) {
	defer func() { err = c.annotate(err) }()
	p, err := c.pipelineOf(key)
	if err != nil {
		return err
	}
	if err := p.breaker.Err(); err != nil {
		return err
	}
	client := c.client.Acquire()
	defer c.client.Release()
	err = use(routedBy(client, key))
	p.breaker.Observe(err)
	return err
}

// EachPrimary calls use for the server or, at the same time, for each primary of a cluster.
func (c *Conn) EachPrimary(ctx context.Context, use func(context.Context, *redis.Client) error) error {
	client := c.client.Acquire()
	defer c.client.Release()
	if cluster, ok := client.(*redis.ClusterClient); ok {
		return cluster.ForEachMaster(ctx, use)
	}
	return use(ctx, client.(*redis.Client))
}

// WithTimeout bounds a request's wait for commands that it sends through Use.
func (c *Conn) WithTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, c.config.Timeout)
}

// pipelineOf returns the pipeline to the server that holds key.
func (c *Conn) pipelineOf(key string) (*pipeline, error) {
	if !c.config.Cluster {
		return c.main, nil
	}
	client := c.client.Acquire()
	defer c.client.Release()
	ctx := context.Background()
	if !c.knowsSlots.Load() { // only the first look-up goes to the network
		if err := c.main.breaker.Err(); err != nil {
			return nil, err
		}
		var cancel context.CancelFunc
		ctx, cancel = c.WithTimeout(ctx)
		defer cancel()
	}
	node, err := serverOf(ctx, client, key)
	if err != nil {
		c.main.breaker.Observe(err)
		return nil, &notSentError{err}
	}
	c.knowsSlots.Store(true)
	known, ok := c.nodes.Load(node.Options().Addr)
	if !ok {
		known, _ = c.nodes.LoadOrStore(node.Options().Addr, newPipeline(c, key))
	}
	return known.(*pipeline), nil
}

// serverOf returns the client of the one server that holds key.
func serverOf(ctx context.Context, client redis.UniversalClient, key string) (*redis.Client, error) {
	if cluster, ok := client.(*redis.ClusterClient); ok {
		return cluster.MasterForKey(ctx, key)
	}
	return client.(*redis.Client), nil
}

// notSentError adds batch.ErrNotSent to an error without changing its text.
type notSentError struct{ error }

func (e *notSentError) Unwrap() []error { return []error{e.error, batch.ErrNotSent} }
