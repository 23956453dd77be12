package requestguard

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
	"weak"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddyrequestguard/caddy-requestguard/internal/admin"
	"github.com/caddyrequestguard/caddy-requestguard/internal/clicklimit"
	"github.com/caddyrequestguard/caddy-requestguard/internal/config"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/redisrecords"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/sqlrecords"
	"github.com/caddyrequestguard/caddy-requestguard/internal/telemetry"
)

const (
	clicksFile          = "clicks.db"
	defaultRetention    = 30 * 24 * time.Hour
	defaultSQLRecords   = 20_000_000
	defaultRedisRecords = 1_000_000
	lastFlushTime       = 30 * time.Second
)

// zone is the click_limit directives of one config that record under one name.
type zone struct {
	name       string
	rt         *runtime
	directives []*ClickLimit
	retention  *config.Duration
	maxRecords int64
	// budgetNames gives those of the directives without a zone.
	budgetNames func() map[*ClickLimit]string

	// destinations has one entry for each of the buffers in records.
	destinations []destination
	records      records.Zone
}

// destination is one config's way to a store of records.
type destination struct {
	// location is the same for destinations that reach the same records.
	location       string
	store          records.Store
	health         *telemetry.Health
	defaultRecords int64
	recorder       *recorder
}

// checkSameZone says why two directives cannot be in one zone.
func checkSameZone(a, b *ClickLimit) error {
	name, isNamed := a.zoneName(), a.Zone != "" && b.Zone != ""
	switch first, second := a.limits().String(), b.limits().String(); {
	case name != b.zoneName():
	case isNamed && first != second:
		return fmt.Errorf("zone %s has two sets of limits, (%s) and (%s); make them the same, or use two zones", name, first, second)
	case isNamed && a.timezone() != b.timezone():
		return fmt.Errorf("zone %s has two values of timezone, %s and %s; keep one", name, a.timezone(), b.timezone())
	case isNamed && a.store.id != b.store.id:
		return fmt.Errorf("zone %s is in two stores; give its directives the same type", name)
	case a.Anonymize != b.Anonymize:
		return fmt.Errorf("zone %s would know an address by two names; give all its directives the same anonymize", name)
	case a.Retention != nil && b.Retention != nil && *a.Retention != *b.Retention:
		return fmt.Errorf("zone %s has two values of retention, %v and %v; keep one", name, *a.Retention, *b.Retention)
	case a.MaxRecords != 0 && b.MaxRecords != 0 && a.MaxRecords != b.MaxRecords:
		return fmt.Errorf("zone %s has two values of max_records, %d and %d; keep one", name, a.MaxRecords, b.MaxRecords)
	}
	return nil
}

func (rt *runtime) joinZone(h *ClickLimit) (*zone, error) {
	name := h.zoneName()
	z := rt.zones[name]
	if z == nil {
		z = &zone{name: name, rt: rt}
		z.budgetNames = sync.OnceValue(z.nameBudgets)
	}
	for _, other := range z.directives {
		if err := checkSameZone(other, h); err != nil {
			return nil, err
		}
	}
	z.directives = append(z.directives, h)
	z.retention = cmp.Or(z.retention, h.Retention)
	z.maxRecords = cmp.Or(z.maxRecords, h.MaxRecords)
	rt.zones[name] = z
	return z, nil
}

// bufferOf returns the buffer that a directive records in, or nil if it records nothing.
// A zone has one for each location, since reads add the buffers up.
func (z *zone) bufferOf(h *ClickLimit) (*records.Buffer, error) {
	record := cmp.Or(h.Record, new(config.Record))
	if record.Type == config.Off {
		return nil, nil
	}
	to, err := z.destinationOf(record, h.store.module)
	if err != nil {
		return nil, err
	}
	for _, known := range z.destinations {
		if known.location == to.location {
			return known.recorder.Buffer, nil
		}
	}
	to.recorder, err = pooled(z.rt, "records "+z.name+" "+to.location, func() (*recorder, error) {
		return newRecorder(z.name, to, z.rt.process), nil
	})
	z.destinations = append(z.destinations, to)
	z.records.Add(to.recorder.Buffer)
	return to.recorder.Buffer, err
}

