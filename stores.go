package requestguard

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/clicklimit"
	"github.com/caddyrequestguard/caddy-requestguard/internal/config"
	"github.com/caddyrequestguard/caddy-requestguard/internal/repeatsubmit"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/redisbudgets"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/redisclaims"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/sqlclaims"
	"github.com/caddyrequestguard/caddy-requestguard/internal/telemetry"
	limitermem "github.com/caddyrequestguard/caddy-requestguard/limiter/memstore"
)

// The built-in stores are guest modules, and are loaded as custom ones are. Each
// embeds the store that does its work, under one of these unexported names.
type (
	claimStore  = repeatsubmit.FullStore
	budgetStore = clicklimit.FullStore
)

const (
	claimsFile  = "submissions.db"
	budgetsFile = "budgets"
	// openTime bounds each try to reach a database after a start.
	openTime = 3 * time.Second
)

// builtIn is what a built-in store tells a directive beyond its contract.
type builtIn struct{ id string }

// CallTimeout says that the store bounds its own calls.
func (builtIn) CallTimeout() time.Duration { return 0 }

// storeID is the same for modules that reach the same data.
func (b builtIn) storeID() string { return b.id }

// LocalChecker keeps claims on this machine.
type LocalChecker struct {
	// Persist keeps claims with a key in a SQLite file, so that they survive a
	// restart. Default: true.
	Persist config.Keyword `json:"persist,omitempty"`

	// MaxMemory bounds the claims in memory, of all directives. Default: 256MiB.
	MaxMemory config.Size `json:"max_memory,omitempty"`

	// MaxDisk bounds the SQLite file. Default: half of the room on its disk.
	MaxDisk config.Size `json:"max_disk,omitempty"`

	claimStore `json:"-"`
	builtIn
	memory checker.Replayer
}

// CaddyModule implements caddy.Module.
func (*LocalChecker) CaddyModule() caddy.ModuleInfo {
	return moduleInfo[LocalChecker](CheckerNamespace + ".local")
}

func (c *LocalChecker) validate() error {
	return cmp.Or(
		c.Persist.OneOf("persist", config.On, config.Off),
		c.MaxMemory.Within("max_memory", 1<<20, 1<<40),
		c.MaxDisk.Within("max_disk", 1<<20, 1<<50),
	)
}

// Provision implements caddy.Provisioner.
func (c *LocalChecker) Provision(ctx caddy.Context) error {
	rt, err := runtimeOf(ctx)
	if err := cmp.Or(err, c.validate()); err != nil {
		return err
	}
	rt.limit(rt.localClaims, c.MaxMemory, defaultStoreMemory)
	rt.stores.Watch(telemetry.Claims, local, rt.localClaims)
	c.claimStore, c.memory, c.id = rt.localClaims, rt.localClaims, "memory"
	modules := ctx.Modules()
	directive, ok := modules[len(modules)-2].(*RepeatSubmit)
	if c.Persist == config.Off || ok && directive.Key.IsOff() {
		return nil
	}

	target, err := rt.database(rt.embedded(claimsFile), directoryNeed{
		purpose:     "repeat_submit keeps idempotency keys",
		alternative: "type local { persist off }, key off, or another type",
	})
	if err != nil {
		return err
	}
	target.maxDisk = c.MaxDisk
	store, err := rt.sqlClaims(target, local)
	c.claimStore, c.id = store, "memory and "+target.conn.Location
	health := rt.stores.Health(telemetry.Claims, local)
	rt.starters = append(rt.starters, func() error {
		if _, err := os.Stat(target.conn.Path()); err == nil { // else the first key creates it
			openAtStart(store, health)
		}
		return nil
	})
	return err
}

// unkeyedStore keeps the claims without a key in memory, since they last only seconds.
func (c *LocalChecker) unkeyedStore() checker.Leaser { return c.memory }

// claimTables are the stores that reach the same tables, with different logins or timeouts. They share one cap.
type claimTables []*sqlclaims.Store

func (stores *claimTables) Resize(maxBytes int64) {
	for _, store := range *stores {
		store.Resize(maxBytes)
	}
}

// sqlClaims returns the store of claims in a database, whose room the config then caps and reports.
func (rt *runtime) sqlClaims(target sqlTarget, storeType string) (*sqlclaims.Store, error) {
	key := fmt.Sprint("claims ", target.poolKey, " ", target.timeout)
	store, err := pooled(rt, key, func() (*sqlclaims.Store, error) {
		return sqlclaims.New(target.conn, target.timeout), nil
	})
	if err != nil {
		return nil, err
	}
	rt.stores.Watch(telemetry.Claims, storeType, store)
	tables := cmp.Or(rt.claimTables[target.conn.Location], new(claimTables))
	*tables = append(*tables, store)
	rt.claimTables[target.conn.Location] = tables
	rt.limit(tables, target.maxDisk, 0) // 0 selects the store's own default
	return store, nil
}

// openAtStart spares the first request the making of the tables. The start does not wait for it.
func openAtStart(store *sqlclaims.Store, health *telemetry.Health) {
	go health.Probe(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), openTime)
		defer cancel()
		return store.Open(ctx)
	})
}

// SQLChecker keeps claims in a database, where a unique index decides who was first.
type SQLChecker struct {
	config.SQL
	claimStore `json:"-"`
	builtIn
}

// CaddyModule implements caddy.Module.
func (*SQLChecker) CaddyModule() caddy.ModuleInfo {
	return moduleInfo[SQLChecker](CheckerNamespace + ".sql")
}

