package requestguard

import (
	"sync"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
	"github.com/caddyrequestguard/caddy-requestguard/internal/config"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/redisrecords"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/sqlrecords"
)

// The duplicates that repeat_submit catches are counted as click records are, in a zone
// that no config can name. Their file is their own, so that the table clicks has only clicks.
const (
	duplicatesZone   = "(duplicates)"
	duplicatesFile   = "duplicates.db"
	duplicatesMemory = 4 << 20
)

var duplicatesLimits = records.Limits{Retention: defaultRetention, MaxRecords: 1_000_000, ForgetsTargets: true}

// duplicatesBuffer returns where a guard counts duplicates: in Redis if its claims are there,
// and else in a file of this node. With persist off, that is nowhere.
func (rt *runtime) duplicatesBuffer(claims caddy.Module) (*records.Buffer, error) {
	if own, ok := claims.(*LocalChecker); ok && own.Persist == config.Off {
		return nil, nil
	}
	if own, ok := claims.(*RedisChecker); ok {
		store := redisrecords.New(own.target.conn, own.target.prefix, duplicatesZone)
		return rt.countDuplicatesIn(store, own.target.location())
	}
	file, err := rt.database(rt.embedded(duplicatesFile), noNeed)
	if err != nil {
		return nil, err
	}
	return rt.countDuplicatesIn(sqlrecords.New(file.conn, duplicatesZone), file.conn.Location)
}

// countDuplicatesIn returns a buffer that leaves its store alone until there is a duplicate.
func (rt *runtime) countDuplicatesIn(store records.Store, location string) (*records.Buffer, error) {
	r, err := pooled(rt, "duplicates "+location, func() (*recorder, error) {
		buffer := records.NewBuffer(store, duplicatesLimits, quota.New(duplicatesMemory), new(duplicatesObserver))
		return &recorder{Buffer: buffer, zone: duplicatesZone, retired: &rt.retired}, nil
	})
	if err != nil {
		return nil, err
	}
	if rt.duplicates.Add(r.Buffer) {
		rt.starters = append(rt.starters, func() error {
			r.Use(store, duplicatesLimits)
			return nil
		})
	}
	return r.Buffer, nil
}

// duplicatesObserver only warns, and once, since no promise rests on these counts.
type duplicatesObserver struct{ warning sync.Once }

func (o *duplicatesObserver) Wrote(err error) {
	if err != nil {
		o.warning.Do(func() {
			processLog().Warn("the report may miss duplicates: their counts cannot be written", zap.Error(err))
		})
	}
}

func (*duplicatesObserver) Dropped(int64)    {}
func (*duplicatesObserver) Overflowed(int64) {}
func (*duplicatesObserver) Folded(int64)     {}
