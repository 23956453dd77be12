package e2e

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// recoveryLimit is how soon after a fault every other client must be served again.
const recoveryLimit = 10 * time.Second

var sqlPairs = map[string]func(testing.TB) *testenv.SQLPair{
	"postgres": testenv.StartPostgresPair,
	"mariadb":  testenv.StartMariaDBPair,
}

// sqlTrial is a trial whose claims are in a database, or in the embedded file of its one node.
type sqlTrial struct {
	*trial
	t *testing.T
	// store is the type of the directives, with a %s for its max_disk.
	store   string
	backend *backend
	// room is the max_disk that the trial's own keys fit into.
	room string
	// slowest is the longest that a bystander has waited.
	slowest    time.Duration
	bystanders int
}

func startSQLTrial(t *testing.T, nodes int, store string) *sqlTrial {
	tr := &sqlTrial{trial: newTrial(), t: t, store: store, backend: startBackend(t), room: fmt.Sprint(sized(16, 64), "MiB")}
	tr.paymentsOnly = true
	tr.backend.on("/pay", tr.pay)
	tr.backend.on("/noise", serveNoise)
	tr.config = tr.site(tr.room)
	for range nodes {
		tr.nodes = append(tr.nodes, node{testenv.StartCaddy(t, releaseBinary, tr.config)})
	}
	tr.awaitService(time.Now().Add(time.Minute), tr.nodes...)
	tr.slowest = 0
	return tr
}

func (tr *sqlTrial) site(maxDisk string) string {
	store := fmt.Sprintf(tr.store, maxDisk)
	return site("repeat_submit [ type " + store + "; lease 1s ]\nrespond /click ok" + tr.backend.proxy())
}

func (tr *sqlTrial) resize(maxDisk string) {
	for _, n := range tr.nodes {
		testenv.Must(tr.t, n.Reload(tr.site(maxDisk)))
	}
}

// await waits for something that takes thousands of requests, however slow the machine is.
func (tr *sqlTrial) await(what string, holds func() bool) {
	tr.t.Helper()
	testenv.Eventually(tr.t, 10*time.Minute, func() error {
		if holds() {
			return nil
		}
		<-time.After(100 * time.Millisecond)
		return errors.New("still waiting for " + what)
	})
}

// bystander is a new request of a client that has done nothing wrong.
func (tr *sqlTrial) bystander() request {
	tr.bystanders++
	return keyedFrom(fmt.Sprint("203.0.113.", tr.bystanders%250), "/noise", "X-Bytes: 300")
}

// awaitService demands that each node runs a new key and replays it, by a deadline.
func (tr *sqlTrial) awaitService(deadline time.Time, nodes ...node) (served request) {
	tr.t.Helper()
	for _, n := range nodes {
		testenv.Eventually(tr.t, time.Until(deadline), func() error {
			served = tr.bystander()
			if got := fmt.Sprint(n.do(served), ", ", n.do(served)); got != "200, 200 replayed" {
				return fmt.Errorf("a bystander gets %s", got)
			}
			return nil
		})
	}
	tr.slowest = max(tr.slowest, recoveryLimit-time.Until(deadline))
	if tr.slowest > recoveryLimit {
		tr.t.Fatalf("a bystander waited %v", tr.slowest)
	}
	return served
}

func (tr *sqlTrial) served(nodes ...node) request {
	tr.t.Helper()
	return tr.awaitService(time.Now().Add(recoveryLimit), nodes...)
}

// flood has one address send new keys until stop. refused is set once it was turned away.
func (tr *sqlTrial) flood(workers int, headers ...string) (refused *atomic.Bool, stop func()) {
	refused = new(atomic.Bool)
	var stopped atomic.Bool
	var group sync.WaitGroup
	for worker := range workers {
		group.Go(func() {
			for !stopped.Load() {
				got := tr.nodes[worker%len(tr.nodes)].do(keyedFrom("198.51.100.1", "/noise", headers...))
				if got.String() == "503 no_room" {
					refused.Store(true)
				}
			}
		})
	}
	return refused, func() {
		stopped.Store(true)
		group.Wait()
	}
}

