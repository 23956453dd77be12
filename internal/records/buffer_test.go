package records_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/sqlrecords"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// faulty is a real store whose writes can be refused, or lose their replies.
type faulty struct {
	records.Store
	down, losesReplies atomic.Bool
	dropped            atomic.Int64
}

func (f *faulty) Write(ctx context.Context, batch records.Batch) (records.Result, error) {
	if f.down.Load() {
		return records.Result{}, errors.New("down")
	}
	result, err := f.Store.Write(ctx, batch)
	if f.losesReplies.Load() {
		err = errors.New("the reply was lost")
	}
	return result, err
}

func (f *faulty) Wrote(error)      {}
func (f *faulty) Overflowed(int64) {}
func (f *faulty) Folded(int64)     {}
func (f *faulty) Dropped(n int64)  { f.dropped.Add(n) }

func newBuffer(t *testing.T, memory *quota.Quota) (*records.Buffer, *faulty, zone) {
	dsn, _ := testenv.StartSQLite(t).New(t)
	store := &faulty{Store: sqlrecords.New(testenv.ConnectSQL(t, dsn), "z")}
	buffer := records.NewBuffer(store, records.Limits{Retention: time.Hour, MaxRecords: roomy}, memory, store)
	t.Cleanup(buffer.Retire)
	return buffer, store, zone{t, store, roomy}
}

func TestCountsWaitForTheStoreAndLandOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		buffer, store, z := newBuffer(t, quota.New(1<<20))
		start, added := buffer.Minute(), int64(0)
		time.Sleep(time.Second / 2)
		for _, fault := range []*atomic.Bool{&store.down, &store.losesReplies} {
			fault.Store(true)
			for range 2 {
				buffer.Add(row("ann", buffer.Minute(), 1, 0), "")
				time.Sleep(time.Minute)
				added++
				if total, err := buffer.Total(t.Context(), "ann"); total.Clicks != added || err != nil {
					t.Errorf("Total = %v, %v; want %d", total, err, added)
				}
			}
			fault.Store(false)
		}
		time.Sleep(time.Second)
		z.equal(z.export(false), row("ann", start, 1, 0), row("ann", start+1, 1, 0),
			row("ann", start+2, 1, 0), row("ann", start+3, 1, 0))
		time.Sleep(time.Hour + time.Minute)
		z.equal(z.export(false))
		z.equal(z.export(true), row("ann", 0, 4, 0))
	})
}

func TestCountsPastTheBoundAreReportedAsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := quota.New(64 << 10)
		buffer, store, z := newBuffer(t, memory)
		for i := range 1000 {
			buffer.Add(row(fmt.Sprint(i), buffer.Minute(), 1, 0), "hog")
		}
		buffer.Add(row("other", buffer.Minute(), 1, 0), "other")
		time.Sleep(1500 * time.Millisecond)
		totals := z.export(true)
		dropped, last := store.dropped.Load(), totals[len(totals)-1]
		if dropped == 0 || dropped+int64(len(totals)) != 1001 || last.User != "other" || memory.Used() != 0 {
			t.Errorf("%d dropped, %d stored, %d bytes held", dropped, len(totals), memory.Used())
		}
	})
}

func TestAStoreThatRefusesWritesIsStillPruned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		buffer, store, z := newBuffer(t, quota.New(1<<20))
		z.write("w", 1, row("ann", buffer.Minute()-100, 1, 0))
		store.down.Store(true)
		buffer.Add(row("ann", buffer.Minute(), 1, 0), "")
		time.Sleep(2 * time.Second)
		z.equal(z.export(false))
	})
}

func TestARetiredBufferWritesLatecomersAndGivesUpOnADeadStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		buffer, store, z := newBuffer(t, quota.New(1<<20))
		buffer.Retire()
		for _, down := range []bool{false, true} {
			store.down.Store(down)
			buffer.Add(row("ann", buffer.Minute(), 1, 0), "")
			time.Sleep(time.Hour)
		}
		z.equal(z.export(true), row("ann", 0, 1, 0))
		if store.dropped.Load() != 1 {
			t.Errorf("%d dropped, want 1", store.dropped.Load())
		}
	})
}

func TestTheJournalIsMergedUnaided(t *testing.T) {
	for _, retire := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			buffer, _, z := newBuffer(t, quota.New(8<<20))
			for range 3 {
				for i := range 5000 {
					buffer.Add(row(fmt.Sprint(i), buffer.Minute(), 1, 0), "")
				}
				time.Sleep(1100 * time.Millisecond)
			}
			if total, _, _ := z.store.Total(t.Context(), "999", ""); total.Clicks != 3 {
				t.Errorf("%d clicks are durable, want 3", total.Clicks)
			}
			if retire {
				buffer.Retire()
			}
			time.Sleep(10 * time.Second)
			z.equal(z.history("", 0, noon), row("", buffer.Minute(), 15_000, 0))
		})
	}
}

func TestTotalIsExactDuringWrites(t *testing.T) {
	buffer, _, _ := newBuffer(t, quota.New(1<<20))
	var group sync.WaitGroup
	var finished atomic.Bool
	group.Go(func() {
		for !finished.Load() {
			if err := buffer.Flush(t.Context()); err != nil {
				t.Error(err)
			}
		}
	})
	for want := int64(1); want <= 200; want++ {
		buffer.Add(row("ann", buffer.Minute(), 1, 0), "")
		if total, err := buffer.Total(t.Context(), "ann"); total.Clicks != want || err != nil {
			t.Errorf("Total = %v, %v; want %d", total, err, want)
		}
	}
	finished.Store(true)
	group.Wait()
	testenv.Retire(t, buffer)
}
