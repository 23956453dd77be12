package requestguard

import (
	"fmt"

	"github.com/caddyrequestguard/caddy-requestguard/internal/config"
	"github.com/caddyrequestguard/caddy-requestguard/internal/rules"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/redisrules"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/sqlrules"
)

const rulesFile = "rules.db"

// rulesOf returns the bans and overrides that a directive obeys. They are in Redis if
// its budgets are there, and else in an embedded file, which need not be writable.
func (rt *runtime) rulesOf(h *ClickLimit) (*rules.Zone, error) {
	zone := h.zoneName()
	if own, onRedis := h.store.module.(*RedisLimiter); onRedis {
		options := rules.Options{Observe: rt.metrics.RulesObserver(processLog, zone, "redis")}
		return rt.followRules(zone+" "+own.target.poolKey, redisrules.New(own.target.conn, own.target.prefix, zone), options)
	}
	target, err := rt.database(rt.embedded(rulesFile), noNeed)
	if err != nil {
		return nil, err
	}
	own, isLocal := h.store.module.(*LocalLimiter)
	options := rules.Options{
		IndexInMemory: isLocal && own.Persist == config.Off,
		Observe:       rt.metrics.RulesObserver(processLog, zone, "file"),
	}
	identity := fmt.Sprintf("%s %s %t", zone, target.poolKey, options.IndexInMemory)
	return rt.followRules(identity, sqlrules.New(target.conn, zone), options)
}

// followRules returns the copy of a store's rules, which outlives reloads.
func (rt *runtime) followRules(identity string, store rules.Store, options rules.Options) (*rules.Zone, error) {
	followed, err := pooled(rt, "rules "+identity, func() (followedRules, error) {
		return followedRules{rules.New(store, options)}, nil
	})
	rt.starters = append(rt.starters, func() error {
		followed.Start()
		return nil
	})
	return followed.Zone, err
}

// followedRules stops following its store once no config uses it.
type followedRules struct{ *rules.Zone }

// Destruct implements caddy.Destructor.
func (f followedRules) Destruct() error {
	f.Close()
	return nil
}
