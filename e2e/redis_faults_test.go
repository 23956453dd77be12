package e2e

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

func init() { topologies["cluster with failovers"] = clusterWithFailovers }

// clusterWithFailovers gives one of three primaries a replica, and makes the two change places.
func clusterWithFailovers(t *testing.T) (string, []func(*rand.Rand)) {
	config := []string{"cluster-node-timeout 1500", "cluster-replica-validity-factor 0"}
	primaries := testenv.StartCluster(t, config...)
	primary, replica := primaries[0], testenv.StartClusterReplica(t, primaries, config...)
	failover := func(begin, end func()) func(*rand.Rand) {
		return func(*rand.Rand) {
			<-time.After(1500 * time.Millisecond) // nodes learn of a new replica within a second
			begin()
			replica.Await("role:master", "info", "replication")
			end()
			primary, replica = replica, primary
			testenv.AwaitReplica(primary)
			for _, other := range primaries[1:] { // the next election needs their votes
				other.Await(testenv.Port(replica.Addr), "cluster", "replicas", primary.Do("cluster", "myid"))
			}
		}
	}
	crash := failover(func() {
		replica.Freeze() // so that it lags when its primary dies
		<-time.After(100 * time.Millisecond)
		primary.Kill()
		replica.Thaw()
	}, func() { primary.Start() })
	planned := failover(func() { replica.Do("cluster", "failover") }, func() {})
	return primaries[1].Addr + " [ cluster ]", []func(*rand.Rand){crash, planned}
}