// destinationOf applies the default: Redis if the budgets are there, and else the embedded file.
func (z *zone) destinationOf(record *config.Record, budgets caddy.Module) (destination, error) {
	own, onRedis := budgets.(*RedisLimiter)
	need := directoryNeed{purpose: "click_limit records clicks", alternative: "record off, record redis, or record sql with another DSN"}
	switch {
	case onRedis && record.Type != "sql" && !record.NamesRedis():
		return z.inRedis(own.target, nil)
	case record.Type == "redis":
		return z.inRedis(z.rt.redis(&record.Redis))
	case record.Type == "sql":
		return z.inSQL(z.rt.sql(record.SQL(), clicksFile, need))
	}
	return z.inSQL(z.rt.database(z.rt.embedded(clicksFile), need))
}

func (z *zone) inRedis(target redisTarget, err error) (destination, error) {
	if err != nil {
		return destination{}, err
	}
	return destination{
		location:       target.location(),
		store:          redisrecords.New(target.conn, target.prefix, z.name),
		health:         z.rt.stores.Health(telemetry.Records, "redis"),
		defaultRecords: defaultRedisRecords,
	}, nil
}

func (z *zone) inSQL(target sqlTarget, err error) (destination, error) {
	if err != nil {
		return destination{}, err
	}
	return destination{
		location:       target.conn.Location,
		store:          sqlrecords.New(target.conn, z.name),
		health:         z.rt.stores.Health(telemetry.Records, "sql"),
		defaultRecords: defaultSQLRecords,
	}, nil
}

// start hands the zone's buffers over to this config.
func (z *zone) start() {
	z.budgetNames() // spares the first request that work
	for _, t := range z.destinations {
		limits := records.Limits{Retention: z.retention.Or(defaultRetention), MaxRecords: cmp.Or(z.maxRecords, t.defaultRecords)}
		t.recorder.observer.ReportTo(t.health)
		t.recorder.Start(t.store, limits)
	}
}

// describe returns the zone as the admin API sees it, with one directive for each of its budgets.
func (z *zone) describe() admin.Zone {
	described := admin.Zone{Name: z.name, Records: &z.records}
	var seen []*clicklimit.Limiter
	for _, h := range z.directives {
		if slices.ContainsFunc(seen, h.limiter.SharesBudget) {
			continue
		}
		seen = append(seen, h.limiter)
		described.Budgets = append(described.Budgets, admin.Budget{Limiter: h.limiter, Rules: h.limiter.Rules, Info: admin.BudgetInfo{
			Type:          h.store.name,
			Limits:        h.limits(),
			Timezone:      h.timezone(),
			UsesKey:       h.Key != "",
			Ban:           h.Ban,
			MaxConcurrent: h.MaxConcurrent,
			DryRun:        h.DryRun,
		}})
	}
	return described
}

// recorder is a zone's buffer for one location. It outlives reloads, also those
// that change the login, so that what a wrong one held up still lands.
type recorder struct {
	*records.Buffer
	zone     string
	observer telemetry.RecordsObserver
	retired  *retiredRecorders
}

func newRecorder(zone string, to destination, p *process) *recorder {
	r := &recorder{zone: zone, observer: telemetry.RecordsObserver{Zone: zone}, retired: &p.retired}
	r.observer.ReportTo(to.health)
	// Nothing is pruned before the zone's start has set the real limits.
	noLimits := records.Limits{Retention: config.Year, MaxRecords: clicklimit.MaxAmount}
	r.Buffer = records.NewBuffer(to.store, noLimits, p.unwritten, &r.observer)
	return r
}

// Destruct implements caddy.Destructor. After a reload the buffer writes what it has left by itself.
func (r *recorder) Destruct() error {
	r.Retire()
	r.retired.mu.Lock()
	defer r.retired.mu.Unlock()
	isDone := func(p weak.Pointer[recorder]) bool {
		other := p.Value()
		return other == nil || other.AtRest()
	}
	r.retired.list = append(slices.DeleteFunc(r.retired.list, isDone), weak.Make(r))
	return nil
}

// retiredRecorders are those that no config uses, and that may still hold counts. One that does is
// kept alive by its buffer's timer. The list's pointers are weak, since each recorder leads to a whole config.
type retiredRecorders struct {
	mu   sync.Mutex
	list []weak.Pointer[recorder]
}

// writeLast runs when the process exits.
func (rs *retiredRecorders) writeLast() {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), lastFlushTime)
	defer cancel()
	var group sync.WaitGroup
	for _, p := range rs.list {
		r := p.Value()
		if r == nil {
			continue
		}
		group.Go(func() {
			if err := r.Flush(ctx); err != nil {
				processLog().Error("the last clicks are lost", zap.String("zone", r.zone), zap.Error(err))
				return
			}
			_ = r.Sync(ctx) // what stays in the journal is safe, and is merged after the next start
		})
	}
	group.Wait()
}
