package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/anishathalye/porcupine"
	"github.com/rs/zerolog"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// long makes the fault and resource tests run at full size.
var long = os.Getenv("LONG") != ""

func sized(quick, full int) int {
	if long {
		return full
	}
	return quick
}

const (
	trialLimit  = 30
	trialWindow = 250 * time.Millisecond
)

// trial is a few nodes under duplicates and floods.
type trial struct {
	nodes  []node
	config string
	// paymentsOnly leaves out the clicks, for a store that holds no budgets.
	paymentsOnly bool

	// tenants belong to the goroutine of keepBusy while that runs.
	tenants []*tenant

	sent atomic.Int64
	mu   sync.Mutex
	// ran is the backend's own log: for each caller's key, the attempts that reached it.
	ran      map[string][]string
	attempts map[string][]attempt
	passed   map[string][]span
	answers  map[string]int
}

type attempt struct {
	span
	id, answer, body string
}

func newTrial() *trial {
	return &trial{
		ran:      map[string][]string{},
		attempts: map[string][]attempt{},
		passed:   map[string][]span{},
		answers:  map[string]int{},
	}
}

// pay is the backend's handler of payments.
func (tr *trial) pay(w http.ResponseWriter, r *http.Request) {
	order := r.Header.Get("Authorization") + " " + r.Header.Get("Idempotency-Key")
	tr.mu.Lock()
	tr.ran[order] = append(tr.ran[order], r.Header.Get("X-Attempt"))
	tr.mu.Unlock()
	_, _ = io.WriteString(w, order+" "+r.Header.Get("X-Attempt"))
}

func startTrial(t *testing.T, binary, redis string) *trial {
	tr, b := newTrial(), startBackend(t)
	b.on("/pay", tr.pay)
	tr.config = site(tenantRoute+fmt.Sprintf("repeat_submit /pay [ type redis; lease 1s ]\nclick_limit /click %d %v [ type redis; user {query.u}; on_error reject ]\nrespond /click ok%s",
		trialLimit, trialWindow, b.proxy()), expandBlocks("request_guard [ redis "+redis+" ]"))
	for range 3 {
		tr.nodes = append(tr.nodes, node{testenv.StartCaddy(t, binary, tr.config)})
	}
	return tr
}

// request is a click, or a payment that mostly races with others and at times is a late retry.
func (tr *trial) request(r *rand.Rand) {
	var orderKey string
	if tr.paymentsOnly || r.IntN(2) == 0 {
		orderKey = fmt.Sprint(tr.sent.Load()/24 - int64(r.IntN(4)/3*r.IntN(200)))
	}
	tr.send(tr.nodes[r.IntN(len(tr.nodes))], fmt.Sprint("caller", r.IntN(2)), orderKey)
}

// retryAll tries each key that ran once more, to find those that a fault made the store forget.
func (tr *trial) retryAll() {
	tr.mu.Lock()
	orders := slices.Sorted(maps.Keys(tr.ran))
	tr.mu.Unlock()
	const workers = 24
	atOnce(workers, func(worker int) answer {
		for i := worker; i < len(orders); i += workers {
			caller, orderKey, _ := strings.Cut(orders[i], " ")
			tr.send(tr.nodes[i%len(tr.nodes)], caller, orderKey)
		}
		return answer{}
	})
}

func (tr *trial) send(n node, caller, orderKey string) {
	a, paying := attempt{id: strconv.FormatInt(tr.sent.Add(1), 10), span: span{sent: time.Now()}}, orderKey != ""
	var got answer
	if paying {
		// Payments come from many addresses, so that together they are no greedy client.
		address := from(fmt.Sprint("192.0.2.", crc32.ChecksumIEEE([]byte(orderKey))%250))
		got = n.do(post("/pay", "x", "Authorization: "+caller, key(orderKey), "X-Attempt: "+a.id, address))
	} else {
		got = n.do(get("/click?u=" + caller))
	}
	a.answered, a.answer = time.Now(), got.String()
	if got.status == http.StatusOK && got.err == nil {
		a.body = got.body
	}
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if tr.answers[a.answer]++; paying {
		tr.attempts[caller+" "+orderKey] = append(tr.attempts[caller+" "+orderKey], a)
	} else if got.status == http.StatusOK {
		tr.passed[caller] = append(tr.passed[caller], a.span)
	}
}

