package rules

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// MaxRules bounds a zone's rules, and so the memory of each node's copy.
const MaxRules = 100_000

const (
	pollInterval = 300 * time.Millisecond
	// reloadInterval is how often a node reads all rules anew. That frees the memory of those
	// that have ended, and drops any that a failover of the store has lost unnoticed.
	reloadInterval = 5 * time.Minute
	// keepEnded is how long the store keeps what has ended. By then each node has
	// seen a removal, or is due to read all rules anew.
	keepEnded = 2 * reloadInterval
	// loadWait is the longest that requests wait for the first reading of the rules.
	loadWait = 2 * time.Second
	// taskTimeout bounds each task that runs in the background.
	taskTimeout = 30 * time.Second
	// pageSize keeps each call short, since Redis serves no one else meanwhile.
	pageSize = 1000
)

// ErrFull refuses a new rule in a zone that has MaxRules.
var ErrFull = fmt.Errorf("the zone has %d bans and overrides by operators, which is the most; remove some", MaxRules)

// Task is a kind of work that a Zone does in the background.
type Task string

// The tasks.
const (
	Reading  Task = "reading bans and overrides"
	Indexing Task = "adding to the list of bans"
	Pruning  Task = "deleting bans and overrides that have ended"
)

// Options are the settings of a Zone.
type Options struct {
	// IndexInMemory keeps automatic bans out of the store, for budgets that end with the process.
	IndexInMemory bool
	// Observe gets the result of each task. Calls may be concurrent.
	Observe func(Task, error)
}

// Zone is one node's view of a zone's rules and bans in one store. It is safe for concurrent use.
type Zone struct {
	store   Store
	options Options
	// ctx ends with Close.
	ctx    context.Context
	cancel context.CancelFunc

	start sync.Once
	// loading is done once the first reading has ended or loadWait is over. isLoaded says so more cheaply.
	loading  sync.WaitGroup
	isLoaded atomic.Bool

	// syncing lets one goroutine at a time update or replace the mirror.
	syncing sync.Mutex
	mirror  atomic.Pointer[mirror]

	unwritten unwrittenBans
}

// New returns a zone that touches its store only once it is started or used.
func New(store Store, options Options) *Zone {
	z := &Zone{store: store, options: options}
	z.ctx, z.cancel = context.WithCancel(context.Background())
	z.mirror.Store(newMirror())
	return z
}

// Start begins to follow the store, in the background. Later calls do nothing.
func (z *Zone) Start() {
	z.start.Do(func() {
		z.loading.Add(1)
		loaded := sync.OnceFunc(func() {
			z.isLoaded.Store(true)
			z.loading.Done()
		})
		time.AfterFunc(loadWait, loaded)
		go func() {
			z.run(Reading, z.Sync)
			loaded()
			z.repeat(pollInterval, Reading, z.Sync)
		}()
		go z.repeat(pollInterval, Indexing, z.writeBans)
		go z.repeat(reloadInterval, Pruning, z.prune)
	})
}

// Close ends the work in the background, and makes a last try to write the bans that are not in the store yet.
func (z *Zone) Close() {
	z.cancel()
	ctx, cancel := context.WithTimeout(context.Background(), loadWait)
	defer cancel()
	if err := z.writeBans(ctx); err != nil {
		z.options.Observe(Indexing, err)
	}
}

func (z *Zone) repeat(interval time.Duration, task Task, do func(context.Context) error) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			z.run(task, do)
		case <-z.ctx.Done():
			return
		}
	}
}

func (z *Zone) run(task Task, do func(context.Context) error) {
	ctx, cancel := context.WithTimeout(z.ctx, taskTimeout)
	defer cancel()
	err := do(ctx)
	if z.ctx.Err() == nil {
		z.options.Observe(task, err)
	}
}

// Sync brings this node's copy of the rules up to date. If it fails, the copy stays in force.
func (z *Zone) Sync(ctx context.Context) error {
	z.syncing.Lock()
	defer z.syncing.Unlock()
	current := z.mirror.Load()
	err := current.update(ctx, z.store)
	isDue := err == nil && time.Since(current.created) >= reloadInterval
	if !isDue && !errors.Is(err, errDiverged) {
		return err
	}
	fresh := newMirror()
	if err := fresh.update(ctx, z.store); err != nil {
		return err
	}
	z.mirror.Store(fresh)
	return nil
}

func (z *Zone) prune(ctx context.Context) (err error) {
	for more := true; more && err == nil; {
		more, err = z.store.Prune(ctx, After(-keepEnded), pageSize)
	}
	return err
}

// Find returns a user's rule of one kind, or nil. It reads only memory. Just after
// the start it waits for the rules, so that a restart lets no banned user through.
func (z *Zone) Find(kind Kind, user string) *Rule {
	if !z.isLoaded.Load() {
		z.Start()
		z.loading.Wait()
	}
	return z.mirror.Load().find(Subject{Kind: kind, User: user})
}

// Put adds or replaces a rule. It is in force on this node when Put returns.
func (z *Zone) Put(ctx context.Context, rule Rule) error {
	if err := z.Sync(ctx); err != nil {
		return err
	}
	if m := z.mirror.Load(); m.find(rule.Subject) == nil && m.isFull() {
		return ErrFull
	}
	return z.write(ctx, rule.entry())
}

// Remove removes a user's rule of one kind, if there is one.
func (z *Zone) Remove(ctx context.Context, kind Kind, user string) error {
	return z.write(ctx, Entry{ID: Subject{Kind: kind, User: user}.id(), End: Now()})
}

func (z *Zone) write(ctx context.Context, entry Entry) error {
	if err := z.store.Put(ctx, entry); err != nil {
		return err
	}
	return z.Sync(ctx)
}