// greedyClient takes large responses until some are dropped. Nobody else loses one.
func (tr *sqlTrial) greedyClient(*rand.Rand) {
	n := tr.nodes[0]
	earlier := tr.served(n)
	dropped := n.metric("responses_dropped_total")
	_, stop := tr.flood(3, "X-Bytes: 500000")
	defer stop()
	tr.await("a dropped response", func() bool { return n.metric("responses_dropped_total") > dropped })
	tr.served(tr.nodes...)
	n.await(tr.t, earlier, "200 replayed")
}

// fullStore lowers the cap, and floods the store until it refuses keys.
func (tr *sqlTrial) fullStore(r *rand.Rand) {
	tr.resize("1MiB")
	refused, stop := tr.flood(24)
	defer tr.resize(tr.room)
	defer stop()
	tr.await("the store to refuse the flood", refused.Load)
	lasting(r, 500*time.Millisecond)
}

// frozenNode stops a node, mostly inside a transaction, and at times until the server has ended that.
func (tr *sqlTrial) frozenNode(r *rand.Rand) {
	i := r.IntN(len(tr.nodes))
	tr.nodes[i].Freeze()
	defer tr.nodes[i].Thaw()
	tr.served(slices.Delete(slices.Clone(tr.nodes), i, i+1)...)
	lasting(r, time.Duration(sized(1, 3))*time.Second)
}

func (tr *sqlTrial) killedNode(r *rand.Rand) {
	n := tr.nodes[r.IntN(len(tr.nodes))]
	n.Kill()
	n.Start()
}

func (tr *sqlTrial) reload(*rand.Rand) { tr.resize(tr.room) }

// check runs the trial with the faults of any store and some of its own, and judges it.
func (tr *sqlTrial) check(own ...func(*rand.Rand)) {
	faults := append(slices.Clip(own), tr.frozenNode, tr.killedNode, tr.reload, tr.greedyClient, tr.fullStore)
	minFaults, requestsPerFault := sized(1, 68), sized(100, 5000)
	for i, fault := range faults {
		faults[i] = func(r *rand.Rand) {
			enough := tr.sent.Load() + int64(requestsPerFault)
			fault(r)
			tr.served(tr.nodes...)
			// Most faults hold up the trial's own clients.
			tr.await("enough requests", func() bool { return tr.sent.Load() >= enough })
		}
	}
	tr.run(tr.t, minFaults, minFaults*requestsPerFault, faults...)
	equal(tr.t, "broken promises", fmt.Sprint(tr.judge()), "map[]")
	tr.t.Logf("%d keys ran; the longest wait for service was %v; answers: %v", len(tr.ran), tr.slowest, tr.answers)
	for _, answer := range []string{"200", "200 replayed", "409 in_progress"} {
		equal(tr.t, "the trial saw "+answer, tr.answers[answer] > 0, true)
	}
}

func TestPromisesHoldUnderFaultsOnSQL(t *testing.T) {
	for name, start := range sqlPairs {
		t.Run(name, func(t *testing.T) {
			if long {
				t.Parallel() // much of a trial is waiting
			}
			pair := start(t)
			tr := startSQLTrial(t, 3, "sql "+pair.DSN+" [ timeout 2s; max_disk %s ]")
			switchover := func(*rand.Rand) { pair.Switchover() }
			silence := func(r *rand.Rand) {
				pair.Name.Stall()
				lasting(r, time.Duration(sized(2, 3))*time.Second)
				pair.Name.Resume()
			}
			tr.check(switchover, silence)
		})
	}
	t.Run("embedded", func(t *testing.T) {
		if long {
			t.Parallel()
		}
		tr := startSQLTrial(t, 1, "local [ max_disk %s ]")
		deletions := 0
		tr.check(func(*rand.Rand) {
			deletions++
			tr.nodes[0].deleteData(t)
			tr.nodes[0].awaitRestored(t, "submissions.db", deletions)
		})
	})
}