// run applies the faults in seeded rounds, until there were enough of them and of requests.
func (tr *trial) run(t *testing.T, minFaults, minRequests int, faults ...func(*rand.Rand)) {
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("SEED"), "1"), 10, 64)
	testenv.Must(t, err)
	var finished atomic.Bool
	var group sync.WaitGroup
	defer group.Wait()
	defer finished.Store(true)
	for worker := range uint64(24) {
		group.Go(func() {
			for r := rand.New(rand.NewPCG(seed, 1+worker)); !finished.Load(); {
				tr.request(r)
			}
		})
	}
	r, applied := rand.New(rand.NewPCG(seed, 0)), 0
	for applied < minFaults || tr.sent.Load() < int64(minRequests) {
		r.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
		for _, fault := range faults {
			fault(r)
			applied++
			lasting(r, 300*time.Millisecond)
		}
	}
	for _, n := range tr.nodes { // each has recovered unaided
		n.await(t, get("/click?u=last"), "200")
	}
	finished.Store(true)
	tr.retryAll()
	t.Logf("seed %d: %d faults, %d requests", seed, applied, tr.sent.Load())
}

func lasting(r *rand.Rand, about time.Duration) {
	<-time.After(about/2 + time.Duration(r.Int64N(int64(about))))
}

// once is the model of a key: one attempt runs, and a replay shows that one.
var once = porcupine.Model{
	Init: func() any { return "" },
	Step: func(state, ranAs, replayOf any) (bool, any) {
		if ranAs != "" {
			return state == "", ranAs
		}
		return state == replayOf, state
	},
}

// judge counts the broken promises, by kind.
func (tr *trial) judge() map[string]int {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	broken := map[string]int{}
	for order, attempts := range tr.attempts {
		if len(tr.ran[order]) > 1 {
			broken["a key ran twice"]++
		}
		var history []porcupine.Operation
		for _, a := range attempts {
			shown, own := strings.CutPrefix(a.body, order+" ")
			operation := porcupine.Operation{Call: a.sent.UnixNano(), Return: a.answered.UnixNano(), Input: "", Output: shown}
			if a.body != "" && !own {
				broken["a caller got another's response"]++
			} else if a.body == "" {
				operation.Return = math.MaxInt64 // it may have run at any later time
			}
			if slices.Contains(tr.ran[order], a.id) {
				operation.Input = a.id
			}
			if operation.Input != "" || a.body != "" {
				history = append(history, operation)
			}
		}
		if !porcupine.CheckOperations(once, history) {
			broken["a key's history is not linearizable"]++
		}
	}
	for _, passed := range tr.passed {
		if mostInAWindow(passed, trialWindow) > trialLimit {
			broken["a window was exceeded"]++
		}
	}
	return broken
}

func freezing(server *testenv.Redis) func(*rand.Rand) {
	return func(r *rand.Rand) {
		server.Freeze()
		lasting(r, 600*time.Millisecond)
		server.Thaw()
	}
}

// topologies return the plugin's settings for a Redis, and the faults that it can have.
var topologies = map[string]func(*testing.T) (string, []func(*rand.Rand)){
	"one server behind a bad link": func(t *testing.T) (string, []func(*rand.Rand)) {
		server := testenv.StartRedis(t)
		link := toxiproxy.NewProxy(toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop()), "redis", testenv.FreeAddr(t), server.Addr)
		testenv.Must(t, link.Start())
		t.Cleanup(link.Stop)
		toxic := func(stream, kind, attributes string) func(*rand.Rand) {
			return func(r *rand.Rand) {
				_, err := link.Toxics.AddToxicJson(strings.NewReader(fmt.Sprintf(`{"name":"t","stream":%q,"type":%q,"attributes":%s}`, stream, kind, attributes)))
				testenv.Must(t, err)
				lasting(r, 600*time.Millisecond)
				testenv.Must(t, link.Toxics.RemoveToxic(t.Context(), "t"))
			}
		}
		return link.Listen, []func(*rand.Rand){
			freezing(server), func(*rand.Rand) { server.Do("script", "flush") },
			toxic("upstream", "latency", `{"latency":450,"jitter":300}`), toxic("downstream", "latency", `{"latency":450,"jitter":300}`),
			toxic("downstream", "limit_data", `{"bytes":3000}`),
			func(*rand.Rand) {
				link.Stop()
				testenv.Eventually(t, time.Minute, link.Start) // a child that is being forked may still hold the old listener
			},
		}
	},
	"sentinel": func(t *testing.T) (string, []func(*rand.Rand)) {
		sentinel, primary, replica := testenv.StartSentinel(t)
		return sentinel.Addr + " [ sentinel " + testenv.SentinelMaster + " ]", []func(*rand.Rand){
			func(r *rand.Rand) { freezing(primary)(r) },
			func(r *rand.Rand) { freezing(replica)(r) },
			func(*rand.Rand) {
				<-time.After(1500 * time.Millisecond) // nodes learn of a new replica within a second
				replica.Freeze()                      // so that it lags when its primary dies
				<-time.After(100 * time.Millisecond)
				primary.Kill()
				replica.Thaw()
				sentinel.Await(testenv.Port(replica.Addr), "sentinel", "get-master-addr-by-name", testenv.SentinelMaster)
				primary, replica = replica, primary
				replica.Start()
				replica.Do("replicaof", "127.0.0.1", testenv.Port(primary.Addr))
				replica.Await("master_link_status:up", "info", "replication")
				sentinel.Await("master-link-status:ok", "sentinel", "replicas", testenv.SentinelMaster)
			},
		}
	},
	"cluster": func(t *testing.T) (string, []func(*rand.Rand)) {
		servers, turn := testenv.StartCluster(t), 0
		return servers[0].Addr + " [ cluster ]", []func(*rand.Rand){
			func(r *rand.Rand) { freezing(servers[r.IntN(len(servers))])(r) },
			func(*rand.Rand) {
				turn++
				source, target := servers[turn%3], servers[(turn+1)%3]
				testenv.Eventually(t, time.Minute, func() error { // it refuses until the nodes agree on the last move
					output, err := exec.Command(testenv.Program(t, "redis-cli", "redis-tools"), "--cluster", "reshard", source.Addr, "--cluster-yes", "--cluster-slots", "1000",
						"--cluster-from", source.Do("cluster", "myid"), "--cluster-to", target.Do("cluster", "myid")).CombinedOutput()
					if err != nil {
						return fmt.Errorf("%w: %s", err, output[max(0, len(output)-300):])
					}
					return nil
				})
			},
		}
	},
}