// Provision implements caddy.Provisioner.
func (c *SQLChecker) Provision(ctx caddy.Context) error {
	rt, err := runtimeOf(ctx)
	if err != nil {
		return err
	}
	need := directoryNeed{purpose: "repeat_submit keeps its database", alternative: "another DSN or type"}
	target, err := rt.sql(c.SQL, claimsFile, need)
	if err != nil {
		return err
	}
	store, err := rt.sqlClaims(target, "sql")
	c.claimStore, c.id = store, target.conn.Location
	health := rt.stores.Health(telemetry.Claims, "sql")
	rt.starters = append(rt.starters, func() error {
		openAtStart(store, health)
		return nil
	})
	return err
}

// connectRedis returns a store's connection, which is tried at the start, so that
// a wrong address or login shows before the first request.
func connectRedis(ctx caddy.Context, settings *config.Redis, holds telemetry.Holds) (*runtime, redisTarget, error) {
	rt, err := runtimeOf(ctx)
	if err != nil {
		return nil, redisTarget{}, err
	}
	target, err := rt.redis(settings)
	health := rt.stores.Health(holds, "redis")
	rt.starters = append(rt.starters, func() error {
		go health.Probe(func() error { return target.conn.Ping(target.prefix) })
		return nil
	})
	return rt, target, err
}

// RedisChecker keeps claims in Redis, for all nodes.
type RedisChecker struct {
	config.Redis
	claimStore `json:"-"`
	builtIn
	target redisTarget
}

// CaddyModule implements caddy.Module.
func (*RedisChecker) CaddyModule() caddy.ModuleInfo {
	return moduleInfo[RedisChecker](CheckerNamespace + ".redis")
}

// Provision implements caddy.Provisioner.
func (c *RedisChecker) Provision(ctx caddy.Context) error {
	rt, target, err := connectRedis(ctx, &c.Redis, telemetry.Claims)
	if err != nil {
		return err
	}
	store, err := pooled(rt, "claims "+target.poolKey, func() (*redisclaims.Store, error) {
		return redisclaims.New(target.conn, target.prefix), nil
	})
	c.claimStore, c.id, c.target = store, target.location(), target
	rt.stores.Watch(telemetry.Claims, "redis", store)
	rt.starters = append(rt.starters, func() error {
		store.Start()
		return nil
	})
	return err
}

// LocalLimiter keeps budgets on this machine.
type LocalLimiter struct {
	// Persist saves budgets and bans to a file in the background, so that they
	// survive a restart. Default: true.
	Persist config.Keyword `json:"persist,omitempty"`

	// MaxMemory bounds the budgets of all directives. Default: 256MiB.
	MaxMemory config.Size `json:"max_memory,omitempty"`

	budgetStore `json:"-"`
	builtIn
}

// CaddyModule implements caddy.Module.
func (*LocalLimiter) CaddyModule() caddy.ModuleInfo {
	return moduleInfo[LocalLimiter](LimiterNamespace + ".local")
}

func (l *LocalLimiter) validate() error {
	return cmp.Or(l.Persist.OneOf("persist", config.On, config.Off), l.MaxMemory.Within("max_memory", 1<<20, 1<<40))
}

// Provision implements caddy.Provisioner.
func (l *LocalLimiter) Provision(ctx caddy.Context) error {
	rt, err := runtimeOf(ctx)
	if err := cmp.Or(err, l.validate()); err != nil {
		return err
	}
	rt.limit(rt.localBudgets, l.MaxMemory, defaultStoreMemory)
	l.budgetStore, l.id = rt.localBudgets, clicklimit.LocalID
	if l.Persist == config.Off {
		return nil
	}
	// The file is read here, since Caddy may serve requests before it starts this app.
	path := rt.dataFile(budgetsFile)
	saved, err := pooled(rt, "budgets in "+path, func() (savedBudgets, error) {
		metrics := rt.metrics // the file outlives the config, and must not keep it in memory
		report := func(err error) { metrics.BudgetsFile(processLog(), err) }
		return savedBudgets{limitermem.Open(path, rt.localBudgets, report)}, nil
	})
	l.budgetStore = saved.Persistent
	rt.starters = append(rt.starters, func() error {
		saved.Start()
		return nil
	})
	return err
}

// savedBudgets closes the file of budgets once no config uses it.
type savedBudgets struct{ *limitermem.Persistent }

// Destruct implements caddy.Destructor.
func (s savedBudgets) Destruct() error {
	s.Close()
	return nil
}

// RedisLimiter keeps budgets in Redis, for all nodes.
type RedisLimiter struct {
	config.Redis
	budgetStore `json:"-"`
	builtIn

	target redisTarget
}

// CaddyModule implements caddy.Module.
func (*RedisLimiter) CaddyModule() caddy.ModuleInfo {
	return moduleInfo[RedisLimiter](LimiterNamespace + ".redis")
}

// Provision implements caddy.Provisioner.
func (l *RedisLimiter) Provision(ctx caddy.Context) error {
	rt, target, err := connectRedis(ctx, &l.Redis, telemetry.Budgets)
	if err != nil {
		return err
	}
	l.target, l.id = target, target.location()
	store, err := pooled(rt, "budgets "+target.poolKey, func() (*redisbudgets.Store, error) {
		store := redisbudgets.New(target.conn, target.prefix, time.Now)
		store.CountAllotted(rt.metrics.ClicksAllotted.Add)
		return store, nil
	})
	l.budgetStore = store
	rt.stores.Watch(telemetry.Budgets, "redis", store)
	return err
}
