package bench

import (
	"crypto/rand"
	"fmt"
	"runtime"
	"testing"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

func heap() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// BenchmarkMemory reports what the budget of each of a million users takes, after one click.
func BenchmarkMemory(b *testing.B) {
	const users = 1_000_000
	for _, limit := range []int{10, 1000} {
		b.Run(fmt.Sprintf("limit-%d/impl=ours", limit), func(b *testing.B) {
			handler := load(b, fmt.Sprintf(`{"handler": "click_limit", "zone": %q, "limit": [{"n": %d, "window": "1h"}],
				"store": {"max_memory": "4GiB"}, "record": "off"}`, rand.Text()[:7], limit))
			before := heap()
			var w sink
			for b.Loop() {
				for user := range users {
					testenv.Must(b, handler.ServeHTTP(&w, prepare("GET", user, &w), answerOK))
				}
			}
			b.ReportMetric((heap()-before)/users, "B/user")
			b.ReportMetric(0, "ns/op")
		})
	}
}