func TestPromisesHoldUnderFaults(t *testing.T) {
	for name, topology := range topologies {
		t.Run(name, func(t *testing.T) {
			redis, faults := topology(t)
			tr := startTrial(t, releaseBinary, redis)
			stopTenants := sync.OnceValue(tr.keepBusy())
			defer stopTenants()
			tr.run(t, sized(4, 70), sized(10_000, 400_000), append(faults,
				func(r *rand.Rand) {
					n := tr.nodes[r.IntN(len(tr.nodes))]
					n.Kill()
					n.Start()
				},
				func(r *rand.Rand) { testenv.Must(t, tr.nodes[r.IntN(len(tr.nodes))].Reload(tr.config)) },
			)...)
			equal(t, "broken promises", fmt.Sprint(tr.judge()), "map[]")
			t.Logf("%d keys ran; answers: %v", len(tr.ran), tr.answers)
			allotted := stopTenants()
			tr.judgeTenants(t, name)
			t.Logf("%d busy budgets, with at least %v requests from allotments", len(tr.tenants), allotted)
			equal(t, "the busy budgets used allotments", allotted > 20, true)
			for _, answer := range []string{"200", "200 replayed", "409 in_progress", "429 limited"} {
				equal(t, "the trial saw "+answer, tr.answers[answer] > 20, true)
			}
		})
	}
}

// TestTheJudgesCatchBrokenAtomicity builds a Caddy that looks first and writes afterwards.
func TestTheJudgesCatchBrokenAtomicity(t *testing.T) {
	dir, overlay := t.TempDir(), map[string]string{}
	for file, edit := range map[string][2]string{
		"internal/repeatsubmit/claims/client.go": {"return c.Store.Claim(ctx, claim)", `
			record, err := c.Store.Inspect(ctx, claim.ID)
			if err == nil && record.Left == 0 {
				_, err = c.Store.Claim(ctx, claim)
				record = checker.Record{State: checker.Running, Owner: claim.Owner}
			}
			return record, err`},
		"internal/clicklimit/charge.go": {"c.decision, err = store.Take(ctx, c.request)", `
			status, err := store.Limiter.(limiter.Inspector).Inspect(ctx, c.request)
			if err == nil && status.Windows[0].Used < c.request.Windows[0].Limit {
				_, err = store.Take(ctx, c.request)
				c.decision.Verdict = limiter.Pass
			}`},
	} {
		source, mutant := readFile(t, file), filepath.Join(dir, filepath.Base(file))
		contains(t, file, source, edit[0])
		testenv.Must(t, os.WriteFile(mutant, []byte(strings.Replace(source, edit[0], edit[1], 1)), 0o600))
		overlay[filepath.Join(repository, file)] = mutant
	}
	description, _ := json.Marshal(map[string]map[string]string{"Replace": overlay})
	testenv.Must(t, os.WriteFile(dir+"/overlay.json", description, 0o600))
	binary := filepath.Join(dir, "caddy")
	testenv.Must(t, build("go", "build", "-race", "-overlay", dir+"/overlay.json", "-o", binary, "./cmd/caddy"))

	tr := startTrial(t, binary, testenv.StartRedis(t).Addr+patient)
	tr.run(t, 20, 10_000, func(*rand.Rand) {})
	contains(t, "broken promises", fmt.Sprint(tr.judge()), "a key ran twice", "not linearizable", "a window was exceeded")
}
