package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

const (
	tenantLimit = 1000
	// tenantBurst is enough requests at once to make a budget busy.
	tenantBurst = 32
)

var tenantRoute = fmt.Sprintf(
	"click_limit /busy %d 1h [ type redis; user {query.u}; on_error reject ]\nrespond /busy ok\n", tenantLimit)

// tenant is a user whose budget is busy, so that nodes spend allotments of it.
type tenant struct {
	name            string
	passed, refused int
	// sawOutage is set if a node could not reach Redis for this tenant, or was down itself.
	sawOutage bool
}

// fill sends bursts to the nodes until the tenant is refused.
func (tr *trial) fill(r *rand.Rand) *tenant {
	user := &tenant{name: fmt.Sprint("tenant", len(tr.tenants))}
	tr.tenants = append(tr.tenants, user)
	for burst := 0; user.refused == 0 && burst < 20*tenantLimit/tenantBurst; burst++ {
		n := tr.nodes[r.IntN(len(tr.nodes))]
		answers := make([]answer, 2*tenantBurst)
		atOnce(tenantBurst, func(i int) answer {
			answers[2*i] = n.do(get("/busy?u=" + user.name))
			answers[2*i+1] = n.do(get("/busy?u=" + user.name))
			return answer{}
		})
		for _, a := range answers {
			switch a.status {
			case http.StatusOK:
				user.passed++
			case http.StatusTooManyRequests:
				user.refused++
			default:
				user.sawOutage = true
			}
		}
		if user.sawOutage {
			lasting(r, 20*time.Millisecond)
		}
	}
	return user
}

// keepBusy fills one tenant's budget after another, until stop is called. That returns
// how many requests the nodes have passed from allotments, at the least.
func (tr *trial) keepBusy() (stop func() (allotted float64)) {
	stopping, result := make(chan struct{}), make(chan float64)
	go func() {
		var most float64 // a node that is killed counts from zero again
		for r := rand.New(rand.NewPCG(1, 2)); ; {
			tr.fill(r)
			var sum float64
			for _, n := range tr.nodes {
				sum += n.metric("clicks_allotted_total")
			}
			most = max(most, sum)
			select {
			case <-stopping:
				result <- most
				return
			default:
			}
		}
	}()
	return func() float64 {
		close(stopping)
		return <-result
	}
}

// judgeTenants demands that no tenant has passed its limit. Where Redis can fail over it may lose
// its last charges, so there a tenant that saw an outage is left out. It then demands that, with
// the faults over, a tenant gets all of its limit.
func (tr *trial) judgeTenants(t *testing.T, topology string) {
	testenv.Eventually(t, time.Minute, func() error {
		if user := tr.fill(rand.New(rand.NewPCG(3, 4))); user.sawOutage || user.passed < tenantLimit {
			return fmt.Errorf("a tenant was refused too early: %+v", user)
		}
		return nil
	})
	failsOver := topology == "sentinel" || topology == "cluster with failovers"
	for _, user := range tr.tenants {
		if user.passed > tenantLimit && (!failsOver || !user.sawOutage) {
			t.Errorf("a busy budget was exceeded: %+v", user)
		}
	}
}
