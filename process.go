package requestguard

import (
	"sync"

	"github.com/caddyserver/caddy/v2"
	"github.com/prometheus/client_golang/prometheus"

	checkermem "github.com/caddyrequestguard/caddy-requestguard/checker/memstore"
	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
	"github.com/caddyrequestguard/caddy-requestguard/internal/caddyquirks"
	"github.com/caddyrequestguard/caddy-requestguard/internal/clicklimit"
	"github.com/caddyrequestguard/caddy-requestguard/internal/config"
	"github.com/caddyrequestguard/caddy-requestguard/internal/httpbody/spool"
	"github.com/caddyrequestguard/caddy-requestguard/internal/repeatsubmit"
	"github.com/caddyrequestguard/caddy-requestguard/internal/repeatsubmit/claims"
	"github.com/caddyrequestguard/caddy-requestguard/internal/telemetry"
	limitermem "github.com/caddyrequestguard/caddy-requestguard/limiter/memstore"
)

const (
	defaultStoreMemory config.Size = 256 << 20
	defaultTempDisk    config.Size = 4 << 30

	bodyMemory      = 128 << 20
	unwrittenMemory = 128 << 20
	maxHeldRequests = 8192
	maxOrphans      = 1024
)

// process is all that outlives a config, so that no reload resets it.
type process struct {
	// pool holds the connections and buffers that some config still uses.
	pool    *caddy.UsagePool
	metrics *telemetry.Metrics
	// samplers has one for each module that logs, so that one's flood hides nothing of another.
	samplers map[string]telemetry.Sampler

	localClaims  *checkermem.Store
	localBudgets *limitermem.Store
	// bodies bounds the request bodies and the copies of responses in flight.
	bodies *spool.Room
	// unwritten bounds the click counts that wait for their stores.
	unwritten *quota.Quota

	submissions *repeatsubmit.Node
	clicks      *clicklimit.Node
	// beginStop tells the requests that wait for their turn that the process exits.
	beginStop func()
	retired   retiredRecorders
}

// thisProcess returns the one process.
var thisProcess = sync.OnceValue(func() *process {
	p := &process{
		pool:         caddy.NewUsagePool(),
		metrics:      telemetry.NewMetrics(),
		localClaims:  checkermem.New(int64(defaultStoreMemory)),
		localBudgets: limitermem.New(int64(defaultStoreMemory)),
		bodies:       &spool.Room{Memory: quota.New(bodyMemory), Disk: quota.New(int64(defaultTempDisk))},
		unwritten:    quota.New(unwrittenMemory),
	}
	p.samplers = make(map[string]telemetry.Sampler)
	for _, module := range []string{appID, "repeat_submit", "click_limit"} {
		p.samplers[module] = telemetry.NewSampler()
	}
	held, orphans, stopping := quota.New(maxHeldRequests), quota.New(maxOrphans), make(chan struct{})
	p.beginStop = sync.OnceFunc(func() { close(stopping) })
	p.clicks = &clicklimit.Node{Local: p.localBudgets, Bodies: p.bodies, Held: held, Stopping: stopping}
	p.submissions = &repeatsubmit.Node{
		Local:   p.localClaims,
		Bodies:  p.bodies,
		Held:    held,
		Orphans: orphans,
		Retries: claims.NewRetryQueue(),
	}

	p.addGauges()
	caddyquirks.RedirectRedisLog(func(format string, args ...any) { processLog().Sugar().Debugf(format, args...) })
	return p
})

// addGauges shows the use of the process's bounds in its metrics.
func (p *process) addGauges() {
	held, orphans := p.submissions.Held, p.submissions.Orphans
	p.metrics.AddGauge("held_requests", "Requests that wait for their first copy or their turn.", nil, held.Used)
	p.metrics.AddBound("held_requests", held)
	p.metrics.AddGauge("orphaned_requests", "Requests that run on after their client has left.", nil, orphans.Used)
	p.metrics.AddBound("orphaned_requests", orphans)

	addBytes := func(by string, read func() int64) {
		p.metrics.AddGauge("used_bytes", "Bytes that count against a bound.", prometheus.Labels{"by": by}, read)
	}
	addBytes("claims", p.localClaims.Used) // their ratio is in store_used_ratio
	for by, bound := range map[string]telemetry.Bound{
		"budgets":           p.localBudgets,
		"unwritten_records": p.unwritten,
		"bodies_in_memory":  p.bodies.Memory,
		"bodies_on_disk":    p.bodies.Disk,
	} {
		addBytes(by, bound.Used)
		p.metrics.AddBound(by, bound)
	}
}

// exit makes a last try to write what the stores are still owed.
func (p *process) exit() {
	p.submissions.Retries.Flush()
	p.retired.writeLast()
}

// fileLost reports a file that was deleted or replaced while it was open.
func (p *process) fileLost(path string, err error) {
	telemetry.Reporter{Log: processLog(), Metrics: p.metrics}.FileLost(path, err)
}

// pooled returns the one value with this identity, which lasts for as long as any config asks for it.
func pooled[T any](rt *runtime, identity string, construct func() (T, error)) (T, error) {
	held, _, err := rt.pool.LoadOrNew(identity, func() (caddy.Destructor, error) {
		value, err := construct()
		return poolEntry[T]{value}, err
	})
	if err != nil {
		var none T
		return none, err
	}
	rt.poolKeys = append(rt.poolKeys, identity)
	return held.(poolEntry[T]).value, nil
}

// poolEntry lets the pool hold a value that may need no destructor.
type poolEntry[T any] struct{ value T }

func (e poolEntry[T]) Destruct() error {
	if destructor, ok := any(e.value).(caddy.Destructor); ok {
		return destructor.Destruct()
	}
	return nil
}
