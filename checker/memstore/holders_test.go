package memstore

import (
	"math/rand/v2"
	"testing"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
)

func TestTheLargestHolderIsTheOneThatASearchFinds(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	rs := responses{quota: quota.New(100 << 10)}
	for step := range 20_000 {
		id := checker.ID{byte(random.IntN(256))}
		rs.drop(id)
		if random.IntN(3) > 0 {
			rs.put(id, quota.Share(random.IntN(40)), make([]byte, random.IntN(2000)))
		}
		var want int64
		for share := range quota.Share(40) {
			want = max(want, rs.quota.Held(share))
		}
		if holder, got := rs.holders.largest(rs.quota); got != want || holder != nil && rs.quota.Held(holder.share) != want {
			t.Fatalf("at step %d the largest holder has %d bytes, want %d", step, got, want)
		}
	}
	if rs.dropped.Load() == 0 {
		t.Error("the store was never full")
	}
}
